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
type budget struct {
	limit     int
	filled    bool // the limit was reached in this round
	delivered int  // in this round
	looked    int  // what delivered was when the clock was last read
	start     time.Duration
}

// credit counts n bytes that p has delivered, and revises its budget.
func (s *Stream) credit(p *Path, n int) {
	b := &p.budget
	if b.delivered += n; b.delivered-b.looked < minBudget/parts {
		return
	}
	now, round := s.driver.Now(), p.latency+slack
	elapsed := max(now-b.start, round)
	target := int(2 * float64(b.delivered) * float64(round) / float64(elapsed))
	b.limit, b.looked = max(b.limit, min(target, s.config.Window)), b.delivered
	if elapsed == round {
		return
	}
	// A round in which the path was never full says nothing against it.
	if b.filled && target < b.limit {
		b.limit = max(minBudget, b.limit-(b.limit-target)/4)
	}
	*b = budget{limit: b.limit, start: now}
}

// stride returns how many bytes p should carry between two acks.
func (s *Stream) stride(p *Path) int {
	limit := s.config.Window
	switch {
	case len(s.usable) == 1:
	case s.settings.Policy == frame.RoundRobin:
		for _, q := range s.usable {
			limit = min(limit, q.limit) // Equal turns should be equal shares.
		}
	default:
		limit = min(limit, p.limit)
	}
	return limit / parts
}
