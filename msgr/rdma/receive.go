package rdma

import (
	"errors"
	"fmt"
	"syscall"

	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

// A receiver keeps a receive posted for each credit that a socket grants, and
// passes what arrives to the dialect.
type receiver struct {
	socket  *socket
	needs   needs
	queue   *receiveQueue // its own, or the one that its completion queue shares
	claimed int           // receives posted for this socket, and not completed

	primed  bool // the first receives are posted
	gotFIN  bool
	discard bool // further sends are dropped
}

// chooseQueue picks the receive queue, and returns its SRQ if it is shared.
func (r *receiver) chooseQueue() verbs.SRQ {
	q := r.socket.queue
	if r.needs.mayShareReceives && q.shared != nil && !q.device.noDrainEvent.Load() {
		r.queue = q.shared
		return q.srq
	}
	r.queue = &receiveQueue{queue: q, kind: ownReceive, chunkSize: r.needs.receiveSize}
	return nil
}

func (r *receiver) shared() bool { return r.queue.kind == sharedReceive }

func (r *receiver) attach(qp verbs.QP) {
	if !r.shared() {
		r.queue.receiver = qp
	}
}

// postFirst backs the credits that the peer starts with, if that has not been done.
// After errWait, set-up will be told to try again.
func (r *receiver) postFirst() error {
	if r.primed {
		return nil
	}
	err := r.claimFirst()
	if errors.Is(err, errWait) {
		r.socket.retryLater()
	}
	if err := r.post(); err != nil {
		return err
	}
	r.primed = err == nil
	return err
}

func (r *receiver) claimFirst() error {
	q := r.socket.queue
	if err := q.bounce.register(q); err != nil {
		return err
	}
	// Refills may draw on the pool's reserve. A new socket must not use it up.
	trial, err := q.worker.cache.GetUncleared(r.queue.chunkSize)
	if err != nil {
		return fmt.Errorf("get a receive buffer: %w", err)
	}
	trial.Release()
	n, err := r.queue.claim(r.socket.flow.granted() - r.claimed)
	r.claimed += n
	return err
}

// completed takes the completion of the receive with the given index.
func (r *receiver) completed(c *verbs.Completion, index uint32) {
	chunk := r.queue.take(index)
	r.claimed--
	if c.Overflow != 0 {
		chunk = r.socket.queue.overflows.exchange(c.Overflow, chunk, r.queue)
	}
	switch {
	case c.Status != verbs.Success || r.discard:
		chunk.Release()
	case c.Op != verbs.OpReceive || int(c.Length) > chunk.Len():
		chunk.Release()
		r.refuse(fmt.Errorf("it used a receive for something other than a send: %w", syscall.EPROTO))
	default:
		r.socket.dialect.received(chunk, int(c.Length))
	}
}

// refuse ends a socket whose peer has broken the rules.
func (r *receiver) refuse(why error) {
	r.discard = true
	r.socket.failf("the peer broke the protocol: %w", why)
}

// vacate frees the credit of a chunk that has been drained.
func (r *receiver) vacate() {
	s := r.socket
	if s.life.phase == gone {
		return
	}
	shrunk := s.flow.drained()
	if shrunk {
		s.queue.lendCredits(-1)
	}
	s.scheduleUpkeep()
}

// refill stages a receive for each that is vacant, those that an earlier refill
// could not get included.
func (r *receiver) refill() {
	s := r.socket
	f := &s.flow
	if f.low && f.data.vacant > 0 {
		s.queue.grow(s)
	}
	want := f.control.vacant + f.data.vacant
	if want == 0 {
		return
	}
	n, err := r.queue.claim(want)
	if err != nil {
		s.retryLater()
	}
	r.claimed += n
	control := min(n, f.control.vacant)
	f.control.posted(control)
	f.data.posted(n - control)
}

// post posts the receives that are staged.
func (r *receiver) post() error {
	err := r.queue.post()
	if err != nil && r.shared() {
		r.socket.queue.fail(err)
	}
	return err
}

// close gives up the receives of a queue pair that has been destroyed, and returns
// how many places of the completion queue must stay taken.
//
// A queue pair takes a receive from an SRQ when a message starts to arrive. If the
// device has not said that it is drained, one may have gone with it or may still be
// posted. That one can never back a credit, and keeps its place.
func (r *receiver) close(drained bool) (lost int) {
	if !r.shared() {
		r.queue.close()
		return 0
	}
	if !drained && r.claimed > 0 {
		lost = 1
	}
	r.queue.unclaimed += r.claimed - lost
	return lost
}
