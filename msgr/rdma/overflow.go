package rdma

import (
	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

// overflows take the sends that are longer than their receives, during one poll of shared
// memory. So an idle socket holds only small buffers, and a busy one still gets long sends.
type overflows struct {
	queue *queue
	given []overflow
}

// An overflow is a chunk or, if the pool has run out, memory of the Go heap: a send that has
// a credit must be taken, or it would hold up the news behind it, which may free memory.
type overflow struct {
	chunk chunkpool.Buf
	heap  []byte
}

func (o *overflows) get(n int) ([]byte, verbs.Overflow) {
	if n > o.queue.device.chunkSize {
		return nil, 0
	}
	chunk, err := o.queue.worker.cache.GetUrgent(n)
	space, given := chunk.Bytes(), overflow{chunk: chunk}
	if err != nil {
		space = make([]byte, n)
		given.heap = space
	}
	o.given = append(o.given, given)
	return space, verbs.Overflow(len(o.given))
}

// exchange returns an overflow, in place of the chunk of its receive. That is posted again.
// But memory of the heap holds on to it, so that an exhausted pool still stops the peer.
func (o *overflows) exchange(name verbs.Overflow, posted chunkpool.Buf, from *receiveQueue) chunkpool.Buf {
	given := o.given[name-1]
	o.given[name-1] = overflow{}
	if given.heap != nil {
		return chunkpool.Lend(given.heap, posted.Release)
	}
	from.keep(posted)
	return given.chunk
}

// reset ends a poll, and frees the overflows of sends that failed.
func (o *overflows) reset() {
	for len(o.given) > 0 {
		pop(&o.given).chunk.Release()
	}
}
