package tcp

import (
	"errors"
	"fmt"
	"io"

	"golang.org/x/sys/unix"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr"
)

const (
	// inputChunk is the size of a loop's shared read buffer, and minRead the
	// least room in it that is worth a system call.
	inputChunk = 256 << 10
	minRead    = 64 << 10

	// lookAhead is how far a read goes past a bulk run: far enough for the
	// next header, and little of the payload behind that.
	lookAhead = 1 << 10

	// maxTransfer bounds the bytes of one call, so that a socket cannot hold
	// up its loop.
	maxTransfer = 1 << 20
)

func (s *socket) Read(p []byte) (int, error) {
	s.lending = false
	if s.ahead.Len() > 0 || len(p) == 0 {
		n := s.ahead.Drain(p)
		s.notifyIfMore()
		return n, nil
	}
	if err := s.readStatus(); err != nil {
		return 0, err
	}
	s.worker.vector.add(p[:min(len(p), maxTransfer)])
	return s.receive()
}

func (s *socket) ReadInto(dst *chunkpool.List) error {
	if s.ahead.Len() > 0 {
		s.ahead.MoveTo(dst, s.ahead.Len())
		s.notifyIfMore()
		return nil
	}
	if err := s.readStatus(); err != nil {
		return err
	}
	s.lending = !s.afterBulk
	return s.receiveInto(dst)
}

// probe reads before epoll has said that there is anything, for a reader that has
// taken all so far, and that wants its bytes lent.
func (s *socket) probe() bool {
	if !s.lending || s.hasInput || s.ahead.Len() > 0 || s.readErr != nil || s.handler == nil {
		return false
	}
	if s.receiveInto(&s.ahead) == msgr.ErrWouldBlock { //nolint:errorlint // It is never wrapped.
		return false
	}
	s.tellReadable = true
	s.seat.deliver()
	return true
}

func (s *socket) receiveInto(dst *chunkpool.List) error {
	w := s.worker
	space, err := w.input.Reserve(minRead)
	if err != nil {
		return s.awaitMemory(err)
	}
	if s.afterBulk {
		space = space[:lookAhead] // One bulk run is as a rule followed by another.
	}
	w.vector.add(space)
	n, err := s.receive()
	w.input.Commit(dst, n)
	return err
}

func (s *socket) ReadBulk(dst chunkpool.Buf) (filled int, err error) {
	if s.seat == nil {
		return 0, errClosed
	}
	buf := dst.Bytes()
	s.lending = false
	s.filled += s.ahead.Drain(buf[s.filled:])
	if s.filled < len(buf) {
		err = s.receiveBulk(buf[s.filled:])
	}
	if filled = s.filled; filled == len(buf) {
		s.filled = 0
		s.notifyIfMore()
	} else if s.readErr != nil {
		s.filled = 0
	}
	return filled, err
}

// receiveBulk reads into rest, and says why if it does not fill it.
func (s *socket) receiveBulk(rest []byte) error {
	if err := s.readStatus(); err != nil {
		return err
	}
	var ahead chunkpool.Buf
	if len(rest) <= maxTransfer {
		ahead, _ = s.worker.cache.GetUncleared(lookAhead) // It only saves a system call.
	}
	s.worker.vector.add(rest[:min(len(rest), maxTransfer)])
	s.worker.vector.add(ahead.Bytes())
	n, err := s.receive()
	s.ahead.Append(ahead.Slice(0, max(n-len(rest), 0)))
	s.filled += min(n, len(rest))
	s.afterBulk = n >= len(rest)
	if n > 0 {
		s.expect(len(rest) - n)
	}
	if err == nil && !s.afterBulk {
		return msgr.ErrWouldBlock
	}
	return err
}

// readStatus returns nil if the kernel is worth asking.
func (s *socket) readStatus() error {
	if s.readErr == nil && !s.hasInput {
		return msgr.ErrWouldBlock
	}
	return s.readErr
}

// receive reads into the worker's vector.
func (s *socket) receive() (int, error) {
	room := s.worker.vector.bytes
	n, errno := s.worker.vector.receive(s.fd)
	switch {
	case n > 0:
		// A short read has drained the socket, and new bytes bring a new edge.
		s.hasInput = n == room || s.peerEnded || s.sawUrgent
		s.afterBulk = false
		s.notifyIfMore()
		return n, nil
	case errno == unix.EAGAIN:
		s.hasInput = false
		return 0, msgr.ErrWouldBlock
	case errno != 0:
		s.fail(fmt.Errorf("tcp: read from %v: %w", s.remote, errno))
	case s.writeErr != nil && !errors.Is(s.writeErr, unix.EPIPE):
		s.readErr = s.writeErr // The kernel reports a fault once, and a write got it.
	default:
		s.readErr = io.EOF
	}
	return 0, s.readErr
}

func (s *socket) notifyIfMore() {
	if s.seat != nil && (s.hasInput || s.ahead.Len() > 0) {
		s.tellReadable = true
		s.seat.notify.Defer()
	}
}

// awaitMemory turns an exhausted pool into backpressure.
func (s *socket) awaitMemory(err error) error {
	if !errors.Is(err, chunkpool.ErrExhausted) {
		s.fail(fmt.Errorf("tcp: read from %v: %w", s.remote, err))
		return s.readErr
	}
	if t := s.seat; !t.starved {
		t.starved = true
		retry := s.worker.loop.NewTask(func() {
			if t.starved = false; t.socket != nil {
				s.notifyIfMore()
			}
		})
		s.worker.network.host.Pool.WhenAvailable(inputChunk, func() { retry.Post() })
	}
	return msgr.ErrWouldBlock
}
