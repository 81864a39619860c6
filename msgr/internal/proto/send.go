package proto

import (
	"fmt"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/fairq"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// outLimit bounds what is encoded ahead of the socket, give or take a frame.
// It is also all that an urgent message can find in front of it.
const outLimit = 256 << 10

// Queue takes over some messages of one priority. The session must not be closed.
func (s *Session) Queue(now Time, messages *fairq.FIFO[*Envelope]) {
	if first := s.fresh.Peek(); first != nil && first.Item.Header.Priority != messages.Peek().Item.Header.Priority {
		s.sortFresh()
	}
	if s.fresh.Append(messages); s.state == Standby {
		s.Wake(now)
	}
}

func (f *flow) sortFresh() {
	for n := f.fresh.Pop(); n != nil; n = f.fresh.Pop() {
		push(&f.queued, n.Item)
	}
}

func push(q *fairq.Fair[*Envelope], e *Envelope) {
	q.Push(&e.Node, uint8(min(e.Header.Priority, 255)), e.Size()+(e.Count()-1)*fairq.ItemCost)
}

func (s *Session) fill(now Time, l *Link) (more bool) {
	e := &l.enc
	before := e.size()
	if s.closing == saidGoodbye || before >= outLimit {
		return before >= outLimit
	}
	if e.midFrame() {
		e.continueTail()
	}
	if s.confirmed {
		if err := s.writeMessages(l); err != nil {
			l.Fail(now, err)
			return false
		}
	}
	if more = e.size() >= outLimit; !e.midFrame() {
		s.writeControl(now, l)
	}
	if e.size() > before {
		l.lastSent = now
	}
	return more
}

// writeMessages writes until the output is full, as it is in the middle of a
// frame, or no more may go.
func (s *Session) writeMessages(l *Link) error {
	for l.enc.size() < outLimit {
		if n := s.replay; n != nil {
			s.replay = n.Next()
			s.Replayed += s.writeSingly(l, n.Item)
			continue
		}
		n := s.nextMessage()
		if n == nil {
			break
		}
		if err := s.number(n.Item); err != nil {
			return err
		}
		if n.Item.bundled > 0 {
			s.writeBundle(l, n.Item)
		} else {
			s.writeMessage(l, n.Item)
		}
	}
	return nil
}

// nextMessage takes the queued message to write next, or nil. What needs credit
// stays in order behind what already waits for it, but answers pass: the
// dispatcher that would release the credit may be waiting for one of them.
func (s *Session) nextMessage() *fairq.Node[*Envelope] {
	n := s.fresh.Peek()
	if s.queued.Empty() && s.stalled.Empty() && (n == nil || s.mayGo(n.Item)) {
		return s.fresh.Pop()
	}
	s.sortFresh()
	n = s.queued.Peek()
	if s.stalled.Empty() && s.mayGo(n.Item) {
		return s.queued.Pop()
	}
	for ; n != nil && s.needsCredit(n.Item); n = s.queued.Peek() {
		push(&s.stalled, s.queued.Pop().Item)
	}
	s.stalledTurn = !s.stalledTurn
	if !s.mayGo(s.stalled.Peek().Item) {
		s.wantCredit = true
	} else if n == nil || s.stalledTurn {
		return s.stalled.Pop()
	}
	return s.queued.Pop()
}

func (s *Session) needsCredit(e *Envelope) bool {
	return s.peer.Has(wire.ExtCredits) && !e.Header.Kind.IsAnswer()
}

// mayGo reports whether there is credit for e's first message.
func (s *Session) mayGo(e *Envelope) bool {
	return !s.needsCredit(e) || fits(s.peer.Offer.Window, minus(s.spent, s.refunded), e.firstSize())
}

// number readies a message to be written for the first time.
func (s *Session) number(e *Envelope) error {
	if limit := s.peer.Offer.MaxMessage; limit != 0 && e.bundled == 0 && uint64(e.Size()) > limit {
		s.unacked.Push(&e.Node)
		return fmt.Errorf("%w: one of %d bytes was queued, and the peer's limit is %d", ErrTooLarge, e.Size(), limit)
	}
	if s.needsCredit(e) {
		s.spend(e)
	}
	s.outSeq += wire.Seq(e.Count())
	if e.Header.Seq = s.outSeq; s.policy.Lossy {
		s.finished.Push(&e.Node)
	} else {
		s.unacked.Push(&e.Node)
	}
	return nil
}

// spend takes credit for e. What there is none for is cut from a bundle, to wait.
func (s *Session) spend(e *Envelope) {
	window, held := s.peer.Offer.Window, minus(s.spent, s.refunded)
	if e.bundled > 1 && !allFit(window, held, wire.Load{Bytes: uint64(e.Size()), Messages: uint64(e.bundled)}) {
		if rest := e.splitAfter(window, held); rest != nil {
			s.stalled.PushFront(&rest.Node, uint8(rest.Header.Priority))
		}
	}
	s.spent.Messages += uint64(e.Count())
	s.spent.Bytes += uint64(e.Size())
}

func (s *Session) writeMessage(l *Link, e *Envelope) {
	if !l.peer.Has(wire.ExtCalls) {
		e.Header.Kind = wire.KindPlain
	}
	if !l.peer.Has(wire.ExtLevels) {
		e.Header.Level = 0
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
	if l.peer.Has(wire.ExtCredits) {
		s.writeCredit(l)
	} else if s.pingDue = s.pingDue || l.beatDue; s.ackDue {
		l.send(&wire.Ack{Seq: s.acknowledging()})
	}
	if s.pongDue {
		l.send(&wire.KeepaliveAck{Stamp: s.pongStamp})
	}
	if s.pingDue {
		l.send(&wire.Keepalive{Stamp: wire.StampOf(now)})
	}
	s.pingDue, s.pongDue, l.beatDue = false, false, false
	if s.goingAwayDue && l.peer.Has(wire.ExtLevels) {
		l.send(&wire.GoingAway{})
	}
	s.goingAwayDue = false
	if s.closing == draining && s.idle() {
		s.closing = saidGoodbye
		if l.peer.Has(wire.ExtSessions) {
			l.send(&wire.Goodbye{Ack: s.acknowledging()})
		}
	}
}

func (s *Session) writeCredit(l *Link) {
	wantAck := (s.wantAck || s.closing == draining) && !s.unacked.Empty() && s.replay == nil && s.askedAck < s.outSeq
	wantCredit := s.wantCredit && !s.askedCredit
	s.wantAck, s.wantCredit = false, false

	owed, window := minus(s.released, s.reported), s.config.Window
	report := owed.Messages > 0 &&
		(s.peerWantsCredit || owed.Messages >= window.Messages/creditSteps || owed.Bytes >= window.Bytes/creditSteps)
	if !report && !wantAck && !wantCredit && !s.ackDue && !s.creditDue && !l.beatDue {
		return
	}
	frame := wire.Credit{Ack: s.acknowledging(), Released: s.released, WantAck: wantAck, WantCredit: wantCredit}
	frame.Put(&s.credit)
	l.enc.control(wire.TagCredit, s.credit[:])

	s.peerWantsCredit = s.peerWantsCredit && owed.Messages == 0
	s.reported, s.creditDue = s.released, false
	s.askedCredit = s.askedCredit || wantCredit
	if wantAck {
		s.askedAck = s.outSeq
	}
}
