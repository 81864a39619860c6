package stream

import (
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

// chooser is the state of the policies.
type chooser struct {
	usable []*Path     // in order of slot
	cover  frame.Slots // the slots of usable
	turn   int         // where in usable the next search starts
	leader *Path       // min-latency's choice; nil if none is usable
	losses int         // heartbeats in a row at which the leader was beaten
}

// regroup works out which paths are usable: those that are moving, or failing
// that, those that have stalled.
func (s *Stream) regroup() {
	s.usable, s.cover, s.turn = s.usable[:0], 0, 0
	moving := slices.ContainsFunc(s.up, func(p *Path) bool { return p.greeted && !p.stalled })
	for _, p := range s.paths {
		if p != nil && p.greeted && p.stalled != moving {
			s.usable = append(s.usable, p)
			s.cover |= p.slot.Set()
		}
	}
	if !slices.Contains(s.usable, s.leader) {
		s.leader, s.losses = s.fastest(), 0
	}
	s.rescan()
}

// pick returns the path for the next segment, or nil if that has to wait.
func (s *Stream) pick() *Path {
	var p *Path
	switch {
	case len(s.usable) == 0:
		return nil
	case len(s.usable) == 1 || s.settings.Policy == frame.RoundRobin:
		p = s.usable[s.turn]
	case s.settings.Policy == frame.MinLatency:
		p = s.leader
	default:
		return s.leastInFlight()
	}
	if !s.hasRoom(p) {
		return nil
	}
	return p
}

// picked passes the turn to the path after p.
func (s *Stream) picked(p *Path) {
	if len(s.usable) > 1 {
		s.turn = (slices.Index(s.usable, p) + 1) % len(s.usable)
	}
}

func (s *Stream) hasRoom(p *Path) bool {
	if p.out.Len() > 0 || p.draining {
		return false
	}
	if s.shared() {
		return p.inFlight() < p.limit
	}
	return p.inFlight() < 2*s.config.Window // Copies that came too late can pass one window.
}

// leastInFlight lets equals take turns, so that light traffic uses every path.
func (s *Stream) leastInFlight() *Path {
	var best *Path
	for i := range s.usable {
		p := s.usable[(s.turn+i)%len(s.usable)]
		if s.hasRoom(p) && (best == nil || p.inFlight() < best.inFlight()) {
			best = p
		}
	}
	return best
}

func (s *Stream) fastest() *Path {
	var best *Path
	for _, p := range s.usable {
		if best == nil || p.rank() < best.rank() {
			best = p
		}
	}
	return best
}

// rank orders paths by latency, with those not yet measured last.
func (p *Path) rank() time.Duration {
	if p.latency == 0 {
		return math.MaxInt64
	}
	return p.latency
}

// elect counts a heartbeat for or against the leader. A decisive one, such as a
// path's first measurement, is enough by itself.
func (s *Stream) elect(decisive bool) {
	best := s.fastest()
	if best == nil {
		return
	}
	if lead := s.leader.rank(); best.rank() > lead-max(lead/4, leadMargin) || best.latency == 0 {
		s.losses = 0
		return
	}
	if s.losses++; decisive || s.losses >= leadTicks {
		s.leader, s.losses = best, 0
		s.driver.Wake()
	}
}
