package peers

import (
	"math"
	"math/rand/v2"
	"sync/atomic"
	"time"
)

const (
	// staleAfter is the age at which an estimate is replaced by the next sample, and not averaged with it.
	staleAfter = 100 * time.Millisecond
	// untriedLatency is what a peer is taken to need while its first calls are in flight.
	untriedLatency = 10 * time.Millisecond
	// Each strike makes a peer four times as costly, up to so many.
	maxStrikes = 10
)

// health is what a peer's calls have shown. It has no lock: of two updates at once one may be lost,
// which is only a sample the fewer.
type health struct {
	inFlight atomic.Int32
	// overall is the latency of every call, and chosen that of those that could have gone elsewhere.
	overall, chosen estimate
	// strikes counts the chosen calls that have failed or been too late, since the last that was answered.
	strikes atomic.Int32

	// busySince is when inFlight last left zero, and refusedAt when the peer last said that it was overloaded.
	busySince, answeredAt, refusedAt atomicDuration
}

func (h *health) begin(now instant) {
	if h.inFlight.Load() == 0 {
		h.busySince.set(now)
	}
	h.inFlight.Add(1)
}

func (h *health) end() { h.inFlight.Add(-1) }

func (h *health) noteAnswer(now instant, took time.Duration, wasChosen bool) {
	h.answeredAt.set(now)
	h.overall.add(now, took)
	if wasChosen {
		h.chosen.add(now, took)
		if h.strikes.Load() != 0 {
			h.strikes.Store(0)
		}
	}
}

// noteSilence is for a call that was given up. It would have taken at least so long.
func (h *health) noteSilence(now instant, waited time.Duration, wasChosen bool) {
	h.overall.raise(now, waited)
	if wasChosen {
		h.chosen.raise(now, waited)
	}
}

func (h *health) strike(now instant) {
	h.strikes.Store(min(h.strikes.Load()+1, maxStrikes))
	h.chosen.at.set(now)
}

// forget is for a peer that has been dialled afresh, and may be a new process.
func (h *health) forget() {
	h.chosen.value.set(0)
	h.strikes.Store(0)
}

// silence is how long the peer has had calls, and answered none. It shows one that has frozen before any call ends.
func (h *health) silence(now instant) time.Duration {
	if h.inFlight.Load() == 0 {
		return 0
	}
	return now - max(h.busySince.get(), h.answeredAt.get())
}

// latency is of calls of every kind.
func (h *health) latency(now instant) time.Duration {
	return max(h.overall.value.get(), h.silence(now))
}

// expected is how long the next call should take.
func (h *health) expected(now instant) time.Duration {
	latency := h.chosen.value.get()
	if latency == 0 && h.inFlight.Load() > 0 {
		latency = untriedLatency
	}
	return max(latency, h.silence(now), time.Microsecond)
}

// cost is expected, made worse by the strikes.
func (h *health) cost(now instant) float64 {
	return float64(h.expected(now)) * float64(int(1)<<(2*h.strikes.Load()))
}

// best returns the index of the peer to ask next, or -1 if none is up. Those that are nil have been asked.
// A random factor of up to two spreads the calls over peers that are about as good as each other.
func best(peers []*peer, now instant) int {
	found, least := -1, math.Inf(1)
	for i, p := range peers {
		switch {
		case p == nil:
		case !p.link.up.Load():
			p.link.wake(now)
		default:
			if cost := p.health.cost(now) * float64(p.health.inFlight.Load()+1) * (1 + rand.Float64()); cost < least {
				found, least = i, cost
			}
		}
	}
	return found
}

// An estimate is a moving average of latencies, which rises faster than it falls. It is zero until it has one.
type estimate struct{ value, at atomicDuration }

func (e *estimate) add(now instant, sample time.Duration) {
	switch old := e.value.get(); {
	case old == 0 || now-sample-e.at.get() >= staleAfter:
	case sample > old:
		sample = old + (sample-old)/2
	default:
		sample = old - (old-sample)/4
	}
	e.value.set(max(sample, 1))
	e.at.set(now)
}

func (e *estimate) raise(now instant, least time.Duration) {
	if least > e.value.get() {
		e.value.set(least)
		e.at.set(now)
	}
}

type atomicDuration struct{ nanoseconds atomic.Int64 }

func (d *atomicDuration) get() time.Duration  { return time.Duration(d.nanoseconds.Load()) }
func (d *atomicDuration) set(v time.Duration) { d.nanoseconds.Store(int64(v)) }
