package fairq

import "slices"

// A Fair queue keeps order within each priority, and shares bytes among the
// priorities that have items waiting: 16 steps up doubles the share. So a small
// urgent item overtakes queued bulk, and the lowest priority still moves.
// The zero Fair is empty.
type Fair[T any] struct {
	lanes []lane[T] // none is empty
	clock Clock
}

type lane[T any] struct {
	FIFO[T]
	priority uint8
}

// Empty reports whether q holds nothing.
func (q *Fair[T]) Empty() bool { return len(q.lanes) == 0 }

// Push adds an item of the given size.
func (q *Fair[T]) Push(n *Node[T], priority uint8, size int) {
	for i := range q.lanes {
		if l := &q.lanes[i]; l.priority == priority {
			n.finish = l.tail.finish.after(priority, size)
			l.Push(n)
			return
		}
	}
	n.finish = q.clock.Stamp(priority, size)
	q.lanes = append(q.lanes, lane[T]{FIFO[T]{n, n}, priority})
}

// Pop removes and returns the next node, or nil.
func (q *Fair[T]) Pop() *Node[T] {
	if q.Empty() {
		return nil
	}
	i := q.first()
	n := q.lanes[i].Pop()
	if q.lanes[i].Empty() {
		q.lanes = slices.Delete(q.lanes, i, i+1)
	}
	q.clock.Advance(n.finish)
	return n
}

func (q *Fair[T]) first() int {
	best := 0
	for i := 1; i < len(q.lanes); i++ {
		if q.lanes[i].head.finish.Before(q.lanes[best].head.finish) {
			best = i
		}
	}
	return best
}
