package rdma

import (
	"errors"
	"fmt"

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
	kept      []chunkpool.Buf // chunks that never left us, registered or about to be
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
	into, err = q.essentialSegment(chunk)
	if errors.Is(err, errWait) {
		r.keep(chunk)
	} else if err != nil {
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
