package msgr

import (
	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/room"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// This file is a stream's flow control, and its side of the loop.
//
//	sender                            reader
//	       ◀───────────── grant ──           at first, and as it takes messages
//	       ── messages ─────────▶
//	       ── ask ──────────────▶            if the next one does not fit
//	       ── return ───────────▶            what went unused for a while

var errBeyondWindow = wire.Malformed("the peer sent a stream more than its window holds")

// leastLearnt is the window from which the conn's later streams do better to start with the same.
const leastLearnt = 128 * kib

// takesLocked reports whether there is a reader for what arrives.
func (s *Stream) takesLocked() bool { return !s.ended && s.discarded == nil }

// expect is asked, on the loop, of a large message that is about to arrive. It returns the
// reader's place for so many bytes of it, if there is one. The stream may be nil.
func (s *Stream) expect(need proto.Need, landable int) (place chunkpool.Buf, wanted bool, err error) {
	if s == nil || need.Header.Kind.IsSignal() {
		return place, false, nil
	}
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	switch {
	case !s.takesLocked():
		return place, false, nil
	case !room.One(need.Before + need.Data).Within(s.in.window.Promised()):
		return place, false, errBeyondWindow
	case need.Before == 0 && s.in.empty():
		place = s.in.landing.lendLocked(landable)
	}
	return place, true, nil
}

// arrive takes a message, on the loop. The stream may be nil.
func (s *Stream) arrive(m *proto.Incoming, md Metadata) error {
	if s == nil {
		m.Release()
		return nil
	}
	c, size, landed := s.conn, m.Size(), m.Landed.Len() > 0
	var in *received
	if !landed && !m.Discarded {
		in = newReply(&c.driver, m, md)
	}
	defer m.Release()
	c.mu.Lock()
	defer c.mu.Unlock()
	switch l := s.in.landing; {
	case !s.takesLocked():
		if in != nil {
			in.drop(applicationRef)
		}
	case m.Discarded || landed && l == nil || !s.in.window.Arrive(size):
		return errBeyondWindow
	case landed:
		s.in.window.Release(room.One(size))
		l.filled, l.busy = l.filled+size, false
		full := l.filled == l.place.Len()
		if s.reviewLocked(!full); full {
			c.worker.wakeAfterBatch(&s.reader)
		}
	default:
		*s.in.unread.Add() = in
		c.worker.wakeAfterBatch(&s.reader)
	}
	return nil
}

// hear takes a signal, on the loop. The stream may be nil.
func (s *Stream) hear(signal wire.Signal, amount room.Load) error {
	if s == nil {
		return nil
	}
	c := s.conn
	c.mu.Lock()
	defer c.mu.Unlock()
	if !s.takesLocked() {
		return nil
	}
	switch signal {
	case wire.SignalGrant:
		if !s.out.credit.Grant(amount) {
			return wire.Malformed("the peer gives a stream a window of %+v", s.out.credit.Left())
		}
		s.out.asked = false
		s.needsTendingLocked()
		c.worker.wakeAfterBatch(&s.writer)
		if !s.started && s.call != nil {
			if s.started = true; s.out.closed {
				s.signalLocked(wire.SignalEnd, room.Load{})
			}
		}
	case wire.SignalAsk:
		if amount.Bytes > c.messenger.protocol.MaxMessage {
			return errBeyondWindow
		}
		s.in.window.Ask(amount.Bytes)
	case wire.SignalReturn:
		if !s.in.window.Return(amount) {
			return wire.Malformed("the peer returns more of a stream's window than it has")
		}
	case wire.SignalEnd:
		if s.request != nil {
			s.in.closed = true
			s.in.window.Revoke()
			c.worker.wakeAfterBatch(&s.reader)
		}
	default:
	}
	s.reviewLocked(s.reader.asleep && s.in.empty())
	return nil
}

// reviewLocked gives the sender more room, if the reader's state calls for it. Idle says that the
// reader waits, with nothing left to take.
func (s *Stream) reviewLocked(idle bool) {
	in := &s.in
	var grant room.Load
	switch l := in.landing; {
	case s.ended || in.closed:
		in.window.Trim()
	case !s.started:
	case !in.paced:
		grant = in.window.Review(idle)
	case idle && l != nil && !l.closed && l.filled < l.place.Len():
		grant = in.window.Pace(l.place.Len() - l.filled)
	}
	if grant.IsZero() {
		return
	}
	s.signalLocked(wire.SignalGrant, grant)
	s.needsTendingLocked()
	if c, size := s.conn, in.window.Size().Bytes; size >= leastLearnt && !in.paced {
		c.streams.learnt, c.streams.learntAt = size, c.messenger.now()
	}
}

// signalLocked queues a signal for the other end.
func (s *Stream) signalLocked(signal wire.Signal, amount room.Load) {
	c, kind := s.conn, wire.KindCallerSignal
	if s.request != nil {
		kind = wire.KindHandlerSignal
	}
	stale := s.request != nil && s.request.in.epoch != c.status.epoch
	if s.ended || stale || !s.started || c.life.stage >= stageDrained {
		return
	}
	e := newSignal(c.outbox.Envelope(), kind, s.tid, s.priority, signal, amount)
	e.Stream = &s.flow
	c.outbox.Push(e)
	if !c.driver.settling.Load() {
		c.driver.service.Post()
	}
}

func (s *Stream) holdsRoomLocked() bool {
	return s.in.window.Leased() || !s.ended && !s.out.credit.Left().Within(room.LeastStream)
}

func (s *Stream) needsTendingLocked() {
	if s.tending.Item == nil && s.holdsRoomLocked() {
		s.tending.Item, s.ticks = s, 0
		s.conn.streams.tended.Push(&s.tending)
	}
}

// tendLocked is called at each tick, for as long as the stream holds room.
func (s *Stream) tendLocked() {
	s.in.window.Tend(false, 0)
	if s.ticks++; s.ticks == uint8(room.ReturnInterval/room.Tick) {
		s.ticks = 0
		// After the caller's last message its reader has taken the rest back already.
		if s.started && !s.writer.waiting && (!s.out.closed || s.request != nil) {
			if spare := s.out.credit.Unused(room.LeastStream); !spare.IsZero() {
				s.signalLocked(wire.SignalReturn, spare)
			}
		} else if s.out.closed {
			s.out.credit = room.Credit{}
		}
	}
	if !s.holdsRoomLocked() {
		s.conn.streams.tended.Remove(&s.tending)
		s.tending.Item = nil
	}
}
