package fairq

import "slices"

// virtualTime counts weighted bytes. It wraps, so only differences have meaning.
type virtualTime int64

const (
	// ItemCost is the price of an item beyond its bytes.
	ItemCost = 256
	// A priority's share doubles with each doublingStep that it rises.
	doublingStep = 16
	topPriority  = 255
)

// A Fair queue keeps order within each priority, and shares bytes among the
// priorities that have items waiting: 16 steps up doubles the share. So a small
// urgent item overtakes queued bulk, and the lowest priority still moves.
//
// It is self-clocked fair queueing (Golestani, 1994): each item is stamped with
// the virtual time at which it would finish, and the earliest goes first. The
// zero Fair is empty.
type Fair[T any] struct {
	lanes []lane[T] // none is empty
	now   virtualTime
}

type lane[T any] struct {
	FIFO[T]
	priority uint8
}

// Empty reports whether q holds nothing.
func (q *Fair[T]) Empty() bool { return len(q.lanes) == 0 }

// Push adds an item of the given size.
func (q *Fair[T]) Push(n *Node[T], priority uint8, size int) {
	below := topPriority - priority
	cost := virtualTime(size+ItemCost) * virtualTime(doublingStep+below%doublingStep) << (below / doublingStep)
	for i := range q.lanes {
		if l := &q.lanes[i]; l.priority == priority {
			n.finish = l.tail.finish + cost
			l.Push(n)
			return
		}
	}
	n.finish = q.now + cost
	q.lanes = append(q.lanes, lane[T]{FIFO[T]{n, n}, priority})
}

// PushFront puts the rest of the item that was last popped ahead of its priority.
func (q *Fair[T]) PushFront(n *Node[T], priority uint8) {
	n.finish = q.now
	for i := range q.lanes {
		if l := &q.lanes[i]; l.priority == priority {
			n.next, l.head = l.head, n
			return
		}
	}
	q.lanes = append(q.lanes, lane[T]{FIFO[T]{n, n}, priority})
}

// Peek returns the node that Pop would, or nil.
func (q *Fair[T]) Peek() *Node[T] {
	if q.Empty() {
		return nil
	}
	return q.lanes[q.first()].head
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
	if n.finish-q.now > 0 {
		q.now = n.finish
	}
	return n
}

func (q *Fair[T]) first() int {
	best := 0
	for i := 1; i < len(q.lanes); i++ {
		if q.lanes[i].head.finish-q.lanes[best].head.finish < 0 {
			best = i
		}
	}
	return best
}
