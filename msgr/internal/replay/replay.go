// Package replay gives back bytes that a stack read from a socket before it
// knew whose they were.
package replay

import (
	"bytes"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/eventloop"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/notify"
)

// Unread returns a socket that yields a copy of read, and then the rest of the
// stream. It clears the socket's handler. Call it on the socket's loop.
func Unread(from msgr.ConnectedSocket, read []byte) msgr.ConnectedSocket {
	from.SetHandler(deaf{})
	if len(read) == 0 {
		return from
	}
	s := &socket{ConnectedSocket: from, unread: bytes.Clone(read), notifier: notify.New(from.Loop())}
	if below, ok := from.(msgr.Borrower); ok {
		return borrowingSocket{s, below}
	}
	return s
}

type deaf struct{}

func (deaf) Connected(error) {}
func (deaf) Readable()       {}
func (deaf) Writable()       {}

type socket struct {
	msgr.ConnectedSocket
	notifier *notify.Notifier
	unread   []byte
	given    int // to the start of the posted bulk buffer
}

func (s *socket) SetHandler(handler msgr.SocketHandler) {
	s.ConnectedSocket.SetHandler(handler)
	s.notifier.SetHandler(handler)
}

func (s *socket) Read(p []byte) (int, error) {
	if len(s.unread) == 0 {
		return s.ConnectedSocket.Read(p)
	}
	return s.consume(copy(p, s.unread)), nil
}

func (s *socket) ReadInto(dst *chunkpool.List) error {
	if len(s.unread) == 0 {
		return s.ConnectedSocket.ReadInto(dst)
	}
	dst.Append(chunkpool.Lend(s.unread, nil))
	s.consume(len(s.unread))
	return nil
}

func (s *socket) ReadBulk(dst chunkpool.Buf) (filled int, err error) {
	if len(s.unread) > 0 {
		s.given = s.consume(copy(dst.Bytes(), s.unread))
	}
	if s.given < dst.Len() {
		filled, err = s.ConnectedSocket.ReadBulk(dst.Slice(s.given, dst.Len()))
	}
	if filled += s.given; err != msgr.ErrWouldBlock { //nolint:errorlint // It is never wrapped.
		s.given = 0
	}
	return filled, err
}

// A borrowingSocket is a socket whose socket below is a [msgr.Borrower].
type borrowingSocket struct {
	*socket
	below msgr.Borrower
}

func (s borrowingSocket) WriteCopies() bool { return s.below.WriteCopies() }

func (s borrowingSocket) UnpostBulk() (filled int, ok bool) {
	filled, ok = s.below.UnpostBulk()
	filled += s.given
	if ok {
		s.given = 0
	}
	return filled, ok
}

// consume always notifies, because the socket below says nothing more until it
// has been read again.
func (s *socket) consume(n int) int {
	s.unread = s.unread[n:]
	s.notifier.Readable()
	return n
}

func (s *socket) MoveTo(loop *eventloop.Loop, arrived func()) {
	s.notifier.Stop()
	s.notifier = notify.New(loop)
	s.ConnectedSocket.MoveTo(loop, arrived)
}

func (s *socket) Close() {
	s.release()
	s.ConnectedSocket.Close()
}

func (s *socket) Abort() {
	s.release()
	s.ConnectedSocket.Abort()
}

func (s *socket) release() {
	s.notifier.Stop()
	s.unread = nil
}
