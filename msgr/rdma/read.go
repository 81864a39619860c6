package rdma

import (
	"io"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/fifo"
)

// The read path.
//
//	completion queue --poll--> completed --prefetch--> buffers --serve--> reader
//	       ^                                              |
//	       '-------------------- refill <---- drained ----'
//
//  1. The loop's poller hands each completed chunk to its socket, and notifies
//     each socket that got any, once for the batch.
//  2. A read starts by prefetching: all completed chunks move to the tail of the
//     read buffers. An empty chunk is the peer's FIN.
//  3. It serves bytes from the head. A drained chunk returns to the pool, and a
//     fresh one is posted in its place.
//  4. A read that leaves something behind notifies once, and one that leaves
//     nothing does not notify. So one read for each notify never stalls, and an
//     empty socket costs nothing.
//  5. Bytes come before an error, and an error before "would block".
//  6. Chunks that arrive during set-up wait for its end, and its one notify.

// input is a socket's side of the read path. Credits bound both queues.
type input struct {
	completed fifo.Queue[chunk]
	buffers   fifo.Queue[chunk]
	ended     bool  // FIN follows the buffers
	readErr   error // a failure follows the buffers
}

// A chunk is one send of the peer's: bytes that have arrived, or a run of them
// that waits in the peer's memory for us to READ it.
type chunk struct {
	bytes chunkpool.Buf
	run   run
}

func (c *chunk) empty() bool { return c.bytes.Len() == 0 && c.run.length == 0 }

// arrived takes a chunk from the poller, which notifies after its batch.
func (s *socket) arrived(bytes chunkpool.Buf, run run) {
	c := s.completed.Add()
	c.bytes, c.run = bytes, run
	s.gotInput = true
}

func (s *socket) Read(p []byte) (n int, err error) {
	s.beginRead()
	defer s.queue.unlock()
	for n < len(p) && s.haveBytes() {
		n += s.copyOut(p[n:])
	}
	return n, s.endRead(n > 0 || len(p) == 0)
}

func (s *socket) ReadInto(dst *chunkpool.List) error {
	s.beginRead()
	defer s.queue.unlock()
	before := dst.Len()
	for s.haveBytes() {
		dst.Append(s.lend())
	}
	return s.endRead(dst.Len() > before)
}

func (s *socket) beginRead() {
	s.queue.lock()
	s.counts.reads.Add(1)
	s.prefetch()
}

func (s *socket) prefetch() {
	for ; s.completed.Len() > 0; s.completed.Drop() {
		if c := s.completed.At(0); c.empty() {
			s.ended = true
			s.counts.fins.Add(1)
		} else {
			*s.buffers.Add() = *c
		}
	}
}

// haveBytes reports whether the next bytes of the stream are here. It is false
// at a run, so that a reader stops there and may post a buffer for it.
func (s *socket) haveBytes() bool {
	return s.buffers.Len() > 0 && s.buffers.At(0).bytes.Len() > 0
}

// copyOut serves bytes of the head by copying them.
func (s *socket) copyOut(p []byte) int {
	head := s.buffers.At(0)
	n := copy(p, head.bytes.Bytes())
	if n < head.bytes.Len() {
		head.bytes = head.bytes.Slice(n, head.bytes.Len())
	} else {
		s.lend().Release()
	}
	return n
}

// lend serves the bytes of the head by handing over our reference to them.
func (s *socket) lend() (bytes chunkpool.Buf) {
	head := s.buffers.At(0)
	bytes, head.bytes = head.bytes, chunkpool.Buf{}
	if head.empty() {
		s.drained()
	}
	return bytes
}

// drained drops the head, and has its receive refilled before the next poll.
func (s *socket) drained() {
	s.buffers.Drop()
	s.vacate()
}

// endRead returns the result of a read that did, or did not, serve its caller.
func (s *socket) endRead(served bool) error {
	if served {
		if s.buffers.Len() > 0 || s.ended || s.readErr != nil {
			s.notify()
		}
		return nil
	}
	if s.buffers.Len() > 0 {
		s.fetch() // The head is a run, and no buffer has been posted for it.
	}
	return s.whyNoBytes()
}

func (s *socket) whyNoBytes() error {
	switch {
	case s.buffers.Len() > 0 || s.reading():
		return msgr.ErrWouldBlock
	case s.ended:
		return io.EOF
	case s.readErr != nil:
		return s.readErr
	}
	return msgr.ErrWouldBlock
}

// notify has the loop call the handler's Readable, which on the loop's own
// goroutine takes no system call.
func (s *socket) notify() {
	if s.established {
		s.counts.notifies.Add(1)
		s.seat.tell(readable)
	}
}

// dropInput discards all that has not been read, FIN included.
func (s *socket) dropInput() {
	for s.prefetch(); s.buffers.Len() > 0; s.drained() {
		head := s.buffers.At(0)
		head.bytes.Release()
		if head.run.length > 0 {
			s.flow.runsDone++
		}
	}
	s.ended = false
}
