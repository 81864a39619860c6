package rdma

import (
	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/fifo"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

const (
	// A run is fetched by READs of readSize, up to readDepth of them at a time. The
	// reader hears of each, and can checksum it while it is in the cache.
	readSize  = 256 << 10
	readDepth = 4
)

// A fetcher READs the runs that the peer offers: into the buffer that the reader
// has posted, or failing that into a chunk of our own.
type fetcher struct {
	socket *socket
	depth  int // the READs that may be in progress, as agreed with the peer
	reads  fifo.Queue[read]
	// deregistering is how many of the oldest reads have completed, and wait for
	// their targets to be deregistered.
	deregistering int
	// claimed is how much of the posted buffer has been copied into or is
	// being READ into.
	claimed int
	next    nextTarget
	// borrowed counts the targets that hold a part of the reader's buffer. While
	// unposting is set, the reader is waiting to hear that none does.
	borrowed  int
	unposting bool
}

// A read is a READ in progress.
type read struct {
	target
	at      int // where it lies in the posted buffer, or ownBuffer
	endsRun bool
}

const ownBuffer = -1

func (s *socket) ReadBulk(dst chunkpool.Buf) (filled int, err error) {
	s.queue.lock()
	defer s.queue.unlock()
	s.inbox.beginRead()
	filled = s.fetcher.fill(dst)
	if filled == dst.Len() {
		err = s.inbox.endRead(true)
	} else {
		err = s.inbox.whyNoBytes()
	}
	if err != msgr.ErrWouldBlock { //nolint:errorlint // It is never wrapped.
		s.fetcher.claimed = 0
	}
	return filled, err
}

// fill starts to fill as much of the posted buffer as it can, and returns the
// length of the prefix that is full.
func (f *fetcher) fill(dst chunkpool.Buf) int {
	for more := true; more && f.claimed < dst.Len() && f.socket.inbox.buffers.Len() > 0; {
		more = f.claim(dst.Slice(f.claimed, dst.Len()))
	}
	f.post()
	return f.filled()
}

// filled returns the length of the posted buffer's prefix that is full.
func (f *fetcher) filled() int {
	if f.reading() && !f.readingOwn() {
		return f.reads.At(0).at
	}
	return f.claimed
}

// claim starts to fill rest from the head, and reports whether it could.
func (f *fetcher) claim(rest chunkpool.Buf) bool {
	in := &f.socket.inbox
	if in.haveBytes() {
		f.claimed += in.copyOut(rest.Bytes())
		return true
	}
	f.dropLostRun()
	if !f.mayRead() {
		return false
	}
	n := f.start(rest, f.claimed)
	f.claimed += n
	if in.head().empty() {
		in.drained()
	}
	return n > 0
}

// fetchHead READs the start of the run at the head into a chunk of our own, which
// then becomes the head's bytes.
func (f *fetcher) fetchHead() {
	s := f.socket
	f.dropLostRun()
	if !f.mayRead() {
		return
	}
	var into chunkpool.Buf
	var err error
	if f.next.ready() && f.next.own {
		into = f.next.into.Share()
	} else {
		into, err = s.queue.worker.cache.GetUrgent(min(s.inbox.head().run.length, readSize))
	}
	if err != nil {
		s.retryLater()
		return
	}
	f.start(into, ownBuffer)
	into.Release()
	f.post()
}

// reading reports whether a READ is going to bring bytes.
func (f *fetcher) reading() bool    { return f.reads.Len() > 0 && f.socket.inbox.err == nil }
func (f *fetcher) readingOwn() bool { return f.reading() && f.reads.At(0).at == ownBuffer }

// dropLostRun ends the stream at the run at the head, if the socket has failed.
func (f *fetcher) dropLostRun() {
	if in := &f.socket.inbox; in.err != nil {
		in.discard()
	}
}

// mayRead reports whether the run at the head can be READ now.
func (f *fetcher) mayRead() bool {
	return f.socket.life.phase == working && f.reads.Len() < f.depth && !f.readingOwn() && !f.next.registering
}

// start stages a READ from the run at the head into a prefix of into, and returns
// its length. That is zero if it must wait for memory, and the reader will be
// notified.
func (f *fetcher) start(into chunkpool.Buf, at int) int {
	run, batch := &f.socket.inbox.head().run, &f.socket.queue.batch
	t, ok := f.findTarget(into.Slice(0, min(into.Len(), run.length, readSize)), at == ownBuffer)
	if !ok {
		return 0
	}
	n := t.into.Len()
	batch.reads = append(batch.reads, verbs.Read{ID: requestID(readRequest, 0), Into: t.segment, From: run.Remote})
	run.Addr += uint64(n)
	run.length -= n
	*f.reads.Add() = read{target: t, at: at, endsRun: run.length == 0}
	return n
}

func (f *fetcher) post() {
	s := f.socket
	batch := &s.queue.batch
	if len(batch.reads) == 0 {
		return
	}
	if _, err := s.qp.PostReads(batch.reads); err != nil {
		s.failf("post a READ: %w", err)
	}
	batch.reads = batch.reads[:0]
	s.scheduleUpkeep() // On shared memory the next poll does the work.
}

// completed takes the completion of a READ. The reader gets the bytes only once a
// registration made for them has ended, since on iWARP it lets the peer write.
func (f *fetcher) completed() {
	s := f.socket
	r := f.reads.At(f.deregistering)
	if !s.queue.device.limits.SlowControl || r.lease.pinned == 0 && f.deregistering == 0 {
		f.deliverOldest()
		s.marks.gotInput = true
		return
	}
	ending := r.lease
	r.lease = lease{}
	f.deregistering++
	s.control(func() { s.queue.device.memory.endLease(ending) }, func() {
		f.deregistering--
		if f.reading() {
			f.deliverOldest()
			s.inbox.notify()
		}
	})
}

func (f *fetcher) deliverOldest() {
	s, r := f.socket, f.reads.At(0)
	s.counts.bulkReads.Add(1)
	s.counts.bulkBytes.Add(uint64(r.into.Len()))
	s.queue.device.memory.endLease(r.lease)
	if r.slot.length > 0 {
		s.counts.copied(copy(r.into.Bytes(), r.segment.Bytes))
	}
	if r.at == ownBuffer {
		s.inbox.head().bytes = r.into.Share()
	}
	if r.endsRun {
		s.flow.runsDone++
	}
	f.release(r.target)
	f.reads.Drop()
	s.scheduleUpkeep()
}

// abandon ends the stream at the first byte that a READ has yet to bring.
func (f *fetcher) abandon() {
	if f.reading() {
		f.claimed = max(f.reads.At(0).at, 0)
		f.socket.inbox.discard()
	}
}

// close returns the two halves of freeing the READs of a queue pair that has
// failed: a control call, and what follows once the queue pair is destroyed.
func (f *fetcher) close() (deregister, release func()) {
	targets := []target{f.next.target}
	for ; f.reads.Len() > 0; f.reads.Drop() {
		targets = append(targets, f.reads.At(0).target)
	}
	f.next = nextTarget{}
	deregister = func() {
		for _, t := range targets {
			f.socket.queue.device.memory.endLease(t.lease)
		}
	}
	return deregister, func() {
		for _, t := range targets {
			f.release(t)
		}
	}
}
