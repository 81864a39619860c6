package rdma

import (
	"cmp"
	"errors"
	"fmt"
	"sync"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/eventloop"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

// A queue is one completion queue on one loop, and what its sockets share. It
// lasts as long as it has sockets, and is deep enough for every request that they
// could have posted at once.
//
// A queue pair cannot change its completion queue. So a socket that moves to
// another loop stays with its queue, whose loop goes on polling for it, and from
// then on a lock guards the queue and all its sockets.
type queue struct {
	worker *worker
	device *device
	counts *counters
	id     verbs.QueueID
	cq     verbs.CQ
	depth  int
	room   int   // of depth, what no socket has claimed
	err    error // the queue is ruined

	calls   *sequence // its own control calls
	opening bool      // the device is making it
	waiting []func()  // for the end of that
	users   int       // its sockets, and those that are getting a queue pair

	watch        *eventloop.Watch
	removePoller func()
	wake         *eventloop.Task

	sockets map[verbs.QPNumber]*socket
	recent  *socket // spares most completions the map

	srq       verbs.SRQ
	shared    *receiveQueue // nil without an SRQ
	spare     spare
	bounce    bounceBuffer
	overflows overflows
	keys      keyCache

	needUpkeep []*socket
	inBatch    []*socket // those that the batch of completions in hand is for
	retries    retries

	scratch     *chunkpool.Writer
	committed   chunkpool.List
	batch       batch
	completions [32]verbs.Completion

	locking bool // set on the queue's loop, before a socket first leaves it
	mu      sync.Mutex
	spent   chunkpool.List // to be released on unlocking
}

func (q *queue) config() *Stack { return &q.worker.network.config }

func (q *queue) lock() {
	if q.locking {
		q.mu.Lock()
	}
}

func (q *queue) unlock() {
	if q.locking {
		q.unlockAndRelease()
	}
}

// unlockAndRelease releases chunks only with the lock off, because that may call
// the application, which may write to one of our sockets.
func (q *queue) unlockAndRelease() {
	for q.spent.Len() > 0 {
		b := q.spent.Pop()
		q.mu.Unlock()
		b.Release()
		q.mu.Lock()
	}
	q.mu.Unlock()
}

// release releases a reference that may be to the application's memory.
func (q *queue) release(b chunkpool.Buf) {
	if q.locking {
		q.spent.Append(b)
	} else {
		b.Release()
	}
}

// discard is release for the first n bytes of a list.
func (q *queue) discard(l *chunkpool.List, n int) {
	if q.locking {
		l.MoveTo(&q.spent, n)
	} else {
		l.Discard(n)
	}
}

// fail ends every socket of a queue that is ruined.
func (q *queue) fail(err error) {
	q.err = cmp.Or(q.err, err)
	for _, s := range q.sockets {
		s.failf("%w", err)
		s.life.teardown.Post() // One that is draining need wait no longer.
	}
}

// handle acts on the device's events. Sockets made after the one numbered last
// cannot be meant, whatever their queue pairs' numbers.
func (q *queue) handle(events []verbs.Event, last uint64) {
	q.lock()
	defer q.unlock()
	for _, event := range events {
		switch event.Kind {
		case verbs.DeviceFailed:
			q.fail(fmt.Errorf("device %s has failed or been removed (%s)", q.device.name, event.Cause))
		case verbs.QueueFailed:
			if event.Queue == q.id {
				q.fail(errors.New("the completion queue has failed: " + event.Cause))
			}
		case verbs.PortDown:
			for _, s := range q.sockets {
				if s.port.Number == event.Port && s.serial <= last {
					s.failf("port %d of %s is down", event.Port, q.device.name)
				}
			}
		case verbs.QPFailed, verbs.QPDrained:
			if s := q.sockets[event.QP]; s != nil && s.serial <= last {
				s.life.qpEvent(event)
			}
		}
	}
}
