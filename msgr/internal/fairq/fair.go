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
	// finish is the virtual time at which the first node's next turn would end.
	finish Stamp
}

// Empty reports whether q holds nothing.
func (q *Fair[T]) Empty() bool { return len(q.lanes) == 0 }

// Push adds a node that is to have one or more turns, each of the given size.
func (q *Fair[T]) Push(n *Node[T], priority uint8, size, turns int) {
	n.size, n.turns = uint32(size), uint32(turns)
	for i := range q.lanes {
		if l := &q.lanes[i]; l.priority == priority {
			l.Push(n)
			return
		}
	}
	q.lanes = append(q.lanes, lane[T]{FIFO[T]{n, n}, priority, q.clock.Stamp(priority, size)})
}

// Next returns the node whose turn it is, or nil. After its last turn it is no longer in q.
func (q *Fair[T]) Next() *Node[T] {
	if q.Empty() {
		return nil
	}
	i := q.first()
	l := &q.lanes[i]
	n := l.head
	q.clock.Advance(l.finish)
	n.turns--
	if n.turns == 0 {
		l.Pop()
	}
	if l.Empty() {
		q.lanes = slices.Delete(q.lanes, i, i+1)
	} else {
		l.finish = l.finish.after(l.priority, int(l.head.size))
	}
	return n
}

func (q *Fair[T]) first() int {
	best := 0
	for i := 1; i < len(q.lanes); i++ {
		if q.lanes[i].finish.Before(q.lanes[best].finish) {
			best = i
		}
	}
	return best
}
