package portable

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/internal/errno"
	"github.com/asyncmsgr/asyncmsgr/msgr"
)

const (
	// capacity bounds the input, the output, and the write that is under way.
	capacity = 256 << 10
	// readSize is the most that one read from the system takes.
	readSize = 64 << 10

	// flushTime is how long a closed socket may take to hand its output to the
	// system. After that it is reset.
	flushTime = 30 * time.Second
	// lingerTime is how long it then waits for the peer to close too.
	lingerTime = time.Second
)

var errWriteClosed = fmt.Errorf("tcp: write after CloseWrite: %w", syscall.EPIPE)

// A stream is what a socket shares with the goroutines that block on its conn. No
// method that the socket calls waits for them.
type stream struct {
	conn *net.TCPConn

	mu sync.Mutex
	// canReceive and canSend wake the two goroutines, and wake the socket's handler.
	canReceive, canSend sync.Cond
	wake                func()

	input   []byte // received and not yet taken; bytes are never overwritten
	readErr error  // comes after the input

	output   []byte // written and not yet being sent
	writeErr error  // no more is taken; if it is errWriteClosed, the output is still sent
	blocked  bool   // the socket waits for room in the output

	closed  bool // the socket has gone, so input is dropped
	flushed bool // the system has all the output, and its end
	aborted bool // the conn is to be reset
}

func newStream(conn *net.TCPConn, wake func()) *stream {
	s := &stream{conn: conn, wake: wake}
	s.canReceive.L, s.canSend.L = &s.mu, &s.mu
	return s
}

// setWake says what to call, from any goroutine, when a read or a write may get further.
func (s *stream) setWake(wake func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.wake = wake
}

// take removes from one to n bytes of input, or returns an error. It reports whether
// anything is left to read, be it only an error.
func (s *stream) take(n int) (data []byte, more bool, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.input) == 0 {
		return nil, false, cmp.Or(s.readErr, msgr.ErrWouldBlock)
	}
	n = min(n, len(s.input))
	data, s.input = s.input[:n:n], s.input[n:]
	if len(s.input) == 0 {
		s.input = nil // An idle socket must not pin its last batch.
	}
	s.canReceive.Signal()
	return data, s.input != nil || s.readErr != nil, nil
}

// put copies as much of src as the output has room for, and returns how much that is.
func (s *stream) put(src *chunkpool.List) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.writeErr != nil {
		return 0, s.writeErr
	}
	held := len(s.output)
	n := min(src.Len(), capacity-held)
	s.output = slices.Grow(s.output, n)[:held+n]
	src.Peek(s.output[held:])
	s.canSend.Signal()
	if n < src.Len() {
		s.blocked = true
		return n, msgr.ErrWouldBlock
	}
	return n, nil
}

func (s *stream) closeWrite() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.writeErr = cmp.Or(s.writeErr, errWriteClosed)
	s.canSend.Signal()
	if errors.Is(s.writeErr, errWriteClosed) {
		return nil
	}
	return s.writeErr
}

// close ends the stream once its output is delivered. A system answers input on a
// closed socket with a reset that destroys undelivered output, so until the peer
// closes too, input is read and dropped.
func (s *stream) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closeLocked()
	s.limitWaitsLocked()
}

// abort ends the stream at once, with a reset.
func (s *stream) abort() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.abortLocked()
}

// expire ends a closed stream at once, but leaves what the system has to be delivered.
func (s *stream) expire() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.flushed {
		s.closeLocked()
		_ = s.conn.SetDeadline(longAgo)
	} else {
		s.abortLocked()
	}
}

func (s *stream) abortLocked() {
	s.aborted = true
	s.failWritesLocked(errClosed)
	s.closeLocked()
	s.limitWaitsLocked()
}

func (s *stream) closeLocked() {
	s.closed, s.input = true, nil
	s.writeErr = cmp.Or(s.writeErr, errWriteClosed)
	s.canReceive.Signal()
	s.canSend.Signal()
}

// longAgo is a deadline that interrupts a read or a write.
var longAgo = time.Unix(1, 0)

// limitWaitsLocked bounds how long the goroutines may outlive the socket. Setting a
// deadline fails only when they have ended.
func (s *stream) limitWaitsLocked() {
	switch {
	case s.aborted:
		_ = s.conn.SetDeadline(longAgo)
	case s.closed && s.flushed:
		_ = s.conn.SetDeadline(time.Now().Add(lingerTime))
	case s.closed:
		_ = s.conn.SetDeadline(time.Now().Add(flushTime))
	}
}

// run moves bytes until both directions have ended, and then closes the conn.
func (s *stream) run(expired context.Context) {
	defer context.AfterFunc(expired, s.expire)()
	var sending sync.WaitGroup
	sending.Go(s.send)
	s.receive()
	sending.Wait()

	s.mu.Lock()
	orderly := s.flushed && !s.aborted
	s.mu.Unlock()
	if orderly {
		_ = s.conn.Close()
	} else {
		reset(s.conn) // A stream that was cut short must not seem to have ended.
	}
}

func reset(conn *net.TCPConn) {
	_ = conn.SetLinger(0)
	_ = conn.Close()
}

func (s *stream) receive() {
	buffer := make([]byte, readSize)
	for {
		s.awaitRoom()
		n, err := s.conn.Read(buffer)
		s.received(buffer[:n], err)
		if err != nil {
			return
		}
	}
}

func (s *stream) awaitRoom() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(s.input)+readSize > capacity {
		s.canReceive.Wait()
	}
}

func (s *stream) received(data []byte, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return
	}
	s.input = append(s.input, data...)
	switch {
	case err == nil:
	case !errors.Is(err, io.EOF):
		s.readErr = s.describe("read from", err)
		s.failWritesLocked(s.readErr)
	case s.writeErr != nil && !errors.Is(s.writeErr, syscall.EPIPE):
		s.readErr = s.writeErr // The system reports a fault once, and a write got it.
	default:
		s.readErr = io.EOF
	}
	s.wake()
}

func (s *stream) send() {
	err := s.sendAll()
	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil {
		s.failWritesLocked(err)
		s.wake()
		return
	}
	s.flushed = true
	s.limitWaitsLocked()
}

// sendAll sends the output as it comes, and then the end of the stream.
func (s *stream) sendAll() error {
	for {
		batch, err := s.awaitOutput()
		switch {
		case errors.Is(err, errWriteClosed):
			return s.conn.CloseWrite()
		case err != nil:
			return err
		}
		if _, err := s.conn.Write(batch); err != nil {
			return s.describe("write to", err)
		}
	}
}

// awaitOutput takes all the output, or says why there will be no more.
func (s *stream) awaitOutput() (batch []byte, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(s.output) == 0 && s.writeErr == nil {
		s.canSend.Wait()
	}
	if len(s.output) == 0 {
		return nil, s.writeErr
	}
	batch, s.output = s.output, nil
	if s.blocked {
		s.blocked = false
		s.wake()
	}
	return batch, nil
}

func (s *stream) failWritesLocked(cause error) {
	s.output, s.writeErr = nil, cause
	s.canSend.Signal()
}

// describe words an error of package net as the stack on Linux does.
func (s *stream) describe(operation string, err error) error {
	if call, ok := errors.AsType[*os.SyscallError](err); ok {
		err = call.Err
	}
	return fmt.Errorf("tcp: %s %v: %w", operation, s.conn.RemoteAddr(), errno.Posix(err))
}
