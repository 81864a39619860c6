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
	limit int

	timing   bool
	mark     uint32 // the path's sent count after the timed byte
	from     uint32 // and its acked count then
	markedAt time.Duration
}

// shared reports whether budgets apply.
func (s *Stream) shared() bool { return len(s.up) > 1 }

// debit follows a segment's leaving on p. A lightly loaded path is not timed,
// since that would measure the load.
func (s *Stream) debit(p *Path) {
	if s.shared() && !p.timing && p.inFlight() >= p.limit/2 {
		p.timing, p.mark, p.from, p.markedAt = true, p.sent, p.acked, s.driver.Now()
	}
}

// credit revises p's budget if the timed byte has been acknowledged. It falls
// slowly, because one slow trip is as often the host's fault as the path's.
func (s *Stream) credit(p *Path) {
	if !p.timing || int32(p.acked-p.mark) < 0 {
		return
	}
	p.timing = false
	trip := p.latency + slack
	took := max(s.driver.Now()-p.markedAt, trip)
	target := int(2 * float64(p.acked-p.from) * float64(trip) / float64(took))
	p.limit = min(max(target, p.limit-(p.limit-target)/4, minBudget), s.config.Window)
}

// stride returns how many bytes p should carry between two acks.
func (s *Stream) stride(p *Path) int {
	limit := s.config.Window
	switch {
	case !s.shared():
	case s.settings.Policy == frame.RoundRobin:
		for _, q := range s.usable {
			limit = min(limit, q.limit) // Equal turns should be equal shares.
		}
	default:
		limit = min(limit, p.limit)
	}
	return limit / parts
}
