package stream

import (
	"errors"
	"io"
	"time"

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
	stream *Stream
	slot   frame.Slot
	stats  PathStats

	// The rest is about its present link, and starts afresh with the next.
	link   Link // nil while the path is down
	out    outlet
	in     intake
	budget budget
	health health
}

// PathStats are a path's counters, over all its links, and its present state.
type PathStats struct {
	Latency       time.Duration // zero until measured
	InFlight      int
	SentBytes     uint64
	ReceivedBytes uint64
	FailedOver    uint64
}

func (p *Path) setLink(link Link) {
	p.link, p.out, p.in = link, outlet{path: p}, intake{path: p}
	p.budget, p.health = budget{path: p, limit: firstBudget}, health{path: p}
}

// Arrived says that the link is readable. The driver then tells the reader, who
// may pull from the link, and calls Settle.
func (p *Path) Arrived() { p.in.readable, p.in.touched, p.stream.settling = true, false, true }

// Settle reads the link if the reader did not.
func (p *Path) Settle() {
	s := p.stream
	switch {
	case p.link == nil || p.in.touched:
	case s.receiver.unread.Len() > 0:
		p.in.hold()
	default:
		p.in.readUnasked(unasked, 1)
	}
	p.in.readable, s.settling = p.in.held, false
	if s.receiver.unread.Len() > 0 {
		s.store.account()
	}
	if s.sender.retire(); s.sender.blocked {
		s.driver.Wake()
	}
}

// Drained says that the link can take more.
func (p *Path) Drained() {
	if p.out.queue.Len() > 0 {
		p.check(p.link.Write(&p.out.queue))
		p.stream.driver.Wake()
	}
}

// check drops the link if a call to it has failed.
func (p *Path) check(err error) {
	switch {
	case err == nil || errors.Is(err, msgr.ErrWouldBlock):
	case errors.Is(err, io.EOF):
		p.drop(errHungUp)
	default:
		p.drop(err)
	}
}

// drop takes the link away, if there is one. What it was carrying goes by another.
func (p *Path) drop(cause error) {
	if p.link == nil {
		return
	}
	s := p.stream
	p.out.queue.Reset()
	p.in.endLanding().Release()
	p.setLink(nil)
	s.paths.remove(p)
	s.sender.forgetCopies(p)
	s.chooser.regroup()
	s.driver.Dropped(p.slot, cause)
}
