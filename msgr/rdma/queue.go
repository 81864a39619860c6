package rdma

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/eventloop"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

const (
	// A card pins its completion queues, so a loop's first is small, and each
	// further one is twice the last. Shared memory's cost nothing.
	firstCQDepth = 1 << 10
	mostCQDepth  = 1 << 17

	scratchChunk = 16 << 10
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

	watch        *eventloop.Watch
	removePoller func()
	wake         *eventloop.Task

	sockets map[verbs.QPNumber]*socket
	recent  *socket // spares most completions the map

	srq    verbs.SRQ
	shared *receiveQueue // nil without an SRQ
	spare  spare
	window window
	keys   keyCache

	unsettled []*socket
	touched   []*socket // by the batch of completions in hand
	starved   starved

	scratch     *chunkpool.Writer
	committed   chunkpool.List
	batch       batch
	completions [32]verbs.Completion

	locking bool // set on the queue's loop, before a socket first leaves it
	mu      sync.Mutex
	spent   chunkpool.List // to be released on unlocking
}

// queueFor returns a queue on the device with room for need more requests.
func (w *worker) queueFor(d *device, need int) (*queue, error) {
	depth := mostCQDepth
	if d.limits.PinsMemory {
		depth = firstCQDepth
	}
	for _, q := range w.queues {
		if q.device == d && q.err == nil {
			if q.hasRoom(need) {
				return q, nil
			}
			depth = max(depth, 2*q.depth)
		}
	}
	depth = min(max(depth, 2*need), mostCQDepth, d.limits.MaxCQDepth)
	q := &queue{
		worker: w, device: d, counts: &d.counts[w.index], id: verbs.QueueID(d.lastQueue.Add(1)), depth: depth,
		sockets: map[verbs.QPNumber]*socket{}, scratch: w.cache.NewWriter(scratchChunk),
	}
	d.hold()
	w.queues = append(w.queues, q)
	if err := q.open(need); err != nil {
		q.close()
		return nil, err
	}
	return q, nil
}

func (q *queue) hasRoom(need int) bool {
	q.lock()
	defer q.unlock()
	if q.shared != nil {
		need += max(q.shared.unclaimed-firstReceives, 0)
	}
	return q.room >= need
}

func (q *queue) open(need int) (err error) {
	w, d := q.worker, q.device
	// Receive buffers may take an eighth of a small pool.
	ofPool := w.network.host.Pool.Stats().MaxBytes / 8 / len(w.network.workers) / d.chunkSize
	q.spare = newSpare(min(max(spareCredits, w.network.config.MaxCredits), q.depth/4, ofPool))
	if q.room = q.depth - q.spare.total; q.room < need {
		return fmt.Errorf("the device's completion queues, of %d entries, are too small; lower Stack.MaxCredits", q.depth)
	}
	config := verbs.CQConfig{ID: q.id, Depth: q.depth}
	if d.provider == Verbs {
		config.Vector = completionVector(d.name, d.limits.Vectors, w.loop, w.index)
	}
	if q.cq, err = d.CreateCQ(config); err != nil {
		return fmt.Errorf("create a completion queue: %w", err)
	}
	if err := q.window.open(q); err != nil {
		return err
	}
	if depth := q.spare.total + q.room/d.requestsPerSocket()*firstReceives; depth <= d.limits.MaxSRQDepth && !w.network.config.NoSharedReceives {
		if q.srq, err = q.cq.CreateSRQ(depth); err != nil {
			return fmt.Errorf("create a shared receive queue: %w", err)
		}
		q.shared = &receiveQueue{queue: q, receiver: q.srq, kind: sharedReceive, chunkSize: d.chunkSize}
	}
	q.wake = w.loop.NewTask(func() {})
	q.starved.timer = w.loop.NewTimer(q.feed)
	q.removePoller = w.loop.AddPoller(q)
	q.watch, err = w.loop.Watch(q.cq.FD(), eventloop.Readable, func(eventloop.Events) {
		q.lock()
		defer q.unlock()
		q.cq.Acknowledge() // The turn goes on to poll.
	})
	return err
}

func (q *queue) close() {
	w := q.worker
	w.queues = slices.DeleteFunc(w.queues, func(other *queue) bool { return other == q })
	q.watch.Stop()
	q.starved.timer.Stop()
	if q.removePoller != nil {
		q.removePoller()
	}
	if q.shared != nil {
		q.device.warn(q.srq.Close(), "destroy a shared receive queue")
		q.shared.close()
	}
	if q.cq != nil {
		q.device.warn(q.cq.Close(), "destroy a completion queue")
	}
	q.scratch.Release()
	q.window.whole.Release()
	q.device.release()
}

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
		s.errand.Post() // One that is draining need wait no longer.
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
				s.qpEvent(event)
			}
		}
	}
}
