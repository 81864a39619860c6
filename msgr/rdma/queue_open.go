package rdma

import (
	"cmp"
	"fmt"
	"slices"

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

// joinQueue takes room for need requests on a queue of the device, until leave. It
// starts to open a new queue if it must.
func (w *worker) joinQueue(d *device, need int) *queue {
	depth := mostCQDepth
	if d.limits.PinsMemory {
		depth = firstCQDepth
	}
	for _, q := range w.queues {
		if q.device == d && q.err == nil {
			joined := q.tryJoin(need)
			if joined {
				return q
			}
			depth = max(depth, 2*q.depth)
		}
	}
	q := w.newQueue(d, min(max(depth, 2*need), mostCQDepth, d.limits.MaxCQDepth))
	q.users, q.room = 1, q.room-need
	q.err = q.open(need)
	return q
}

func (w *worker) newQueue(d *device, depth int) *queue {
	q := &queue{
		worker: w, device: d, counts: &d.counts[w.index], id: verbs.QueueID(d.lastQueue.Add(1)), depth: depth,
		calls: w.newSequence(), wake: w.loop.NewTask(func() {}),
		sockets: map[verbs.QPNumber]*socket{}, scratch: w.cache.NewWriter(scratchChunk),
	}
	// Receive buffers may take an eighth of a small pool.
	ofPool := w.network.host.Pool.Stats().MaxBytes / 8 / len(w.network.workers) / d.chunkSize
	q.spare = newSpare(min(max(spareCredits, w.network.config.MaxCredits), depth/4, ofPool))
	q.room = depth - q.spare.total
	q.retries.init(q)
	q.overflows.queue = q
	d.hold()
	w.queues = append(w.queues, q)
	return q
}

func (q *queue) tryJoin(need int) bool {
	q.lock()
	defer q.unlock()
	posted := 0 // to the SRQ, by sockets that have gone, beyond what this one will claim
	if q.shared != nil {
		posted = max(q.shared.unclaimed-firstReceives, 0)
	}
	if q.room < need+posted {
		return false
	}
	q.room -= need
	q.users++
	return true
}

// leave gives room back, and closes the queue after its last user.
func (q *queue) leave(room int) {
	q.room += room
	q.users--
	if q.users == 0 {
		q.close()
	}
}

// whenOpen calls then, with the queue locked, once it is open or has an error.
func (q *queue) whenOpen(then func()) {
	q.lock()
	defer q.unlock()
	if q.opening {
		q.waiting = append(q.waiting, then)
	} else {
		then()
	}
}

// open starts to make the completion queue, and an SRQ if the device can have one.
// Its first user has taken need of its room.
func (q *queue) open(need int) (err error) {
	w, d := q.worker, q.device
	if q.room < 0 {
		return fmt.Errorf("the device's completion queues, of %d entries, are too small; lower Stack.MaxCredits", q.depth)
	}
	if q.bounce, err = newBounceBuffer(w.cache); err != nil {
		return fmt.Errorf("get a bounce buffer: %w", err)
	}
	srqDepth := q.spare.total + (q.room+need)/d.requestsPerSocket()*firstReceives
	share := srqDepth <= d.limits.MaxSRQDepth && !q.config().NoSharedReceives && !d.noDrainEvent.Load()

	var cq verbs.CQ
	var srq verbs.SRQ
	var failure error
	q.opening = true
	q.control(q.calls, forFirmware, func() {
		cq, failure = q.createCQ()
		if failure == nil && share {
			srq = q.createSRQ(cq, srqDepth)
		}
	}, func() {
		if failure == nil {
			failure = q.startPolling(cq, srq)
		}
		waiting := q.waiting
		q.err, q.opening, q.waiting = cmp.Or(q.err, failure), false, nil
		for _, then := range waiting {
			then()
		}
	})
	return nil
}

func (q *queue) createCQ() (verbs.CQ, error) {
	w, d := q.worker, q.device
	config := verbs.CQConfig{ID: q.id, Depth: q.depth}
	if d.provider == Verbs {
		config.Vector = completionVector(d.name, d.limits.Vectors, w.loop, w.index)
	}
	if d.receiveSize < d.chunkSize {
		config.Overflow = q.overflows.get
	}
	cq, err := d.CreateCQ(config)
	if err != nil {
		return nil, fmt.Errorf("create a completion queue: %w", d.explainQueue(err))
	}
	return cq, nil
}

// createSRQ returns nil if the device makes none, whatever it has claimed. Each
// socket then has a receive queue of its own.
func (q *queue) createSRQ(cq verbs.CQ, depth int) verbs.SRQ {
	srq, err := cq.CreateSRQ(depth)
	if err != nil {
		q.worker.network.host.Logger.Debug().Err(err).Str("device", q.device.name).Msg("rdma: doing without a shared receive queue")
		return nil
	}
	return srq
}

func (q *queue) startPolling(cq verbs.CQ, srq verbs.SRQ) (err error) {
	q.cq, q.srq = cq, srq
	if srq != nil {
		q.shared = &receiveQueue{queue: q, receiver: srq, kind: sharedReceive, chunkSize: q.device.receiveSize}
	}
	q.removePoller = q.worker.loop.AddPoller(q)
	q.watch, err = q.worker.loop.Watch(cq.FD(), eventloop.Readable, func(eventloop.Events) {
		q.lock()
		defer q.unlock()
		cq.Acknowledge() // The turn goes on to poll.
	})
	return err
}

func (q *queue) close() {
	w, d := q.worker, q.device
	w.queues = slices.DeleteFunc(w.queues, func(other *queue) bool { return other == q })
	q.watch.Stop()
	if q.removePoller != nil {
		q.removePoller()
	}
	q.control(q.calls, forFirmware, func() {
		if q.srq != nil {
			d.warn(q.srq.Close(), "destroy a shared receive queue")
		}
		if q.cq != nil {
			d.warn(q.cq.Close(), "destroy a completion queue")
		}
	}, func() {
		if q.shared != nil {
			q.shared.close()
		}
		q.scratch.Release()
		q.bounce.whole.Release()
		d.release()
	})
}
