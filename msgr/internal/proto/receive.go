package proto

import (
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// receive handles the frame that an open link has just decoded.
func (s *Session) receive(now Time, l *Link) (Step, error) {
	s.confirmed = true
	tag := l.dec.preamble.Tag
	if tag == wire.TagMessage {
		return s.receiveMessage(now, l)
	}
	if tag == wire.TagBundle && l.peer.Has(wire.ExtBundles) {
		return GotBundle, s.receiveBundle(l)
	}
	if tag == wire.TagCredit && l.peer.Has(wire.ExtCredits) {
		return carryOn, s.receiveCredit(l.dec.control)
	}
	if tag == wire.TagRoom && l.peer.Has(wire.ExtLevels) {
		return Changed, s.receiveRoom(now, l, l.dec.control)
	}
	if tag == wire.TagBegin && l.peer.Has(wire.ExtLevels) {
		return NeedMemory, s.receiveBegin(l, l.dec.control)
	}
	frame, err := wire.ParseControl(tag, l.dec.control)
	if err != nil {
		return Failed, err
	}
	switch f := frame.(type) {
	case *wire.Ack:
		return carryOn, s.acknowledged(f.Seq)
	case *wire.Keepalive:
		s.pongDue, s.pongStamp = true, f.Stamp
		return carryOn, nil
	case *wire.KeepaliveAck:
		l.backlog.answered(f.Duration())
		s.emit(Event{Kind: Pong, Sent: f.Duration()})
		return Changed, nil
	case *wire.GoingAway:
		if l.peer.Has(wire.ExtLevels) {
			s.emit(Event{Kind: PeerGoingAway})
			return Changed, nil
		}
	case *wire.Goodbye:
		if l.peer.Has(wire.ExtSessions) {
			return carryOn, s.receiveGoodbye(f)
		}
	}
	return Failed, l.unexpected(tag)
}

func (s *Session) receiveMessage(now Time, l *Link) (Step, error) {
	m := &l.dec.message
	h, size := &m.Header, m.Size()
	if h.Ack > s.acked {
		if err := s.acknowledged(h.Ack); err != nil {
			return Failed, err
		}
	}
	if h.Kind == wire.KindFragment && l.peer.Has(wire.ExtLevels) {
		whole, err := s.receiveFragment(l)
		if !whole {
			return carryOn, err
		}
		s.advance(now, h.Seq, m.Size())
		return GotMessage, nil
	}
	if h.Seq <= s.inSeq {
		s.Duplicates++
		l.dec.release()
		l.cancelAdmission(s.intake)
		return carryOn, nil
	}
	if h.Seq != s.inSeq+1 && !l.peer.Linux {
		return Failed, wire.Malformed("message %d follows message %d", h.Seq, s.inSeq)
	}
	if err := s.admit(l, h, size); err != nil {
		return Failed, err
	}
	s.advance(now, h.Seq, size)
	return GotMessage, nil
}

// advance notes that the messages up to seq have come, with size more bytes.
func (s *Session) advance(now Time, seq wire.Seq, size int) {
	s.inSeq, s.backoff = seq, 0
	if s.Lossless() || s.peer.wantsAcks {
		s.ackAt = min(s.ackAt, now+ackDelay)
		s.unackedBytes += size
		s.ackDue = s.ackDue || s.inSeq-s.ackSent >= ackMessages || s.unackedBytes >= ackBytes
	}
}

// acknowledged lets go of the messages up to seq.
func (s *Session) acknowledged(seq wire.Seq) error {
	if seq > s.outSeq {
		return wire.Malformed("the peer acknowledges message %d, and the last sent was %d", seq, s.outSeq)
	}
	for n := s.unacked.Peek(); n != nil && n.Item.Header.Seq <= seq; n = s.unacked.Peek() {
		if s.replay == n {
			s.replay = n.Next()
		}
		s.finish(s.unacked.Pop().Item)
		s.backoff = 0
	}
	s.acked = max(s.acked, seq)
	return nil
}

func (s *Session) receiveCredit(segment []byte) error {
	var f wire.Credit
	if err := f.Parse(segment); err != nil {
		return err
	}
	if err := s.credit.hear(&f); err != nil {
		return err
	}
	s.ackDue = s.ackDue || f.WantAck && s.ackSent < s.inSeq
	return s.acknowledged(f.Ack)
}

func (s *Session) receiveGoodbye(f *wire.Goodbye) error {
	if err := s.acknowledged(f.Ack); err != nil {
		return err
	}
	if s.closing == saidGoodbye {
		return nil // Both ends are closing, and each reads on to the other's end.
	}
	if s.closing == draining && s.idle() && s.Lossless() {
		s.End(nil)
		return nil
	}
	return ErrPeerClosed
}
