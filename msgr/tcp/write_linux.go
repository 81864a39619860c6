package tcp

import (
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr"
)

var errWriteClosed = fmt.Errorf("tcp: write after CloseWrite: %w", unix.EPIPE)

func (s *socket) Write(src *chunkpool.List) error {
	switch {
	case s.writeErr != nil:
		return s.writeErr
	case src.Len() == 0:
		return nil
	case s.blocked || s.dialer != nil:
		s.blocked = true
		return msgr.ErrWouldBlock
	}
	v := &s.worker.vector
	for _, piece := range src.Pieces() {
		if v.full() || v.bytes == maxTransfer {
			break
		}
		v.add(piece.Bytes()[:min(piece.Len(), maxTransfer-v.bytes)])
	}
	offered := v.bytes
	n, errno := v.send(s.fd)
	src.Discard(n)
	switch {
	case src.Len() == 0:
		return nil
	case errno != 0 && errno != unix.EAGAIN:
		s.writeErr = fmt.Errorf("tcp: write to %v: %w", s.remote, errno)
		s.hasInput, s.peerEnded = true, true
		s.notifyIfMore()
		return s.writeErr
	case n < offered:
		s.blocked = true
	default:
		// Our own bound stopped it, so the kernel will give no edge.
		s.tellWritable = true
		s.seat.notify.Defer()
	}
	return msgr.ErrWouldBlock
}

func (s *socket) CloseWrite() error {
	switch {
	case s.writeErr == errWriteClosed: //nolint:errorlint // It is our own value, never wrapped.
		return nil
	case s.writeErr != nil:
		return s.writeErr
	case s.dialer != nil:
		return fmt.Errorf("tcp: CloseWrite: %w", unix.ENOTCONN)
	}
	s.writeErr = errWriteClosed
	if err := unix.Shutdown(s.fd, unix.SHUT_WR); err != nil {
		return fmt.Errorf("tcp: CloseWrite to %v: %w", s.remote, err)
	}
	return nil
}
