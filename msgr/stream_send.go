package msgr

import (
	"cmp"
	"errors"
	"io"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/calls"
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

// Send waits for the stream's window, and then queues a message as [Conn.Send] does. Once the
// stream has ended it returns the call's error, or else [io.ErrClosedPipe].
func (s *Stream) Send(m *Message) error {
	if s == nil {
		return errNoStream
	}
	kind := s.dataKind()
	if m.Metadata != nil {
		encoded, err := m.encodeMetadata(&kind)
		if err != nil {
			return err
		}
		m = &encoded
	}
	size := m.size()
	if _, err := s.reserve(size, size, false); err != nil {
		return err
	}
	return s.submit(m, kind, size)
}

// Write sends p, in as many messages as it takes.
func (s *Stream) Write(p []byte) (n int, err error) {
	return s.sendPieces(len(p), func(from, to int) error { return s.submit(&Message{Data: p[from:to]}, s.dataKind(), to-from) })
}

// ReadFrom sends all that r has. It reads into pool buffers, which are sent with no copy.
func (s *Stream) ReadFrom(r io.Reader) (total int64, err error) {
	if s == nil {
		return 0, errNoStream
	}
	buf := s.conn.worker.allocate(maxPiece)
	defer func() { buf.Release() }()
	for {
		got, readErr := r.Read(buf.Bytes())
		var sent int
		if got < maxPiece/2 { // It would pin too much.
			sent, err = s.Write(buf.Bytes()[:got])
		} else {
			sent, err = s.sendPieces(got, func(from, to int) error {
				return s.submit(&Message{Bufs: []chunkpool.Buf{buf.Slice(from, to)}}, s.dataKind(), to-from)
			})
			buf.Release()
			buf = s.conn.worker.allocate(maxPiece)
		}
		total += int64(sent)
		if err != nil || readErr == io.EOF { // A source whose error only wraps it has been cut short.
			return total, err
		}
		if readErr != nil {
			return total, readErr
		}
	}
}

// sendPieces cuts so many bytes into pieces that fit the window.
func (s *Stream) sendPieces(size int, send func(from, to int) error) (sent int, err error) {
	for sent < size {
		n, err := s.reserve(min(size-sent, minPiece), min(size-sent, maxPiece), true)
		if err == nil {
			err = send(sent, sent+n)
		}
		if err != nil {
			return sent, err
		}
		sent += n
	}
	return sent, nil
}

// CloseSend tells the other end that no more will come. Receiving goes on. It never waits.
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
	if !s.sendClosed {
		s.signalLocked(wire.SignalEnd, room.Load{})
	}
	s.sendClosed = true
	s.writer.wake()
	if s.err != nil {
		return s.failureLocked()
	}
	return nil
}

// reserve takes room in the window for a message of between least and most bytes. If it
// may be cut, it is also kept within both ends' limits.
func (s *Stream) reserve(least, most int, mayCut bool) (size int, err error) {
	if s == nil {
		return 0, errNoStream
	}
	c := s.conn
	c.mu.Lock()
	defer c.mu.Unlock()
	for {
		if s.ended || s.sendClosed || s.discarded != nil {
			return 0, s.failureLocked()
		}
		if limit := c.status.sizeLimit; most > limit && limit > 0 && mayCut {
			least, most = min(least, limit), limit
		} else if most > limit && !mayCut {
			if err := c.checkSizeLocked(outbox.Size{Total: most}); err != nil {
				return 0, err
			}
		}
		if size, ok := s.out.Take(least, most); ok {
			return size, nil
		}
		if s.out.Ask() {
			s.signalLocked(wire.SignalWant, room.One(least))
		}
		if err := s.waitLocked(&s.writer); err != nil {
			return 0, err
		}
	}
}

// submit queues a message that has room in the window.
func (s *Stream) submit(m *Message, kind wire.Kind, size int) error {
	o := sendOptions{kind: kind, level: wire.LevelAnswer, tid: s.tid, priority: s.priority, stream: s, answers: s.request}
	err := s.conn.submit(s.ctx, m, &o)
	if err == nil {
		return nil
	}
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	s.out.Untake(size)
	if errors.Is(err, errNobodyWaits) {
		return s.failureLocked()
	}
	return err
}

func (s *Stream) dataKind() wire.Kind {
	if s.call != nil {
		return wire.KindCallerData
	}
	return wire.KindHandlerData
}

// signalLocked queues a signal for the other end, behind this end's messages. The caller sends none
// until the handler has given it room, since it could overtake the request, and find no stream.
func (s *Stream) signalLocked(signal wire.Signal, amount room.Load) {
	c, kind := s.conn, wire.KindCallerSignal
	if s.request != nil {
		kind = wire.KindHandlerSignal
	}
	stale := s.request != nil && s.request.epoch != c.status.epoch
	if s.ended || stale || !s.out.Started() || c.life.stage >= stageDrained || c.admitFailureLocked(wire.LoadSize) != nil {
		return
	}
	c.pushSignalLocked(kind, s.tid, s.priority, signal, amount)
	if !c.driver.settling.Load() {
		c.driver.service.Post()
	}
}

// raiseLocked takes a new limit for this end's messages. The first lets it say what it has kept back.
func (s *Stream) raiseLocked(limit room.Load) {
	first := !s.out.Started()
	s.out.Raise(limit)
	if !first {
		return
	}
	s.offerLocked(s.in.Limit(), s.in.Limit() != calls.StandingWindow)
	if s.sendClosed {
		s.signalLocked(wire.SignalEnd, room.Load{})
	}
}

// offerLocked sends a new limit for the other end's messages, if one is due.
func (s *Stream) offerLocked(limit room.Load, due bool) {
	if due && !s.peerClosed {
		s.signalLocked(wire.SignalWindow, limit)
	}
}
