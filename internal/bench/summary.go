package bench

import (
	"math"
	"slices"
	"time"
)

// tailQuantiles are the points of [Result.Tail].
var tailQuantiles = []float64{0.5, 0.75, 0.9, 0.95, 0.99, 0.995, 0.999, 0.9995, 0.9999, 0.99999}

// totals returns the replies and the length of the latest phase. A flow that has
// not finished it counts as ending at stopped.
func (r *run) totals(stopped instant) (replies int64, elapsed time.Duration) {
	start, end := stopped, instant(0)
	for _, f := range r.flows {
		if f.start == 0 {
			continue
		}
		replies += f.replies
		start, end = min(start, f.start), max(end, f.end)
		if f.active {
			end = stopped
		}
	}
	return replies, time.Duration(max(0, end-start))
}

// faults adds up the flows' faults. Requests that were in flight when the run
// broke off are lost, unless it was we who walked away.
func (r *run) faults(cancelled bool) Faults {
	var sum Faults
	for _, f := range r.flows {
		if f.paced != nil {
			f.sent = f.paced.sent.Load()
		}
		if !cancelled {
			f.seen.skipTo(f.sent)
		}
		sum.Lost += int64(f.seen.missing)
		sum.Duplicated += f.faults.Duplicated
		sum.Reordered += f.faults.Reordered
		sum.Corrupt += f.faults.Corrupt
	}
	return sum
}

// summarize fills in the figures, once the client has closed.
func (r *run) summarize(result *Result, used cost, stopped instant) {
	if r.Mixed {
		result.AddOption(OptionMixed)
	}
	if r.Idle {
		result.AddOption(OptionIdle)
		result.Seconds, result.Idle = r.Duration.Seconds(), used.idle
		return
	}
	replies, elapsed := r.totals(stopped)
	if r.measured.Load() == nil || replies == 0 {
		return
	}

	var latency latencies
	var bytes float64
	perConn := make([]int64, r.Conns)
	for i, f := range r.flows {
		latency.add(&f.latency)
		bytes += f.bytesAnswered()
		perConn[i/r.flowsPerConn()] += f.replies
	}
	messages := float64(replies)
	result.Figures = Figures{
		Messages:     replies,
		Seconds:      elapsed.Seconds(),
		MsgsPerSec:   round(messages / elapsed.Seconds()),
		BytesPerSec:  round(bytes / elapsed.Seconds()),
		P50:          micros(latency.quantile(0.5)),
		P99:          micros(latency.quantile(0.99)),
		P999:         micros(latency.quantile(0.999)),
		Max:          micros(latency.longest),
		CPUPerMsg:    round(micros(used.clientCPU+used.serverCPU) / messages),
		AllocsPerMsg: round(float64(used.allocs) / messages),
	}
	if r.Conns > 1 {
		result.SlowestConn = round(float64(slices.Min(perConn)) * float64(r.Conns) / messages)
	}
	for _, q := range tailQuantiles {
		// A quantile with no sample beyond it would only be the maximum.
		if (1-q)*float64(latency.total) >= 1 {
			result.Tail = append(result.Tail, Quantile{q, micros(latency.quantile(q))})
		}
	}
}

// bytesAnswered returns the payload bytes of the latest phase.
func (f *Flow) bytesAnswered() float64 {
	if !f.run.Mixed {
		return float64(f.replies) * float64(f.run.Size+f.run.Load.Reply)
	}
	var bytes float64
	for n := f.seen.next - uint64(f.replies); n < f.seen.next; n++ {
		bytes += float64(f.run.payloadSize(f.tag(n)))
	}
	return bytes
}

func micros(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }

// round keeps three decimals, which is more than any figure here can claim.
func round(x float64) float64 { return math.Round(x*1000) / 1000 }
