package fairq

import "container/heap"

const (
	// itemCost is the price of a turn beyond its bytes.
	itemCost = 256
	// A priority's share doubles with each doublingStep that it rises.
	doublingStep = 16
	topPriority  = 255
)

// Price returns what a byte costs at a priority. Shares are in inverse proportion to it.
func Price(priority uint8) int64 {
	below := topPriority - priority
	return int64(doublingStep+below%doublingStep) << (below / doublingStep)
}

// A stamp is a virtual time, which counts priced bytes. It wraps, so only differences mean anything.
type stamp int64

// A Turn is one flow's place in a [Schedule].
type Turn[T any] struct {
	Flow T
	// at is when the turn would finish, and cost how long it would take.
	at, cost stamp
	// served says that the flow has had the turn, and has not been idle since.
	served bool
	// index is one more than its place in the heap, and zero outside it.
	index int
}

// Scheduled reports whether t is in a schedule.
func (t *Turn[T]) Scheduled() bool { return t.index != 0 }

// Before reports whether t comes before another turn of the same schedule.
func (t *Turn[T]) Before(other *Turn[T]) bool { return t.at-other.at < 0 }

// A Schedule shares bytes among flows, by weighted fair queueing. Each turn is stamped with the
// virtual time at which it would finish if all flows moved at once, and the earliest goes first. So a
// small or urgent turn overtakes bulk, however many flows that has, and the lowest priority still
// moves. The zero Schedule is empty.
type Schedule[T any] struct {
	turns turns[T]
	now   stamp
}

// Len returns how many flows wait for a turn.
func (s *Schedule[T]) Len() int { return len(s.turns) }

// First returns the flow whose turn it is. There must be one.
func (s *Schedule[T]) First() T { return s.turns[0].Flow }

// Set gives a flow its next turn, of so many bytes, in place of any that it has.
func (s *Schedule[T]) Set(t *Turn[T], priority uint8, size int) {
	if !t.served || t.at-s.now < 0 {
		t.at = s.now
	}
	t.cost = stamp(int64(size+itemCost) * Price(priority))
	t.at, t.served = t.at+t.cost, false
	switch {
	case !t.Scheduled():
		heap.Push(&s.turns, t)
	case len(s.turns) > 1:
		heap.Fix(&s.turns, t.index-1)
	}
}

// Served says that a flow has had its turn. Set or Remove it next.
func (s *Schedule[T]) Served(t *Turn[T]) {
	// The clock stays half a turn behind. Flows in step share a stamp, and a small turn is to pass them all.
	s.now += min(t.cost/stamp(len(s.turns)), max(t.at-t.cost/2-s.now, 0))
	t.served = true
}

// Remove takes a flow out, if it is in.
func (s *Schedule[T]) Remove(t *Turn[T]) {
	if t.served = false; t.Scheduled() {
		heap.Remove(&s.turns, t.index-1)
	}
}

// Resume undoes Remove. The flow has the turn that it had.
func (s *Schedule[T]) Resume(t *Turn[T]) {
	if !t.Scheduled() {
		heap.Push(&s.turns, t)
	}
}

// turns is a heap, with the earliest first.
type turns[T any] []*Turn[T]

func (h turns[T]) Len() int           { return len(h) }
func (h turns[T]) Less(i, j int) bool { return h[i].Before(h[j]) }

func (h turns[T]) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].index, h[j].index = i+1, j+1
}

func (h *turns[T]) Push(turn any) {
	t := turn.(*Turn[T])
	*h = append(*h, t)
	t.index = len(*h)
}

func (h *turns[T]) Pop() any {
	last := len(*h) - 1
	t := (*h)[last]
	(*h)[last], *h, t.index = nil, (*h)[:last], 0
	return t
}
