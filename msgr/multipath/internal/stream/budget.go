package stream

import (
	"time"

	"github.com/asyncmsgr/asyncmsgr/msgr/multipath/internal/frame"
)

const (
	minBudget   = 64 << 10
	firstBudget = 256 << 10

	// slack is added to a round trip for the ends' own delays in acking.
	slack = 5 * time.Millisecond

	// maxSegment leaves room for a header within the megabyte that links tend
	// to move in one call.
	maxSegment = frame.MaxPayload - 4<<10

	// parts is how many segments, and how many acks, a budget is cut into.
	parts = 4
)

// A budget bounds the bytes in flight on a path that has others beside it, at
// twice what the path delivers in a round trip. That keeps it busy, with a queue
// so short that a slow path does not hold up the bytes behind it on a fast one.
//
// The rate comes from timing one byte at a time, from its sending to its ack.
// The gaps between acks would not do: they arrive in bunches behind the peer's
// own data.
type budget struct {
	path  *Path
	limit int

	timing   bool
	mark     uint32 // the path's sent count after the timed byte
	from     uint32 // and its acked count then
	markedAt time.Duration
}

// hasRoom reports whether the path can take another segment now.
func (b *budget) hasRoom() bool {
	p := b.path
	if p.out.queue.Len() > 0 || p.health.draining {
		return false
	}
	if p.stream.paths.several() {
		return p.out.inFlight() < b.limit
	}
	return p.out.inFlight() < 2*p.stream.config.Window // Copies that came too late can pass one window.
}

// sent follows a segment's leaving. A lightly loaded path is not timed, since that would
// measure the load.
func (b *budget) sent() {
	if p := b.path; p.stream.paths.several() && !b.timing && p.out.inFlight() >= b.limit/2 {
		b.timing, b.mark, b.from, b.markedAt = true, p.out.sent, p.out.acked, p.stream.driver.Now()
	}
}

// acked revises the limit if the timed byte has been acknowledged. It falls
// slowly, because one slow trip is as often the host's fault as the path's.
func (b *budget) acked() {
	p := b.path
	if !b.timing || int32(p.out.acked-b.mark) < 0 {
		return
	}
	b.timing = false
	trip := p.health.latency + slack
	took := max(p.stream.driver.Now()-b.markedAt, trip)
	target := int(2 * float64(p.out.acked-b.from) * float64(trip) / float64(took))
	b.limit = min(max(target, b.limit-(b.limit-target)/4, minBudget), p.stream.config.Window)
}

// stride returns how many bytes the path should carry between two acks.
func (b *budget) stride() int {
	s := b.path.stream
	limit := s.config.Window
	switch {
	case !s.paths.several():
	case s.settings.Policy == frame.RoundRobin:
		for _, p := range s.chooser.usable {
			limit = min(limit, p.budget.limit) // Equal turns should be equal shares.
		}
	default:
		limit = min(limit, b.limit)
	}
	return limit / parts
}
