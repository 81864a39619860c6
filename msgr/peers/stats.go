package peers

import (
	"slices"
	"time"
)

// A State is what a set makes of a peer.
type State string

// The states.
const (
	// StateIdle has no open conn, and no call has needed one since.
	StateIdle State = "idle"
	// StateDialling is being dialled, and was not down before.
	StateDialling State = "dialling"
	// StateUp has an open conn.
	StateUp State = "up"
	// StateSlow is up, with over four times the median latency of those that are, and a millisecond more.
	StateSlow State = "slow"
	// StateDown failed its last dial, or did not prove its identity.
	StateDown State = "down"
)

// PeerStats is a snapshot of a member. Its counters start again if Update moves it.
type PeerStats struct {
	ID    string `json:"id"`
	Addr  string `json:"addr"`
	State State  `json:"state"`
	// LastError is why it is down.
	LastError string `json:"last_error,omitempty"`
	// Latency is a moving average over its recent calls of every kind. While it has calls and answers none,
	// it is at least the time for which that has been so.
	Latency time.Duration `json:"latency_ns"`
	// InFlight counts its calls in progress. Stragglers are those of them whose Quorum has returned.
	InFlight       int `json:"in_flight"`
	Stragglers     int `json:"stragglers"`
	StragglerBytes int `json:"straggler_bytes"`

	// Calls counts the attempts, and Errors those that failed or ran out of time. One that is cancelled has not failed.
	Calls  uint64 `json:"calls"`
	Errors uint64 `json:"errors"`
	// Hedges counts the times that another peer was asked, because this one was late.
	Hedges uint64 `json:"hedges"`
	// Missed counts the writes that were reported for it, and Dropped those of them that the set gave up on.
	Missed  uint64 `json:"missed"`
	Dropped uint64 `json:"dropped"`
}

// Stats returns a snapshot of each member, in order of id. It waits for nothing.
func (s *Set) Stats() []PeerStats {
	members, now := s.members.Load(), s.clock.now()
	all := make([]PeerStats, len(members.ids))
	for i, id := range members.ids {
		p := members.byID[id]
		state, lastErr := p.link.state()
		straggling := s.stragglers.of(p)
		all[i] = PeerStats{
			ID: id, Addr: p.link.Addr, State: state, Latency: p.health.latency(now),
			InFlight: int(p.health.inFlight.Load()), Stragglers: straggling.writes, StragglerBytes: straggling.bytes,
			Calls: p.calls.Load(), Errors: p.errors.Load(), Hedges: p.hedges.Load(), Missed: p.missed.Load(), Dropped: p.dropped.Load(),
		}
		if lastErr != nil {
			all[i].LastError = lastErr.Error()
		}
	}
	markSlow(all)
	return all
}

func markSlow(all []PeerStats) {
	var latencies []time.Duration
	for _, p := range all {
		if p.State == StateUp && p.Latency > 0 {
			latencies = append(latencies, p.Latency)
		}
	}
	slices.Sort(latencies)
	for i, p := range all {
		if p.State == StateUp && p.Latency > 0 && p.Latency > 4*latencies[(len(latencies)-1)/2]+time.Millisecond {
			all[i].State = StateSlow
		}
	}
}
