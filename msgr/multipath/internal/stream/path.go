package stream

import (
	"errors"
	"io"
	"slices"
	"time"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/multipath/internal/frame"
)

var errHungUp = errors.New("closed by the far end")

// A Path is one way to the peer. It outlives its links.
//
//	        Join             first frame            no progress
//	down ─────────▶ joined ───────────────▶ usable ◀───────────▶ stalled
//	  ▲───────────────┴─────────────────────────┴───────────────────┘
//	                    Drop, a link's error, or too many misses
type Path struct {
	slot  frame.Slot
	stats PathStats
	carrier
}

// carrier is all that a path knows about its present link.
type carrier struct {
	link Link // nil while the path is down

	out         chunkpool.List // what the link has yet to take
	owed        kinds          // frames to send once out is empty
	solicit     bool           // the next frame asks for an ack
	sent, acked uint32         // payload bytes, modulo 2³²
	unasked     int            // payload bytes sent since an ack was asked for
	budget

	intake
	health
}

// PathStats are a path's counters, over all its links, and its present state.
type PathStats struct {
	Latency       time.Duration // zero until measured
	InFlight      int
	SentBytes     uint64
	ReceivedBytes uint64
	FailedOver    uint64
}

func (p *Path) inFlight() int { return int(p.sent - p.acked) }

// Stats describes the path in a slot.
func (s *Stream) Stats(slot frame.Slot) PathStats {
	p := s.paths[slot]
	if p == nil {
		return PathStats{}
	}
	stats := p.stats
	stats.Latency, stats.InFlight = p.latency, p.inFlight()
	return stats
}

// Join gives a link to a path that is down. The peer's greeting has been read
// from it, and ours is what remains to be written. The driver passes the link's
// events to Arrived, Settle and Drained.
func (s *Stream) Join(slot frame.Slot, link Link, greeting []byte) *Path {
	p := s.paths[slot]
	if p == nil {
		p = &Path{slot: slot}
		s.paths[slot] = p
	}
	p.carrier = carrier{link: link, budget: budget{limit: firstBudget}}
	s.up = append(slices.Clone(s.up), p)
	for _, q := range s.up {
		q.nextDrain = 0 // A lone path's latency includes its queue.
	}
	if s.announces {
		s.owe(p, frame.Announce)
	}
	if s.ended {
		s.owe(p, frame.End)
	}
	s.owe(p, frame.Ping)
	s.rouse()
	p.out.Append(chunkpool.Lend(greeting, nil))
	s.Drained(p)
	return p
}

// Drop takes a path's link away, if it has one. What the link was carrying goes
// by another.
func (s *Stream) Drop(slot frame.Slot, cause error) {
	p := s.paths[slot]
	if p == nil || p.link == nil {
		return
	}
	p.out.Reset()
	s.endLanding(p).Release()
	p.carrier = carrier{}
	s.up = slices.DeleteFunc(slices.Clone(s.up), func(q *Path) bool { return q == p })
	s.forgetCopies(p)
	s.regroup()
	s.driver.Dropped(slot, cause)
}

// Forget clears the counters of a path that is down, so that its slot can serve
// another.
func (s *Stream) Forget(slot frame.Slot) { s.paths[slot] = nil }

// Posted reports whether any link has a buffer posted.
func (s *Stream) Posted() bool { return slices.ContainsFunc(s.up, (*Path).posted) }

func (p *Path) posted() bool { return p.landing.Len() > 0 }

// refused deals with an error from a link.
func (s *Stream) refused(p *Path, err error) {
	switch {
	case errors.Is(err, msgr.ErrWouldBlock):
	case errors.Is(err, io.EOF):
		s.Drop(p.slot, errHungUp)
	default:
		s.Drop(p.slot, err)
	}
}
