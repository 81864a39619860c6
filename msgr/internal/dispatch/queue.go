// Package dispatch decides the order in which a conn's messages and events reach the
// application. It runs nothing and never waits: the conn does.
package dispatch

import (
	"sync"
	"sync/atomic"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/fairq"
)

// A Class says how an item is dispatched.
type Class uint8

const (
	// Queued is a message for the conn's dispatch goroutine.
	Queued Class = iota
	// Fast is a message for the loop. It passes queued messages, but never an event,
	// which may be the news of a reset.
	Fast
	// Event is a barrier: no message passes it, and it passes none.
	Event
)

// An Item is a place in a queue: of an event, a message, or queued messages of one priority.
type Item[T any] struct {
	fairq.Node[*Item[T]]
	Value T
	// Count is how many times it is to be dispatched, and Size the mean size of its messages.
	Count, Size uint32
	Priority    uint8
	Class       Class
}

// A Queue carries items from the conn's loop to its dispatch goroutine, the server:
//
//	 the loop               │ shared │ the server
//	Push ─┬──────────→ arrived → handed → taken → ready → Next
//	      └→ deferred ─┬──┘
//	                   └→ NextFast
//
// A server exists only while there is work, so an idle conn has no goroutine, and a
// blocked dispatcher holds up no other conn. The zero Queue is empty.
type Queue[T any] struct {
	// The loop owns these.
	arrived  fairq.FIFO[*Item[T]] // in this batch of input
	deferred fairq.FIFO[*Item[T]] // a fast message behind an event, and all that followed it
	pushed   uint64

	// events counts those that have arrived and are not done. done <= pushed.
	events atomic.Int32
	done   atomic.Uint64
	fenced atomic.Bool

	mu        sync.Mutex
	handed    fairq.FIFO[*Item[T]]
	hasHanded atomic.Bool
	server    serverState

	// The server owns these. The messages in ready compete by priority.
	taken fairq.FIFO[*Item[T]]
	ready fairq.Fair[*Item[T]]
}

type serverState uint8

const (
	absent serverState = iota
	serving
	lingering
)

// An Action is what the loop must do about the server.
type Action uint8

// The actions.
const (
	Nothing Action = iota
	StartServer
	WakeServer
)

// Fence says that no more messages may be dispatched. Any goroutine may call it.
func (q *Queue[T]) Fence() { q.fenced.Store(true) }

// Fenced reports whether Fence has been called.
func (q *Queue[T]) Fenced() bool { return q.fenced.Load() }

// Clear tells the loop whether a fast message may be dispatched at once.
func (q *Queue[T]) Clear() bool { return q.deferred.Empty() && q.events.Load() == 0 }

// Push adds an item, on the loop.
func (q *Queue[T]) Push(item *Item[T]) {
	item.Item = item
	q.pushed += uint64(item.Count)
	if item.Class == Fast || !q.deferred.Empty() {
		q.deferred.Push(&item.Node)
		return
	}
	q.arrive(item)
}

func (q *Queue[T]) arrive(item *Item[T]) {
	if item.Class == Event {
		q.events.Add(1)
	}
	q.arrived.Push(&item.Node)
}

// NextFast returns to the loop a deferred message whose turn has come, or nil.
func (q *Queue[T]) NextFast() *Item[T] {
	for n := q.deferred.Peek(); n != nil; n = q.deferred.Peek() {
		if n.Item.Class != Fast {
			q.arrive(q.deferred.Pop().Item)
			continue
		}
		if q.events.Load() > 0 {
			break
		}
		return q.deferred.Pop().Item
	}
	return nil
}

// HandOver gives the server what has arrived, at the end of the loop's batch.
func (q *Queue[T]) HandOver() Action {
	if q.arrived.Empty() {
		return Nothing
	}
	return q.handOver()
}

func (q *Queue[T]) handOver() Action {
	q.mu.Lock()
	q.handed.Append(&q.arrived)
	q.hasHanded.Store(true)
	was := q.server
	q.server = serving
	q.mu.Unlock()
	return [...]Action{absent: StartServer, serving: Nothing, lingering: WakeServer}[was]
}

// Next returns the server's next item, or nil. Each comes Count times, and others may come between.
func (q *Queue[T]) Next() *Item[T] {
	if q.hasHanded.Load() {
		q.mu.Lock()
		q.taken.Append(&q.handed)
		q.hasHanded.Store(false)
		q.mu.Unlock()
	}
	for n := q.taken.Peek(); n != nil && n.Item.Class != Event; n = q.taken.Peek() {
		q.ready.Push(q.taken.Pop(), n.Item.Priority, int(n.Item.Size), int(n.Item.Count))
	}
	if n := q.ready.Next(); n != nil {
		return n.Item
	}
	if n := q.taken.Pop(); n != nil {
		return n.Item
	}
	return nil
}

// Linger says that the server has no work, and wants to be woken for more. It reports
// false if more has come.
func (q *Queue[T]) Linger() bool { return q.rest(lingering) }

// Leave says that the server is about to end. It reports false if more work has come,
// and the server must stay.
func (q *Queue[T]) Leave() bool { return q.rest(absent) }

func (q *Queue[T]) rest(state serverState) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if !q.handed.Empty() {
		return false
	}
	q.server = state
	return true
}

// Done says that a message or an event has been dealt with. It reports whether deferred
// messages may now go, in which case the loop should call NextFast.
func (q *Queue[T]) Done(class Class) (cleared bool) {
	q.done.Add(1)
	return class == Event && q.events.Add(-1) == 0
}

// A Mark is a place in a queue's history.
type Mark uint64

// Mark returns to the loop the place after all that it has pushed.
func (q *Queue[T]) Mark() Mark { return Mark(q.pushed) }

// Reached reports whether as many items are done as came before the mark.
func (q *Queue[T]) Reached(mark Mark) bool { return Mark(q.done.Load()) >= mark }
