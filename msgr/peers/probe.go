package peers

import (
	"context"
	"errors"
	"sync/atomic"
	"time"
)

const (
	// A peer that is being passed over rests for ten times its latency, and twice as long after each
	// probe, between these bounds.
	minProbeRest, maxProbeRest = staleAfter, 10 * time.Second
	// callsPerProbe keeps the probes a small share of an idle set's calls too.
	callsPerProbe = 32
	// probeTime is how long a ping, or a probe that no caller waits for, is given.
	probeTime = time.Second
)

// A prober gives a call now and then to a peer that would otherwise get none, to see whether it has
// recovered. The peer must first answer a ping, so that no call is spent on one that is frozen.
type prober struct {
	// passes counts the calls that have passed over a peer whose rest was over.
	passes atomic.Uint32
}

type probeState struct {
	// ready says that the peer has answered its ping.
	ready          atomic.Bool
	pingedAt, rest atomicDuration
}

// pick returns the index of a peer to probe, or -1. The one at favourite, if there is one, is the best.
func (pr *prober) pick(peers []*peer, favourite int, now instant) int {
	if favourite < 0 {
		return -1
	}
	if rest := &peers[favourite].probe.rest; rest.get() != 0 {
		rest.set(0)
	}
	var next *peer
	nextDue := now
	for i, p := range peers {
		if i == favourite || p == nil || !p.link.up.Load() {
			continue
		}
		if p.probe.ready.Load() && p.probe.ready.Swap(false) {
			return i
		}
		last := max(p.health.chosen.at.get(), p.probe.pingedAt.get())
		if now-last < minProbeRest || p.health.cost(now) < 2*peers[favourite].health.cost(now) {
			continue
		}
		if due := last + p.probeRest(now); due <= nextDue {
			next, nextDue = p, due
		}
	}
	if next != nil && pr.passes.Add(1)%callsPerProbe == 0 {
		next.probe.rest.set(2 * next.probeRest(now))
		next.probe.pingedAt.set(now)
		go next.ping()
	}
	return -1
}

func (p *peer) probeRest(now instant) time.Duration {
	return min(max(p.probe.rest.get(), 10*p.health.expected(now), minProbeRest), maxProbeRest)
}

func (p *peer) ping() {
	ctx, cancel := context.WithTimeout(context.Background(), probeTime)
	defer cancel()
	conn := p.link.conn.Load()
	switch _, err := conn.Ping(ctx); {
	case errors.Is(err, context.DeadlineExceeded):
		p.health.noteSilence(p.clock.now(), probeTime, true)
		p.link.check(conn)
	default: // If the conn has ended, the probe finds that out at no cost.
		p.probe.ready.Store(true)
	}
}
