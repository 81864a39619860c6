package rdma

import (
	"fmt"

	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

// A requestKind is part of a request's id, since a completion with an error has
// no opcode.
type requestKind uint32

const (
	sendRequest requestKind = iota
	readRequest
	bindRequest
	invalidateRequest
	ownReceive
	sharedReceive
)

func requestID(kind requestKind, index uint32) verbs.RequestID {
	return verbs.RequestID(kind)<<32 | verbs.RequestID(index)
}

// marks are what a queue has noted of one of its sockets.
type marks struct {
	// These say that it is in the queue's list of the like name, or among its retries.
	inBatch, needsUpkeep, needsMemory bool
	// These say what the batch of completions in hand has brought it.
	gotInput, gotRoom bool
}

// Poll implements [eventloop.Poller].
func (q *queue) Poll() bool {
	q.lock()
	if len(q.needUpkeep) > 0 {
		q.upkeep()
	}
	n := q.takeCompletions()
	q.unlock()
	return n > 0
}

// Arm implements [eventloop.Poller].
func (q *queue) Arm() bool {
	q.lock()
	defer q.unlock()
	q.upkeep()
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
	if n == 0 && len(q.overflows.given) == 0 {
		return 0
	}
	for i := range n {
		q.complete(&q.completions[i])
	}
	q.overflows.reset()
	for len(q.inBatch) > 0 {
		s := pop(&q.inBatch)
		if s.marks.gotInput {
			s.inbox.notify()
		}
		if s.marks.gotRoom {
			s.writer.unblock()
		}
		s.marks.inBatch, s.marks.gotInput, s.marks.gotRoom = false, false, false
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
	if !s.marks.inBatch {
		s.marks.inBatch = true
		q.inBatch = append(q.inBatch, s)
	}
	if c.Status != verbs.Success {
		s.life.requestFailed(c.Status)
	}
	switch {
	case kind == ownReceive || kind == sharedReceive:
		s.receiver.completed(c, index)
	case c.Status != verbs.Success || s.life.phase >= draining:
		// What it used is freed with the queue pair.
	case kind == sendRequest:
		s.sends.retire(index)
		s.marks.gotRoom = true
		s.scheduleUpkeep()
	case kind == readRequest:
		s.fetcher.completed()
	case kind == invalidateRequest:
		s.exposer.windows.invalidated()
		s.marks.gotRoom = true
		s.scheduleUpkeep()
	}
}

// scheduleUpkeep has the socket refill its receives, and send its credits, before
// the next poll. That is after the turn's replies have gone out, and for all sockets
// at once.
func (s *socket) scheduleUpkeep() {
	if q := s.queue; !s.marks.needsUpkeep && s.life.phase == working {
		s.marks.needsUpkeep = true
		q.needUpkeep = append(q.needUpkeep, s)
		if s.home.moved {
			q.wake.Post()
		}
	}
}

// upkeep refills the receive queues, and then tells the peers.
func (q *queue) upkeep() {
	for i := 0; i < len(q.needUpkeep); i++ { // Rebalancing adds to it.
		if s := q.needUpkeep[i]; s.life.phase == working {
			if s.life.closed && !s.fetcher.reading() {
				s.inbox.discard()
			}
			s.receiver.refill()
		}
	}
	for _, s := range q.needUpkeep {
		if s.life.phase < stopping {
			s.finishUpkeep()
		}
		s.marks.needsUpkeep = false
	}
	clear(q.needUpkeep)
	q.needUpkeep = q.needUpkeep[:0]
}

func (s *socket) finishUpkeep() {
	if err := s.receiver.post(); err != nil {
		s.failf("%w", err)
	}
	if s.life.phase != working || !s.life.started {
		return
	}
	s.dialect.sendControl()
	s.sends.post()
	if s.life.closed && s.writer.delivered() {
		s.life.fail(errClosed)
	}
}
