package msgr

import (
	"cmp"
	"io"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/outbox"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/room"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

const (
	// Write and ReadFrom cut bytes into messages of at most maxPiece. They wait for the
	// window to hold minPiece.
	maxPiece = mib
	minPiece = 16 * kib
)

// An outflow is the sending half of a stream.
type outflow struct {
	credit room.Credit
	// asked says that the reader knows of the message that waits.
	asked bool
	// closed says that this end has called CloseSend.
	closed bool
	// loan is the message that waits for the link, or nil. The stream's end takes it back.
	loan *loan
}

// Send waits for the stream's window, and then queues a message. It has finished with m and its slices
// when it returns. Once the stream has ended it returns the call's error, or else [io.ErrClosedPipe].
func (s *Stream) Send(m *Message) error {
	if s == nil {
		return errNoStream
	}
	p := s.posting()
	if err := p.describe(m); err != nil {
		return err
	}
	s.conn.mu.Lock()
	err := s.conn.checkSizeLocked(p.size)
	if err == nil {
		err = s.awaitRoomLocked(p.size)
	}
	return s.sendAndUnlock(m, &p, err)
}

// Write sends b, in as many messages as it takes.
func (s *Stream) Write(b []byte) (n int, err error) {
	return s.sendPieces(len(b), func(m *Message, from, to int) { m.Data = b[from:to] })
}

// ReadFrom sends all that r has. It reads into pool buffers, which are sent with no copy, and are
// no larger than the window and the send queue have room for.
func (s *Stream) ReadFrom(r io.Reader) (total int64, err error) {
	if s == nil {
		return 0, errNoStream
	}
	for size := minPiece; ; {
		buf, charged := s.takeBuffer(size)
		got, readErr := r.Read(buf.Bytes())
		s.refund(charged)
		sent, err := s.sendPieces(got, func(m *Message, from, to int) {
			if got < buf.Len()/2 { // It would pin too much.
				m.Data = buf.Bytes()[from:to]
			} else {
				m.Bufs = append(m.Bufs[:0], buf.Slice(from, to))
			}
		})
		buf.Release()
		total, size = total+int64(sent), min(max(4*got, minPiece), maxPiece)
		if err != nil || readErr == io.EOF { // A source whose error only wraps it has been cut short.
			return total, err
		}
		if readErr != nil {
			return total, readErr
		}
	}
}

// takeBuffer returns a buffer of between minPiece and size bytes, and what it has been charged.
func (s *Stream) takeBuffer(size int) (buf chunkpool.Buf, charged int) {
	c := s.conn
	c.mu.Lock()
	if size = min(size, s.out.credit.Left().Bytes); size > minPiece && c.outbox.Admit(outbox.Answers, size) {
		charged = size
	}
	c.mu.Unlock()
	return c.worker.allocate(max(charged, minPiece)), charged
}

func (s *Stream) refund(charged int) {
	if charged > 0 {
		s.conn.mu.Lock()
		defer s.conn.mu.Unlock()
		s.conn.outbox.Refund(outbox.Answers, room.One(charged))
	}
}

// sendPieces cuts so many bytes into messages that fit the window and both ends' limits.
func (s *Stream) sendPieces(size int, fill func(m *Message, from, to int)) (sent int, err error) {
	if s == nil {
		return 0, errNoStream
	}
	var m Message
	for c := s.conn; sent < size; {
		c.mu.Lock()
		most := min(size-sent, maxPiece, cmp.Or(c.status.sizeLimit, minPiece))
		p, n := s.posting(), 0
		if err = s.awaitRoomLocked(min(most, minPiece)); err == nil {
			n = min(most, s.out.credit.Left().Bytes, cmp.Or(c.status.sizeLimit, most))
			fill(&m, sent, sent+n)
			err = p.describe(&m)
		}
		if err = s.sendAndUnlock(&m, &p, err); err != nil {
			break
		}
		sent += n
	}
	return sent, err
}

func (s *Stream) posting() posting {
	p := posting{kind: wire.KindCallerData, tid: s.tid, priority: s.priority, stream: s}
	if s.request != nil {
		p.kind, p.answers = wire.KindHandlerData, &s.request.in
	}
	return p
}

// awaitRoomLocked waits until the window has room for a message. It lets go of the lock meanwhile.
func (s *Stream) awaitRoomLocked(size int) error {
	for waited := false; ; waited = true {
		switch {
		case s.ended || s.out.closed || s.discarded != nil:
			return s.failureLocked()
		case s.out.credit.Fits(size):
			return nil
		case s.started && !s.out.asked:
			s.out.asked = true
			s.signalLocked(wire.SignalAsk, room.One(size))
		}
		if !waited {
			defer s.request.beginWait(nil).End()
		}
		if err := s.waitLocked(&s.writer); err != nil {
			return err
		}
	}
}

// sendAndUnlock sends a message that has room in the window, unless there is an error.
func (s *Stream) sendAndUnlock(m *Message, p *posting, err error) error {
	c := s.conn
	if err == nil && s.ctx.Err() != nil {
		err = neverEOF(causeOf(s.ctx))
	}
	if err != nil {
		c.mu.Unlock()
		return err
	}
	s.out.credit.Spend(p.size)
	l, err := c.offerLocked(m, p)
	s.out.loan = l
	c.mu.Unlock()
	if err = c.complete(s.ctx, p, l, err); err == nil {
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	s.out.credit.Grant(room.One(p.size))
	if s.ended || s.discarded != nil {
		return s.failureLocked()
	}
	return neverEOF(err)
}

// CloseSend says that this end will send no more. Receiving goes on, and it never waits. The
// caller's makes the handler read [io.EOF]. The caller reads that only when the handler has succeeded.
func (s *Stream) CloseSend() error {
	if s == nil {
		return errNoStream
	}
	cancelled := causeOf(s.ctx)
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	// The other end must not take what has been cut short for all that there was.
	if err := cmp.Or(s.discarded, cancelled); err != nil && !s.ended {
		return neverEOF(err)
	}
	if !s.out.closed && s.call != nil {
		s.signalLocked(wire.SignalEnd, room.Load{})
	}
	s.out.closed = true
	s.writer.wake()
	if s.err != nil {
		return s.failureLocked()
	}
	return nil
}
