package msgr

import (
	"cmp"
	"errors"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
)

// writeRounds bounds one flush, so that a conn with much to send shares its loop.
const writeRounds = 4

// A socket joins a link to the stream that carries it. It lives on one loop at a
// time.
type socket struct {
	worker *worker
	conn   *Conn  // nil until an accepted socket has found its own
	scout  *scout // in place of conn, for a dial that only looks
	link   *proto.Link
	stream ConnectedSocket
	// borrower is the stream, once it has opened, if it can be given the application's memory.
	borrower Borrower

	// in has been read. The link has taken the first used bytes of it.
	in   chunkpool.List
	used int
	// posted is the buffer that the stream is filling, and filled how far.
	posted chunkpool.Buf
	filled int
	// recalled is memory of the application's that is wanted back, once posted is.
	recalled []chunkpool.Buf

	paused   bool // reading waits for resume
	blocked  bool // writing waits for Writable
	writeErr error
	shutDown bool
	closed   bool

	split splitter

	exchange *exchange // while a method or Authorize is at work
	proof    Proof     // of the latest authentication
}

func acceptSocket(w *worker, stream ConnectedSocket) *socket {
	m := w.messenger
	m.running.Add(1)
	return &socket{worker: w, stream: stream, link: proto.NewAcceptedLink(m.protocol, w.workspace, w.now(), m.acceptedEnds(stream.Info()))}
}

func newConnSocket(c *Conn, link *proto.Link) *socket {
	c.messenger.running.Add(1)
	return &socket{worker: c.worker, conn: c, link: link}
}

func dialSocket(c *Conn, link *proto.Link) *socket {
	c.messenger.refileIfMoved(c)
	s := newConnSocket(c, link)
	s.stream = c.dialStream(s)
	return s
}

// Connected starts the handshake.
func (s *socket) Connected(err error) {
	if err == nil {
		err = s.worker.messenger.checkDialAddr(s.stream.Info().Remote) // A name may lead anywhere.
	}
	if err != nil {
		s.fail(err)
		return
	}
	target, ownNonce := s.dialled()
	s.link.Start(s.worker.messenger.dialledEnds(s.stream.Info(), target, ownNonce))
	s.pump()
}

// Readable takes in what has arrived.
func (s *socket) Readable() { s.pump() }

// Writable goes on with a write that would have blocked.
func (s *socket) Writable() {
	if s.blocked {
		s.blocked = false
		s.link.Unblocked(s.worker.now())
		s.settle()
	}
}

// InfoChanged publishes what carries the conn now.
func (s *socket) InfoChanged() {
	if c := s.conn; c != nil && c.driver.session.State() == proto.Open {
		info := s.describe()
		c.mu.Lock()
		defer c.mu.Unlock()
		c.status.info = info
	}
}

// opened suits the link to its stream, and returns the stream's Info.
func (s *socket) opened() SocketInfo {
	info := s.describe()
	if s.split.writeCost < kernelWrite {
		s.conn.driver.session.SetDirect()
	}
	s.borrower, _ = s.stream.(Borrower)
	if s.borrower != nil && s.borrower.WriteCopies() {
		s.link.SetWriteCopies()
	}
	return info
}

// describe returns the stream's Info, and notes what a write costs.
func (s *socket) describe() SocketInfo {
	info := s.stream.Info()
	s.split.writeCost = cmp.Or(info.WriteCost, kernelWrite)
	return info
}

func (s *socket) fail(err error) {
	s.link.Fail(s.worker.now(), err)
	s.settle()
}

// settle does what follows from the link's state: it writes, or closes.
func (s *socket) settle() {
	switch {
	case s.conn != nil:
		s.conn.driver.settle()
	case s.closed:
	default:
		s.flush(s.worker.now())
		if s.link.Err() != nil {
			s.worker.handshakes.failed(s)
			s.close()
		}
	}
}

// flush writes what the link has to say, and reports whether it has more that
// the stream would take.
func (s *socket) flush(now proto.Time) (more bool) {
	if s.blocked || !s.link.Started() {
		s.failIfUnread(now)
		return false
	}
	out := s.link.Out()
	for range writeRounds {
		more = s.link.Fill(now)
		if s.link.Err() != nil || out.Len() == 0 {
			break
		}
		if err := s.stream.Write(out); err != nil {
			// After a real error, reading finds it too, once it has taken what
			// the peer sent first: that may say why it hung up.
			s.blocked, s.writeErr = true, err
			s.failIfUnread(now)
			return false
		}
		if !more {
			break
		}
	}
	if !s.shutDown && s.conn != nil && s.conn.driver.session.WroteAll() && s.link.Err() == nil {
		s.shutDown = true
		_ = s.stream.CloseWrite() // As above.
	}
	return more
}

// failIfUnread acts on a write's error while the socket is throttled, since no read will
// then find that the peer has gone.
func (s *socket) failIfUnread(now proto.Time) {
	if s.paused && s.conn != nil && s.conn.driver.throttled && s.writeErr != nil && !errors.Is(s.writeErr, ErrWouldBlock) {
		s.link.Fail(now, s.writeErr)
	}
}

// close frees a socket whose link has failed.
func (s *socket) close() {
	if s.closed {
		return
	}
	s.closed = true
	if out := s.link.Out(); s.link.Graceful() && s.link.Started() {
		if out.Len() > 0 {
			_ = s.stream.Write(out) // Last words, which the peer can do without.
		}
		s.stream.Close()
	} else {
		s.stream.Abort()
	}
	s.link.Out().Reset()
	s.in.Reset()
	if s.exchange != nil {
		s.exchange.cancel(s.link.Err())
	}
	s.worker.handshakes.disown(s)
	s.worker.messenger.running.Done()
}

// findConn takes an accepted socket to the conn that it asks for. It reports
// false if the socket has left for that conn's loop.
func (s *socket) findConn(now proto.Time) (stillHere bool) {
	m := s.worker.messenger
	m.answerAsDialled(s.link, s.stream.Info())
	c, err := m.connFor(s.link, s.worker)
	switch {
	case err != nil:
		s.link.Fail(now, err)
	case c == nil:
		s.link.Request().NoSession()
	case c.worker == s.worker:
		if !s.awaitScout(c) {
			c.driver.accept(now, s)
		}
	default:
		s.worker.handshakes.disown(s)
		s.stream.MoveTo(c.worker.loop, func() {
			c.worker.handshakes.adopt(s)
			s.blocked = false
			s.pump() // It asks again, since the conn may have ended meanwhile.
		})
		return false
	}
	return true
}
