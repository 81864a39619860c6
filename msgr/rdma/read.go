package rdma

import (
	"io"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/fifo"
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

// An inbox is what has arrived on a socket and not been read. Credits bound both
// of its queues.
type inbox struct {
	socket    *socket
	completed fifo.Queue[chunk]
	buffers   fifo.Queue[chunk]
	ended     bool  // FIN follows the buffers
	err       error // a failure follows the buffers
}

// A chunk is one send of the peer's: bytes that have arrived, or a run of them
// that waits in the peer's memory for us to READ it.
type chunk struct {
	bytes chunkpool.Buf
	run   run
}

func (c *chunk) empty() bool { return c.bytes.Len() == 0 && c.run.length == 0 }

// arrived takes a chunk from the poller, which notifies after its batch.
func (in *inbox) arrived(bytes chunkpool.Buf, run run) {
	c := in.completed.Add()
	c.bytes, c.run = bytes, run
	in.socket.marks.gotInput = true
}

func (s *socket) Read(p []byte) (n int, err error) {
	s.queue.lock()
	defer s.queue.unlock()
	s.inbox.beginRead()
	for n < len(p) && s.inbox.haveBytes() {
		n += s.inbox.copyOut(p[n:])
	}
	return n, s.inbox.endRead(n > 0 || len(p) == 0)
}

func (s *socket) ReadInto(dst *chunkpool.List) error {
	s.queue.lock()
	defer s.queue.unlock()
	s.inbox.beginRead()
	before := dst.Len()
	for s.inbox.haveBytes() {
		dst.Append(s.inbox.lend())
	}
	return s.inbox.endRead(dst.Len() > before)
}

func (in *inbox) beginRead() {
	in.socket.counts.reads.Add(1)
	in.prefetch()
}

func (in *inbox) prefetch() {
	for ; in.completed.Len() > 0; in.completed.Drop() {
		if c := in.completed.At(0); c.empty() {
			in.ended = true
			in.socket.counts.fins.Add(1)
		} else {
			*in.buffers.Add() = *c
		}
	}
}

func (in *inbox) head() *chunk { return in.buffers.At(0) }

// haveBytes reports whether the next bytes of the stream are here. It is false
// at a run, so that a reader stops there and may post a buffer for it.
func (in *inbox) haveBytes() bool { return in.buffers.Len() > 0 && in.head().bytes.Len() > 0 }

// copyOut serves bytes of the head by copying them.
func (in *inbox) copyOut(p []byte) int {
	head := in.head()
	n := copy(p, head.bytes.Bytes())
	if n < head.bytes.Len() {
		head.bytes = head.bytes.Slice(n, head.bytes.Len())
	} else {
		in.lend().Release()
	}
	return n
}

// lend serves the bytes of the head by handing over our reference to them.
func (in *inbox) lend() (bytes chunkpool.Buf) {
	head := in.head()
	bytes, head.bytes = head.bytes, chunkpool.Buf{}
	if head.empty() {
		in.drained()
	}
	return bytes
}

// drained drops the head, and has its receive refilled before the next poll.
func (in *inbox) drained() {
	in.buffers.Drop()
	in.socket.receiver.vacate()
}

// endRead returns the result of a read that did, or did not, serve its caller.
func (in *inbox) endRead(served bool) error {
	if served {
		in.notifyIfMore()
		return nil
	}
	if in.buffers.Len() > 0 {
		in.socket.fetcher.fetchHead() // It is a run, and no buffer has been posted for it.
	}
	return in.whyNoBytes()
}

func (in *inbox) whyNoBytes() error {
	switch {
	case in.buffers.Len() > 0 || in.socket.fetcher.reading():
		return msgr.ErrWouldBlock
	case in.ended:
		return io.EOF
	case in.err != nil:
		return in.err
	}
	return msgr.ErrWouldBlock
}

func (in *inbox) notifyIfMore() {
	if in.buffers.Len() > 0 || in.ended || in.err != nil {
		in.notify()
	}
}

// notify has the loop call the handler's Readable, which on the loop's own
// goroutine takes no system call.
func (in *inbox) notify() {
	if s := in.socket; s.life.established {
		s.counts.notifies.Add(1)
		s.home.tell(readable)
	}
}

// discard drops all that has not been read, FIN included.
func (in *inbox) discard() {
	for in.prefetch(); in.buffers.Len() > 0; in.drained() {
		in.head().bytes.Release()
		if in.head().run.length > 0 {
			in.socket.flow.runsDone++
		}
	}
	in.ended = false
}
