package stream

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/asyncmsgr/asyncmsgr/msgr/multipath/internal/frame"
)

// To take the lead, a path must be faster than the leader by a quarter and by
// leadMargin, at leadTicks heartbeats in a row. Noise is neither.
const (
	leadMargin = 20 * time.Microsecond
	leadTicks  = 3
)

// A chooser picks the path for each segment, by the policy.
type chooser struct {
	stream *Stream
	usable []*Path     // in order of slot
	cover  frame.Slots // the slots of usable
	turn   int         // where in usable the next search starts
	leader *Path       // min-latency's choice; nil if none is usable
	losses int         // heartbeats in a row at which the leader was beaten
}

// regroup works out which paths are usable: those that are moving, or failing
// that, those that have stalled.
func (c *chooser) regroup() {
	s := c.stream
	c.usable, c.cover, c.turn = c.usable[:0], 0, 0
	moving := slices.ContainsFunc(s.paths.up, func(p *Path) bool { return p.health.greeted && !p.health.stalled })
	for _, p := range s.paths.bySlot {
		if p != nil && p.health.greeted && p.health.stalled != moving {
			c.usable = append(c.usable, p)
			c.cover |= p.slot.Set()
		}
	}
	if !slices.Contains(c.usable, c.leader) {
		c.leader, c.losses = c.fastest(), 0
	}
	s.sender.rescan()
}

// pick returns the path for the next segment, or nil if that has to wait.
func (c *chooser) pick() *Path {
	var p *Path
	switch policy := c.stream.settings.Policy; {
	case len(c.usable) == 0:
		return nil
	case len(c.usable) == 1 || policy == frame.RoundRobin:
		p = c.usable[c.turn]
	case policy == frame.MinLatency:
		p = c.leader
	default:
		return c.leastInFlight()
	}
	if !p.budget.hasRoom() {
		return nil
	}
	return p
}

// picked passes the turn to the path after p.
func (c *chooser) picked(p *Path) {
	if len(c.usable) > 1 {
		c.turn = (slices.Index(c.usable, p) + 1) % len(c.usable)
	}
}

// leastInFlight lets equals take turns, so that light traffic uses every path.
func (c *chooser) leastInFlight() *Path {
	var best *Path
	for i := range c.usable {
		p := c.usable[(c.turn+i)%len(c.usable)]
		if p.budget.hasRoom() && (best == nil || p.out.inFlight() < best.out.inFlight()) {
			best = p
		}
	}
	return best
}

func (c *chooser) fastest() *Path {
	if len(c.usable) == 0 {
		return nil
	}
	return slices.MinFunc(c.usable, func(a, b *Path) int { return cmp.Compare(rank(a), rank(b)) })
}

// rank orders paths by latency, with those not yet measured last.
func rank(p *Path) time.Duration { return cmp.Or(p.health.latency, math.MaxInt64) }

// elect counts a heartbeat for or against the leader. A decisive one, such as a
// path's first measurement, is enough by itself.
func (c *chooser) elect(decisive bool) {
	best := c.fastest()
	if best == nil {
		return
	}
	if lead := rank(c.leader); rank(best) > lead-max(lead/4, leadMargin) {
		c.losses = 0
		return
	}
	if c.losses++; decisive || c.losses >= leadTicks {
		c.leader, c.losses = best, 0
		c.stream.driver.Wake()
	}
}
