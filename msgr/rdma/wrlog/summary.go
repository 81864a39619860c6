package wrlog

import (
	"slices"
	"time"
)

// Percentiles describe a set of durations, by nearest rank.
type Percentiles struct {
	Count int           `json:"count"`
	P50   time.Duration `json:"p50_ns"`
	P90   time.Duration `json:"p90_ns"`
	P99   time.Duration `json:"p99_ns"`
	Max   time.Duration `json:"max_ns"`
}

// A Summary describes the successful requests of one opcode in a dump.
type Summary struct {
	Opcode Opcode `json:"opcode"`
	// Unsignalled sends are summed up apart, because their times include the
	// wait for a later send.
	Unsignalled bool        `json:"unsignalled,omitempty"`
	PostToPoll  Percentiles `json:"post_to_poll"`
	// CQWait is zero if the device does not time its completions.
	CQWait Percentiles `json:"cq_wait,omitzero"`
}

// Summarize returns percentiles for each opcode that the dump holds.
func (d Dump) Summarize() []Summary {
	var summaries []Summary
	for _, s := range []Summary{{Opcode: OpSend}, {Opcode: OpSend, Unsignalled: true}, {Opcode: OpRead}, {Opcode: OpRead, Unsignalled: true}, {Opcode: OpRecv}} {
		var latencies, waits []time.Duration
		for _, e := range d.Entries {
			if e.Opcode != s.Opcode || e.Unsignalled != s.Unsignalled || e.Error != "" {
				continue
			}
			latencies = append(latencies, e.PostToPoll)
			if e.CQWait != nil {
				waits = append(waits, *e.CQWait)
			}
		}
		if len(latencies) > 0 {
			s.PostToPoll, s.CQWait = percentiles(latencies), percentiles(waits)
			summaries = append(summaries, s)
		}
	}
	return summaries
}

func percentiles(samples []time.Duration) Percentiles {
	if len(samples) == 0 {
		return Percentiles{}
	}
	slices.Sort(samples)
	rank := func(percent int) time.Duration { return samples[(len(samples)*percent+99)/100-1] }
	return Percentiles{Count: len(samples), P50: rank(50), P90: rank(90), P99: rank(99), Max: rank(100)}
}
