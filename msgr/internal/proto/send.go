package proto

import (
	"fmt"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/fairq"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/room"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// This file decides what an open link writes next.

// outLimit bounds what is encoded ahead of the socket, give or take a frame.
const outLimit = 256 << 10

// Queue takes over some messages of one priority. The session must not be closed.
func (s *Session) Queue(now Time, messages *fairq.FIFO[*Envelope]) {
	s.queue.add(now, messages)
	if s.state == Standby {
		s.Wake(now)
	}
}

func (s *Session) fill(now Time, l *Link) (more bool) {
	e, limit := &l.enc, l.pacer.outLimit
	before := e.size()
	if s.closing == saidGoodbye || before >= limit {
		return before >= limit
	}
	if e.midFrame() {
		e.continueTail()
	}
	if s.confirmed && !l.grants.awaited {
		if err := s.writeMessages(now, l); err != nil {
			l.Fail(now, err)
			return false
		}
	}
	more = e.size() >= limit
	if !e.midFrame() {
		s.writeControl(now, l)
	}
	if e.size() > before {
		l.lastSent = now
	}
	return more
}

// writeMessages writes until the output is full, as it is in the middle of a
// frame, or no more may go.
func (s *Session) writeMessages(now Time, l *Link) (err error) {
	q := &s.queue
	for l.enc.size() < l.pacer.outLimit && err == nil {
		if n := s.replay; n != nil {
			s.replay = n.Next()
			s.Replayed += s.writeSingly(l, n.Item)
			continue
		}
		if len(q.lanes) == 0 {
			n := q.fresh.Peek()
			if n == nil {
				l.grants.wanted = 0
				break
			}
			if e, load := n.Item, n.Item.Load(); l.takesWhole(e, load.Bytes) && load.Within(s.roomFor(l, e, e.Level)) {
				err = s.send(now, l, q.fresh.Pop().Item, e.Level)
				continue
			}
		}
		q.sort(now)
		ln, level := s.nextLane(l)
		if ln == nil {
			break
		}
		err = s.serve(now, l, ln, level)
	}
	return err
}

// roomFor returns how much the peer would take at a level, beginning with e.
func (s *Session) roomFor(l *Link, e *Envelope, level wire.Level) room.Load {
	if l.peer.Has(wire.ExtLevels) {
		return l.grants.levels[level].left
	}
	return s.credit.roomFor(&l.peer, e)
}

func (s *Session) hasRoom(l *Link, e *Envelope, level wire.Level) bool {
	return room.One(e.firstSize()).Within(s.roomFor(l, e, level))
}

// nextLane returns the lane whose turn it is, among those that can move, and the level
// whose room it is to use. It notes the room that the others wait for.
func (s *Session) nextLane(l *Link) (next *lane, level wire.Level) {
	l.grants.wanted = 0
	var turns [wire.Levels]fairq.Stamp
	for i := range s.queue.lanes {
		ln, at := s.candidate(l, &s.queue.lanes[i])
		if ln == nil {
			continue
		}
		e := ln.head()
		switch {
		case s.tooLarge(e):
			return ln, at
		case !ln.transfer.begun && !s.hasRoom(l, e, at):
			s.credit.wanted = true
			l.grants.want(at, e.firstSize(), ln.finish, &turns)
		case !l.mayWrite(ln):
		case next == nil || ln.finish.Before(next.finish):
			next, level = ln, at
		}
	}
	return next, level
}

// candidate returns the lane that must move for ln to move, and the level to move it at,
// or nil if ln must wait for another. As a rule it is ln, at its own level.
//
// Within a priority, one-way messages stay in order with calls, and answers follow them.
// But if the peer has no room for them, waiting could be a deadlock. Then an answer passes
// them, and a nested call lends them its level.
func (s *Session) candidate(l *Link, ln *lane) (*lane, wire.Level) {
	e := ln.head()
	if ln.transfer.begun {
		return ln, e.Level
	}
	if ln.key.oneWay {
		for range s.queue.callsAhead(ln) {
			return nil, 0
		}
		return ln, e.Level
	}
	ahead := s.queue.oneWayAhead(ln)
	switch {
	case ahead == nil:
		return ln, e.Level
	case !s.mayNeverMove(l, ahead, e):
		return nil, 0
	case e.Header.Kind.InCall():
		return ln, e.Level
	}
	return ahead, e.Level
}

// mayNeverMove reports whether a lane of one-way messages waits for room that may come
// free only when e has gone.
func (s *Session) mayNeverMove(l *Link, oneWay *lane, e *Envelope) bool {
	if oneWay.transfer.begun {
		return false
	}
	first := true
	for calls := range s.queue.callsAhead(oneWay) {
		first = false
		if s.heldBack(l, calls) && (e.Header.Kind.InCall() || e.Level.Depth() > calls.key.level.Depth()) {
			return true
		}
	}
	return first && s.heldBack(l, oneWay)
}

// heldBack reports whether a lane waits for the peer's application.
func (s *Session) heldBack(l *Link, ln *lane) bool {
	e := ln.head()
	return !ln.transfer.begun && !s.hasRoom(l, e, e.Level) && (!l.peer.Has(wire.ExtLevels) || l.grants.full.Has(e.Level))
}

// mayWrite reports whether the link takes the next frame of a lane that has room.
func (l *Link) mayWrite(ln *lane) bool {
	e := ln.head()
	if e.firstSize() < l.config.BulkSize && ln.key.priority >= urgent {
		return true
	}
	return l.pacer.open() && (ln.transfer.begun || l.transfers < maxTransfers || !l.needsFragments(e))
}

// serve writes a lane's next frame.
func (s *Session) serve(now Time, l *Link, ln *lane, level wire.Level) error {
	e := ln.head()
	switch left := s.roomFor(l, e, level); {
	case s.tooLarge(e):
	case ln.transfer.begun || l.needsFragments(e):
		s.writeFragment(now, l, ln, level)
		return nil
	case !e.Load().Within(left):
		first := e.cutFirst(left)
		ln.load = ln.load.Minus(first.Load())
		return s.send(now, l, first, level)
	}
	return s.send(now, l, s.queue.pop(ln), level)
}

func (s *Session) tooLarge(e *Envelope) bool {
	limit := s.peer.Offer.MaxMessage
	return e.bundled == 0 && limit != 0 && uint64(e.Size()) > limit
}

// send writes an envelope whole.
func (s *Session) send(now Time, l *Link, e *Envelope, level wire.Level) error {
	if s.tooLarge(e) {
		s.unacked.Push(&e.Node)
		return fmt.Errorf("%w: one of %d bytes was queued, and the peer's limit is %d", ErrTooLarge, e.Size(), s.peer.Offer.MaxMessage)
	}
	load := e.Load()
	switch {
	case l.peer.Has(wire.ExtLevels):
		e.Header.Level, e.Header.Timeout = level, e.timeout(now, 0)
		l.grants.spend(level, load)
		l.pacer.note(now, load.Bytes, e.Header.Priority)
	case e.Header.Kind.NeedsLevels():
		s.emit(Event{Kind: Unsupported, Unacked: e.Messages()})
		return nil
	default:
		e.Header.Level, e.Header.Timeout = 0, 0
		s.credit.spend(e, load)
	}
	s.number(e)
	if e.bundled > 0 {
		s.writeBundle(now, l, e)
	} else {
		s.writeMessage(l, e)
	}
	return nil
}

// number gives e its place in the session, as its last byte is written.
func (s *Session) number(e *Envelope) {
	s.outSeq += wire.Seq(e.Count())
	e.Header.Seq = s.outSeq
	if s.policy.Lossy {
		s.finish(e)
	} else {
		s.unacked.Push(&e.Node)
	}
}

func (s *Session) writeMessage(l *Link, e *Envelope) {
	if !l.peer.Has(wire.ExtCalls) {
		e.Header.Kind = wire.KindPlain
	}
	e.Header.Ack = s.acknowledging()
	l.enc.message(e)
}

// acknowledging returns the ack for a frame that is about to be written.
func (f *flow) acknowledging() wire.Seq {
	f.ackSent, f.unackedBytes, f.ackDue, f.ackAt = f.inSeq, 0, false, Never
	return f.inSeq
}

// writeControl writes the frames that are due. Each is a flag until now, so a
// peer that does not read cannot make them pile up.
func (s *Session) writeControl(now Time, l *Link) {
	if len(l.abandoned) > 0 {
		s.writeAbandoned(l)
	}
	if l.peer.Has(wire.ExtLevels) && l.roomNotesDue() {
		s.writeRoom(now, l)
	}
	if l.peer.Has(wire.ExtCredits) {
		s.writeCredit(l)
	} else {
		s.pingDue = s.pingDue || l.beatDue
		if s.ackDue {
			l.send(&wire.Ack{Seq: s.acknowledging()})
		}
	}
	if s.pongDue {
		l.send(&wire.KeepaliveAck{Stamp: s.pongStamp})
	}
	if s.pingDue {
		l.send(&wire.Keepalive{Stamp: wire.StampOf(now)})
	}
	if s.goingAwayDue && l.peer.Has(wire.ExtLevels) {
		l.send(&wire.GoingAway{})
	}
	s.pingDue, s.pongDue, s.goingAwayDue, l.beatDue = false, false, false, false
	if s.closing == draining && s.idle() {
		s.closing = saidGoodbye
		if l.peer.Has(wire.ExtSessions) {
			l.send(&wire.Goodbye{Ack: s.acknowledging()})
		}
	}
}

// writeCredit writes the frame that acknowledges, beats, and returns credit.
func (s *Session) writeCredit(l *Link) {
	wantAck := (s.wantAck || s.closing == draining) && !s.unacked.Empty() && s.replay == nil && s.askedAck < s.outSeq
	s.wantAck = false
	credits := !l.peer.Has(wire.ExtLevels)
	if !wantAck && !s.ackDue && !s.creditDue && !l.beatDue && (!credits || !s.credit.due(s.config.Window)) {
		return
	}
	frame := wire.Credit{Ack: s.acknowledging(), WantAck: wantAck}
	if credits {
		s.credit.report(&frame)
	}
	frame.Put(&s.creditFrame)
	l.enc.control(wire.TagCredit, s.creditFrame[:])
	s.creditDue = false
	if wantAck {
		s.askedAck = s.outSeq
	}
}
