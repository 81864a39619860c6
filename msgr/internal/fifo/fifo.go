// Package fifo has a queue that allocates only to grow.
package fifo

// A Queue is first in, first out. The zero Queue is empty and ready. Its user
// bounds its length.
type Queue[T any] struct {
	items   []T // a ring, whose length is a power of two
	head, n int
}

// Len returns the number of items.
func (q *Queue[T]) Len() int { return q.n }

// At returns the item that has i before it. The pointer is good until the next
// Add.
func (q *Queue[T]) At(i int) *T {
	if uint(i) >= uint(q.n) {
		panic("fifo: no such item")
	}
	return &q.items[(q.head+i)&(len(q.items)-1)]
}

// Add adds a zero item at the tail, for the caller to fill in. Items are handled
// in place because copying one that has just been written stalls the processor.
func (q *Queue[T]) Add() *T {
	if q.n == len(q.items) {
		q.grow()
	}
	q.n++
	return &q.items[(q.head+q.n-1)&(len(q.items)-1)]
}

// Drop removes the item at the head.
func (q *Queue[T]) Drop() {
	var zero T
	*q.At(0) = zero
	q.head = (q.head + 1) & (len(q.items) - 1)
	q.n--
}

func (q *Queue[T]) grow() {
	items := make([]T, max(2*q.n, 2))
	n := copy(items, q.items[q.head:])
	copy(items[n:], q.items[:q.head])
	q.items, q.head = items, 0
}
