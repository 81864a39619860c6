package portable

import (
	"fmt"
	"net"
	"net/netip"
	"syscall"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/eventloop"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/heapread"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/notify"
)

var errClosed = fmt.Errorf("tcp: %w", net.ErrClosed)

// A socket is the loop's side of a stream.
type socket struct {
	heapread.Reader
	network  *network
	info     msgr.SocketInfo
	loop     *eventloop.Loop
	notifier *notify.Notifier

	dialer *dialer // until the handler has heard the outcome
	stream *stream // from when it connects until it is closed
	// withoutStream is what reads and writes get at other times.
	withoutStream error
	closed        bool
}

func (n *network) newSocket(loop *eventloop.Loop) *socket {
	s := &socket{network: n, info: msgr.SocketInfo{Stack: "tcp"}, withoutStream: msgr.ErrWouldBlock}
	s.Take = s.take
	s.join(loop)
	return s
}

func (s *socket) join(loop *eventloop.Loop) {
	s.loop, s.notifier = loop, notify.New(loop)
	loop.AddLoad(1)
}

func (s *socket) leave() {
	s.notifier.Stop()
	s.loop.AddLoad(-1)
}

// start takes over a connected conn.
func (s *socket) start(conn *net.TCPConn) {
	n := s.network
	n.options.Apply(conn)
	s.info.Local, s.info.Remote = addrPort(conn.LocalAddr()), addrPort(conn.RemoteAddr())
	stream := newStream(conn, s.notifier.Wake)
	s.stream = stream
	n.running.Go(func() { stream.run(n.expired) })
}

func addrPort(addr net.Addr) netip.AddrPort {
	tcp, _ := addr.(*net.TCPAddr) // A conn that was reset at birth may have none.
	both := tcp.AddrPort()
	return netip.AddrPortFrom(both.Addr().Unmap(), both.Port())
}

func (s *socket) Loop() *eventloop.Loop { return s.loop }
func (s *socket) Info() msgr.SocketInfo { return s.info }

func (s *socket) SetHandler(handler msgr.SocketHandler) {
	if !s.closed {
		s.notifier.SetHandler(handler)
		s.notifier.Writable() // A wake may have been lost to a move.
	}
}

func (s *socket) take(n int) ([]byte, error) {
	if s.stream == nil {
		return nil, s.withoutStream
	}
	data, more, err := s.stream.take(n)
	if more {
		s.notifier.Readable()
	}
	return data, err
}

func (s *socket) Write(src *chunkpool.List) error {
	if s.stream == nil {
		return s.withoutStream
	}
	n, err := s.stream.put(src)
	src.Discard(n)
	s.loop.Readied()
	return err
}

// WriteCopies, with the Reader's UnpostBulk, makes the socket a [msgr.Borrower].
func (s *socket) WriteCopies() bool { return true }

func (s *socket) CloseWrite() error {
	if s.stream == nil {
		return fmt.Errorf("tcp: CloseWrite: %w", syscall.ENOTCONN)
	}
	return s.stream.closeWrite()
}

func (s *socket) MoveTo(loop *eventloop.Loop, arrived func()) {
	if s.closed {
		s.loop = loop
		loop.Post(arrived)
		return
	}
	s.leave()
	s.join(loop)
	s.stream.setWake(s.notifier.Wake)
	if posted := loop.Post(arrived); !posted {
		s.Abort()
	}
}

func (s *socket) Close() { s.end((*stream).close) }
func (s *socket) Abort() { s.end((*stream).abort) }

func (s *socket) end(endStream func(*stream)) {
	if s.closed {
		return
	}
	if s.dialer != nil {
		s.dialer.cancel()
	}
	if s.stream != nil {
		endStream(s.stream)
	}
	s.leave()
	s.closed, s.stream, s.withoutStream = true, nil, errClosed
}
