package rdma

import (
	"errors"
	"fmt"
	"syscall"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

// digDepth bounds the chunks tried for one that is registered.
const digDepth = 64

// A receiveQueue keeps chunks posted, for one socket or for all that share an
// SRQ. Sockets claim posted receives before they grant credits, so the credits
// never exceed the receives.
type receiveQueue struct {
	queue     *queue
	receiver  verbs.Receiver
	kind      requestKind
	chunkSize int

	posted    []chunkpool.Buf // by the index in the request's id
	free      []uint32        // indexes
	staged    []verbs.Receive
	unclaimed int
	kept      []chunkpool.Buf // registered chunks that never left us
}

// claim claims up to n receives, staging those that are not posted already. An
// error says why it got fewer.
func (r *receiveQueue) claim(n int) (got int, err error) {
	for r.unclaimed < n && err == nil {
		err = r.stage()
	}
	got = min(max(r.unclaimed, 0), n)
	r.unclaimed -= got
	return got, err
}

func (r *receiveQueue) stage() error {
	chunk, into, err := r.freshChunk(digDepth)
	if err != nil {
		return fmt.Errorf("get a receive buffer: %w", err)
	}
	index := uint32(len(r.posted))
	if len(r.free) > 0 {
		index = pop(&r.free)
		r.posted[index] = chunk
	} else {
		r.posted = append(r.posted, chunk)
	}
	receive := extend(&r.staged)
	receive.ID, receive.Into = requestID(r.kind, index), into
	r.unclaimed++
	return nil
}

func (r *receiveQueue) freshChunk(tries int) (chunk chunkpool.Buf, into verbs.Segment, err error) {
	q := r.queue
	if len(r.kept) > 0 {
		chunk = pop(&r.kept)
	} else if chunk, err = q.worker.cache.GetUrgent(r.chunkSize); err != nil {
		return chunk, into, err
	}
	if into, err = q.register(chunk); err != nil {
		// Past the budget, a registered chunk may lie under this one in the pool.
		defer chunk.Release()
		if tries > 1 {
			return r.freshChunk(tries - 1)
		}
	}
	return chunk, into, err
}

// post posts what is staged.
func (r *receiveQueue) post() error {
	if len(r.staged) == 0 {
		return nil
	}
	_, err := r.receiver.PostReceives(r.staged)
	r.staged = r.staged[:0]
	if err != nil {
		return fmt.Errorf("post a receive: %w", err)
	}
	return nil
}

// take returns the whole chunk of a receive that has completed.
func (r *receiveQueue) take(index uint32) (chunk chunkpool.Buf) {
	chunk, r.posted[index] = r.posted[index], chunkpool.Buf{}
	r.free = append(r.free, index)
	return chunk
}

// keep takes over a whole chunk, to post it again.
func (r *receiveQueue) keep(chunk chunkpool.Buf) { r.kept = append(r.kept, chunk) }

// bytes takes over a whole chunk, and returns the given part for the reader. When
// a replacement could not be registered, the part is a copy.
func (r *receiveQueue) bytes(chunk chunkpool.Buf, from, to int) chunkpool.Buf {
	q, part := r.queue, chunk.Slice(from, to)
	q.counts.chunksReceived.Add(1)
	q.counts.bytesReceived.Add(uint64(part.Len()))
	if q.device.memory.short() {
		if spare, err := q.worker.cache.GetUrgent(part.Len()); err == nil {
			q.counts.copied(copy(spare.Bytes(), part.Bytes()))
			r.keep(chunk)
			return spare
		}
	}
	return part
}

// close frees the chunks, once the device is done with them.
func (r *receiveQueue) close() {
	for _, chunk := range append(r.posted, r.kept...) {
		chunk.Release()
	}
	r.posted, r.kept, r.free, r.staged = nil, nil, nil, nil
}

// extend appends a zero item, for the caller to fill in place.
func extend[T any](list *[]T) *T {
	var zero T
	*list = append(*list, zero)
	return &(*list)[len(*list)-1]
}

func pop[T any](stack *[]T) (top T) {
	last := len(*stack) - 1
	top, (*stack)[last] = (*stack)[last], top
	*stack = (*stack)[:last]
	return top
}

// postFirstReceives backs the credits that the peer starts with. It comes before
// the queue pair is connected.
func (s *socket) postFirstReceives() error {
	s.queue.lock()
	defer s.queue.unlock()
	// Refills may draw on the pool's reserve. A new socket must not use it up.
	trial, err := s.queue.worker.cache.Get(s.receives.chunkSize)
	if err != nil {
		return fmt.Errorf("get a receive buffer: %w", err)
	}
	trial.Release()
	n, err := s.receives.claim(s.flow.data.granted + s.flow.control.granted)
	s.claimedReceives += n
	return errors.Join(err, s.postReceives())
}

// refill stages a receive for each that is vacant, those that an earlier refill
// could not get included.
func (s *socket) refill() {
	f := &s.flow
	if f.low && f.data.vacant > 0 {
		s.queue.grow(s)
	}
	want := f.control.vacant + f.data.vacant
	if want == 0 {
		return
	}
	n, err := s.receives.claim(want)
	if err != nil {
		s.starve()
	}
	s.claimedReceives += n
	control := min(n, f.control.vacant)
	f.control.posted(control)
	f.data.posted(n - control)
	if s.ceph {
		f.data.grant() // Ceph is not told: it retries until there is a receive.
	}
}

func (s *socket) postReceives() error {
	err := s.receives.post()
	if err != nil && s.receives == s.queue.shared {
		s.queue.fail(err)
	}
	return err
}

// received takes over the chunk of a send that has arrived.
func (s *socket) received(whole chunkpool.Buf, length int) {
	if s.ceph {
		s.receivedBare(whole, length)
		return
	}
	var h header
	if err := s.accept(&h, whole.Bytes()[:length]); err != nil {
		whole.Release()
		s.refuse(err)
		return
	}
	switch h.kind {
	case kindBytes:
		s.arrived(s.receives.bytes(whole, headerSize, length), run{})
		if s.closed {
			s.unsettle()
		}
		return
	case kindSpent:
		whole.Release()
		s.vacate()
		return
	case kindRun:
		s.arrived(chunkpool.Buf{}, h.run)
	case kindFIN:
		s.gotFIN = true
		s.arrived(chunkpool.Buf{}, run{})
	case kindNews:
	}
	s.receives.keep(whole)
	s.unsettle()
}

// accept checks a send's header, and acts on what it tells.
func (s *socket) accept(h *header, send []byte) error {
	if err := h.parse(send); err != nil {
		return err
	}
	switch {
	case s.gotFIN && h.kind != kindNews && h.kind != kindSpent:
		return errors.New("it sent more after its FIN")
	case h.kind == kindRun && s.peer.Reads == 0:
		return errors.New("it offered a run, and READ was not agreed")
	case h.runsDone > s.exposed.Len():
		return errors.New("it has read more runs than we offered")
	}
	if err := s.flow.accept(h); err != nil {
		return err
	}
	s.revoke(h.runsDone)
	s.gotRoom = s.gotRoom || h.data > 0 || h.runsDone > 0
	if h.control > 0 || h.recall || !s.heard {
		s.unsettle()
	}
	if !s.heard {
		s.heard, s.owesGreeting = true, !s.dialler
		s.tellSetup()
	}
	return nil
}

// receivedBare is received for a Ceph peer, whose sends have no header and whose
// FIN, an empty send, closes both ways.
func (s *socket) receivedBare(whole chunkpool.Buf, length int) {
	s.flow.data.granted--
	if length > 0 {
		s.arrived(s.receives.bytes(whole, 0, length), run{})
		s.unsettle()
		return
	}
	whole.Release()
	s.arrived(chunkpool.Buf{}, run{})
	s.gotFIN, s.deaf = true, true
	s.failf("the peer has closed: %w", syscall.EPIPE)
}

// refuse ends a socket whose peer has broken the rules.
func (s *socket) refuse(why error) {
	s.deaf = true
	s.failf("the peer broke the protocol: %w", why)
}
