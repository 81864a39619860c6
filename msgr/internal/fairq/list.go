// Package fairq has the messenger's queues: a list, and a schedule by which several lists take
// turns. Both link what their items carry, so an item leaves in a time that does not depend on
// its place, and an empty queue holds no memory.
package fairq

// A Node is an item's place in one list at a time.
type Node[T any] struct {
	Item       T
	prev, next *Node[T]
}

// Next returns the node after n in its list, or nil.
func (n *Node[T]) Next() *Node[T] { return n.next }

// A List is a queue in order of arrival. The zero List is empty.
type List[T any] struct{ head, tail *Node[T] }

// Empty reports whether l holds nothing.
func (l *List[T]) Empty() bool { return l.head == nil }

// First returns the first node, or nil.
func (l *List[T]) First() *Node[T] { return l.head }

// All yields the items in order. The one that it has yielded may be removed meanwhile.
func (l *List[T]) All(yield func(T) bool) {
	for n := l.head; n != nil; {
		next := n.next
		if !yield(n.Item) {
			return
		}
		n = next
	}
}

// Push adds n at the end.
func (l *List[T]) Push(n *Node[T]) {
	if l.head == nil {
		l.head = n
	} else {
		l.tail.next, n.prev = n, l.tail
	}
	l.tail = n
}

// PushFront adds n at the start.
func (l *List[T]) PushFront(n *Node[T]) {
	if l.head == nil {
		l.tail = n
	} else {
		l.head.prev, n.next = n, l.head
	}
	l.head = n
}

// Pop removes and returns the first node, or nil.
func (l *List[T]) Pop() *Node[T] {
	n := l.head
	if n == nil {
		return nil
	}
	if l.head, n.next = n.next, nil; l.head == nil {
		l.tail = nil
	} else {
		l.head.prev = nil
	}
	return n
}

// Remove removes n, which is in l.
func (l *List[T]) Remove(n *Node[T]) {
	if n.prev == nil {
		l.head = n.next
	} else {
		n.prev.next = n.next
	}
	if n.next == nil {
		l.tail = n.prev
	} else {
		n.next.prev = n.prev
	}
	n.prev, n.next = nil, nil
}

// Take empties l and returns what it held.
func (l *List[T]) Take() List[T] {
	all := *l
	*l = List[T]{}
	return all
}

// Append moves all of other to the end of l.
func (l *List[T]) Append(other *List[T]) {
	if !other.Empty() {
		l.Push(other.head)
		l.tail = other.tail
		*other = List[T]{}
	}
}
