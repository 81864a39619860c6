// Package fairq has the messenger's queues: a FIFO, and a queue that shares its
// output among priorities. Both link nodes that their items carry, so they never
// allocate, and an empty one holds no memory.
package fairq

// A Node is an item's place in one queue at a time.
type Node[T any] struct {
	Item T

	next *Node[T]
	// In a Fair queue it has so many turns to come, each of the size.
	size, turns uint32
}

// Next returns the node after n in its FIFO, or nil.
func (n *Node[T]) Next() *Node[T] { return n.next }

// A FIFO is a queue in arrival order. The zero FIFO is empty.
type FIFO[T any] struct{ head, tail *Node[T] }

// Empty reports whether q holds nothing.
func (q *FIFO[T]) Empty() bool { return q.head == nil }

// Peek returns the first node, or nil.
func (q *FIFO[T]) Peek() *Node[T] { return q.head }

// Push adds n at the end.
func (q *FIFO[T]) Push(n *Node[T]) {
	if q.head == nil {
		q.head = n
	} else {
		q.tail.next = n
	}
	q.tail = n
}

// PushFront adds n at the start.
func (q *FIFO[T]) PushFront(n *Node[T]) {
	if q.head == nil {
		q.tail = n
	}
	n.next, q.head = q.head, n
}

// Pop removes and returns the first node, or nil.
func (q *FIFO[T]) Pop() *Node[T] {
	n := q.head
	if n == nil {
		return nil
	}
	if q.head, n.next = n.next, nil; q.head == nil {
		q.tail = nil
	}
	return n
}

// Take empties q and returns what it held.
func (q *FIFO[T]) Take() FIFO[T] {
	all := *q
	*q = FIFO[T]{}
	return all
}

// Append moves all of other to the end of q.
func (q *FIFO[T]) Append(other *FIFO[T]) {
	if !other.Empty() {
		q.Push(other.head)
		q.tail = other.tail
		*other = FIFO[T]{}
	}
}

// RemoveAfter removes the node that follows prev, which is in q and is not its last.
func (q *FIFO[T]) RemoveAfter(prev *Node[T]) {
	n := prev.next
	prev.next, n.next = n.next, nil
	if q.tail == n {
		q.tail = prev
	}
}
