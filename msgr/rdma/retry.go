package rdma

import (
	"time"

	"github.com/asyncmsgr/asyncmsgr/eventloop"
)

const (
	minRetry = time.Millisecond
	maxRetry = 50 * time.Millisecond
)

// retries are the sockets of a queue that lacked a chunk, a registration or a slot.
// Any goroutine in the process may free one of those, so they simply try again:
// after a pause that grows, or as soon as a registration has been made for them.
type retries struct {
	queue   *queue
	sockets []*socket

	// These belong to the queue's loop. Any goroutine may post the tasks.
	now, soon *eventloop.Task
	timer     *eventloop.Timer
	pause     time.Duration
	last      time.Time
}

func (r *retries) init(q *queue) {
	loop := q.worker.loop
	r.queue, r.now, r.soon, r.timer = q, loop.NewTask(r.run), loop.NewTask(r.setTimer), loop.NewTimer(r.run)
}

// retryLater has the socket, its user and its set-up try everything again later.
func (s *socket) retryLater() {
	if r := &s.queue.retries; !s.marks.needsMemory {
		s.marks.needsMemory = true
		r.sockets = append(r.sockets, s)
		r.soon.Post()
	}
}

func (r *retries) setTimer() {
	if r.timer.Pending() {
		return
	}
	if r.queue.worker.loop.Now().Sub(r.last) > maxRetry {
		r.pause = 0
	}
	r.pause = min(max(2*r.pause, minRetry), maxRetry)
	r.timer.Reset(r.pause)
}

func (r *retries) run() {
	r.queue.lock()
	defer r.queue.unlock()
	r.last = r.queue.worker.loop.Now()
	for _, s := range r.sockets {
		s.marks.needsMemory = false
		s.scheduleUpkeep()
		s.writer.unblock()
		s.life.tellSetup()
		if s.inbox.buffers.Len() > 0 {
			s.inbox.notify()
		}
	}
	clear(r.sockets)
	r.sockets = r.sockets[:0]
}
