package rdma

import (
	"fmt"
	"syscall"
	"time"

	"github.com/asyncmsgr/asyncmsgr/eventloop"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

// A requestKind is part of a request's id, since a completion with an error has
// no opcode.
type requestKind uint32

const (
	sendRequest requestKind = iota
	readRequest
	ownReceive
	sharedReceive
)

func requestID(kind requestKind, index uint32) verbs.RequestID {
	return verbs.RequestID(kind)<<32 | verbs.RequestID(index)
}

// Poll implements [eventloop.Poller].
func (q *queue) Poll() bool {
	q.lock()
	if len(q.unsettled) > 0 {
		q.settle()
	}
	n := q.takeCompletions()
	q.unlock()
	return n > 0
}

// Arm implements [eventloop.Poller].
func (q *queue) Arm() bool {
	q.lock()
	defer q.unlock()
	q.settle()
	if q.err == nil {
		if err := q.cq.Arm(); err != nil {
			q.fail(fmt.Errorf("arm the completion queue: %w", err))
		}
	}
	return q.takeCompletions() == 0
}

// Disarm implements [eventloop.Poller].
func (q *queue) Disarm() {
	q.lock()
	q.cq.Disarm()
	q.unlock()
}

// takeCompletions hands a batch of completions to their sockets, and then
// notifies each socket once. It returns the size of the batch.
func (q *queue) takeCompletions() int {
	n, err := q.cq.Poll(q.completions[:])
	if err != nil && q.err == nil {
		q.fail(fmt.Errorf("the completion queue has failed: %w", err))
	}
	if n == 0 {
		return 0
	}
	for i := range n {
		q.complete(&q.completions[i])
	}
	for len(q.touched) > 0 {
		s := pop(&q.touched)
		if s.gotInput {
			s.notify()
		}
		if s.gotRoom {
			s.unblock()
		}
		s.touched, s.gotInput, s.gotRoom = false, false, false
	}
	return n
}

// drain empties the completion queue. It ends because it grants no credits.
func (q *queue) drain() {
	for more := true; more; {
		more = q.takeCompletions() > 0
	}
}

func (q *queue) complete(c *verbs.Completion) {
	kind, index := requestKind(c.ID>>32), uint32(c.ID)
	s := q.recent
	if s == nil || s.number != c.QP {
		s = q.sockets[c.QP]
		q.recent = s
	}
	if s == nil {
		if kind == sharedReceive {
			q.shared.take(index).Release()
			q.shared.unclaimed--
		}
		return
	}
	if !s.touched {
		s.touched = true
		q.touched = append(q.touched, s)
	}
	ok := c.Status == verbs.Success
	if !ok {
		s.requestFailed(c.Status)
	}
	switch kind {
	case ownReceive, sharedReceive:
		chunk := s.receives.take(index)
		s.claimedReceives--
		switch {
		case !ok || s.deaf:
			chunk.Release()
		case c.Op != verbs.OpReceive || int(c.Length) > chunk.Len():
			chunk.Release()
			s.refuse(fmt.Errorf("it used a receive for something other than a send: %w", syscall.EPROTO))
		default:
			s.received(chunk, int(c.Length))
		}
	case sendRequest:
		if ok {
			s.retire(index)
			s.gotRoom = true
			s.unsettle()
		}
	case readRequest:
		if ok && s.reading() {
			s.readDone()
		}
	}
}

// unsettle has the socket settled before the next poll. That is after the turn's
// replies have gone out, and for all sockets at once.
func (s *socket) unsettle() {
	if q := s.queue; !s.unsettled && s.phase == working {
		s.unsettled = true
		q.unsettled = append(q.unsettled, s)
		if s.seat.moved {
			q.wake.Post()
		}
	}
}

// settle refills the receive queues, and then tells the peers.
func (q *queue) settle() {
	for i := 0; i < len(q.unsettled); i++ { // Rebalancing adds to it.
		if s := q.unsettled[i]; s.phase == working {
			if s.closed && !s.reading() {
				s.dropInput()
			}
			s.refill()
		}
	}
	for _, s := range q.unsettled {
		if s.phase != gone {
			s.settle()
		}
		s.unsettled = false
	}
	clear(q.unsettled)
	q.unsettled = q.unsettled[:0]
}

func (s *socket) settle() {
	if err := s.postReceives(); err != nil {
		s.failf("%w", err)
	}
	if s.phase != working {
		return
	}
	if s.started {
		s.speak()
	}
	if s.closed && s.delivered() {
		s.fail(errClosed)
	}
	if s.hungry && !s.queued {
		s.queued = true
		s.queue.starved.add(s)
	}
}

const (
	minRetry = time.Millisecond
	maxRetry = 50 * time.Millisecond
)

// starved is the sockets that lacked a chunk, a registration or a slot. Any
// goroutine in the process may free one of those, so they simply try again.
type starved struct {
	sockets []*socket
	timer   *eventloop.Timer
	pause   time.Duration
	lastFed time.Time
}

// starve has the socket try everything again later.
func (s *socket) starve() {
	s.hungry = true
	s.unsettle()
}

func (st *starved) add(s *socket) {
	st.sockets = append(st.sockets, s)
	if st.timer.Pending() {
		return
	}
	if s.queue.worker.loop.Now().Sub(st.lastFed) > maxRetry {
		st.pause = 0
	}
	st.pause = min(max(2*st.pause, minRetry), maxRetry)
	st.timer.Reset(st.pause)
}

func (q *queue) feed() {
	q.lock()
	defer q.unlock()
	st := &q.starved
	st.lastFed = q.worker.loop.Now()
	for _, s := range st.sockets {
		s.hungry, s.queued = false, false
		s.unsettle()
		s.unblock()
		if s.buffers.Len() > 0 {
			s.notify()
		}
	}
	clear(st.sockets)
	st.sockets = st.sockets[:0]
}
