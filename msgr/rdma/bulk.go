package rdma

import (
	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/fifo"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

const (
	// A run is fetched by READs of readSize, readDepth of them at a time. The
	// reader hears of each, and can checksum it while it is in the cache.
	readSize  = 256 << 10
	readDepth = 4
)

// bulk is a socket's side of fetching runs.
type bulk struct {
	reads fifo.Queue[read]
	// claimed is how much of the posted buffer has been copied into or is
	// being READ into.
	claimed int
}

// A read is a READ in progress.
type read struct {
	into    chunkpool.Buf // our own reference
	at      int           // where into lies in the posted buffer, or ownBuffer
	endsRun bool

	// If into is not registered as it must be, one or both of these stand in.
	slot  slot
	lease lease
}

const ownBuffer = -1

func (s *socket) ReadBulk(dst chunkpool.Buf) (filled int, err error) {
	s.beginRead()
	defer s.queue.unlock()
	for s.claimed < dst.Len() && s.buffers.Len() > 0 {
		if !s.claim(dst.Slice(s.claimed, dst.Len())) {
			break
		}
	}
	s.postReads()

	filled = s.claimed
	if s.reading() && !s.fetching() {
		filled = s.reads.At(0).at
	}
	if filled == dst.Len() {
		err = s.endRead(true)
	} else {
		err = s.whyNoBytes()
	}
	if err != msgr.ErrWouldBlock { //nolint:errorlint // It is never wrapped.
		s.claimed = 0
	}
	return filled, err
}

// claim starts to fill rest from the head, and reports whether it could.
func (s *socket) claim(rest chunkpool.Buf) bool {
	if s.haveBytes() {
		s.claimed += s.copyOut(rest.Bytes())
		return true
	}
	if !s.mayRead() {
		return false
	}
	n := s.startRead(rest, s.claimed)
	s.claimed += n
	if s.buffers.At(0).empty() {
		s.drained()
	}
	return n > 0
}

// fetch READs the start of the run at the head into a chunk of our own, which
// then becomes the head's bytes.
func (s *socket) fetch() {
	if !s.mayRead() {
		return
	}
	into, err := s.queue.worker.cache.GetUrgent(min(s.buffers.At(0).run.length, readSize))
	if err != nil {
		s.starve()
		return
	}
	s.startRead(into, ownBuffer)
	into.Release()
	s.postReads()
}

// reading reports whether a READ is going to bring bytes.
func (s *socket) reading() bool  { return s.reads.Len() > 0 && s.readErr == nil }
func (s *socket) fetching() bool { return s.reading() && s.reads.At(0).at == ownBuffer }

// mayRead reports whether the run at the head can be READ now. After a failure
// it never can, and the stream ends there.
func (s *socket) mayRead() bool {
	if s.readErr != nil {
		s.dropInput()
	}
	return s.phase == working && s.reads.Len() < readDepth && !s.fetching()
}

// startRead stages a READ from the run at the head into a prefix of into, and
// returns its length, which is zero if memory is short.
func (s *socket) startRead(into chunkpool.Buf, at int) int {
	run := &s.buffers.At(0).run
	r := read{into: into.Slice(0, min(into.Len(), run.length, readSize)), at: at}
	target, ok := s.target(&r)
	if !ok {
		s.starve()
		return 0
	}
	n := len(target.Bytes)
	s.queue.batch.reads = append(s.queue.batch.reads, verbs.Read{ID: requestID(readRequest, 0), Into: target, From: run.Remote})
	run.Addr += uint64(n)
	run.length -= n
	r.into, r.endsRun = r.into.Slice(0, n).Share(), run.length == 0
	*s.reads.Add() = r
	return n
}

// target finds the cheapest registered memory for a READ: the buffer's region,
// the buffer alone for the length of the READ, or a slot of the window.
func (s *socket) target(r *read) (target verbs.Segment, ok bool) {
	q := s.queue
	// On iWARP a target is open to remote writes, which a region must never be.
	exposed := q.device.limits.ExposedSinks
	if !exposed {
		if target, ok = q.segment(r.into); ok {
			return target, true
		}
	}
	if target, r.lease, ok = q.device.memory.leaseTarget(r.into, transient); ok {
		return target, true
	}
	if r.slot, ok = s.takeSlot(r.into.Len()); !ok {
		return target, false
	}
	if !exposed {
		return q.window.segment(r.slot), true
	}
	if target, r.lease, ok = q.device.memory.leaseTarget(q.window.buf(r.slot), essential); !ok {
		s.returnSlot(r.slot)
	}
	return target, ok
}

func (s *socket) postReads() {
	batch := &s.queue.batch
	if len(batch.reads) == 0 {
		return
	}
	if _, err := s.qp.PostReads(batch.reads); err != nil {
		s.failf("post a READ: %w", err)
	}
	batch.reads = batch.reads[:0]
	s.unsettle() // On shared memory the next poll does the work.
}

// readDone takes the completion of the oldest READ.
func (s *socket) readDone() {
	r := s.reads.At(0)
	s.counts.bulkReads.Add(1)
	s.counts.bulkBytes.Add(uint64(r.into.Len()))
	if r.slot.length > 0 {
		s.counts.copied(copy(r.into.Bytes(), s.queue.window.buf(r.slot).Bytes()))
	}
	if r.at == ownBuffer {
		s.buffers.At(0).bytes = r.into.Share()
	}
	if r.endsRun {
		s.flow.runsDone++
	}
	s.dropRead()
	s.gotInput = true
	s.unsettle()
}

// dropRead frees the oldest READ, which the device has finished with.
func (s *socket) dropRead() {
	r := s.reads.At(0)
	s.queue.device.memory.endLease(r.lease)
	s.returnSlot(r.slot)
	s.queue.release(r.into)
	s.reads.Drop()
}

// abandonReads ends the stream at the first byte that a READ has yet to bring.
func (s *socket) abandonReads() {
	if s.reading() {
		s.claimed = max(s.reads.At(0).at, 0)
		s.dropInput()
	}
}
