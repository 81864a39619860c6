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
	if h.Seq <= s.inSeq {
		s.Duplicates++
		l.dec.release()
		return carryOn, nil
	}
	if h.Seq != s.inSeq+1 && !l.peer.Linux {
		return Failed, wire.Malformed("message %d follows message %d", h.Seq, s.inSeq)
	}
	if !l.peer.Has(wire.ExtCalls) {
		h.Kind = wire.KindPlain
	} else if !h.Kind.Known() {
		return Failed, wire.Malformed("a message has the unknown kind %d", h.Kind)
	}
	if err := l.checkLevel(&h.Level); err != nil {
		return Failed, err
	}
	if !h.Kind.IsAnswer() {
		if l.peer.Has(wire.ExtCredits) && !fits(s.config.Window, s.Held(), size) {
			return Failed, wire.Malformed("the peer sent a message that it had no credit for")
		}
		add(&s.received, size)
	}
	s.advance(now, h.Seq, size)
	return GotMessage, nil
}

// checkLevel checks the level that a message claims. A peer that has none sends all as ordinary.
func (l *Link) checkLevel(level *wire.Level) error {
	if !l.peer.Has(wire.ExtLevels) {
		*level = wire.LevelOrdinary
	} else if *level >= wire.Levels {
		return errUnknownLevel
	}
	return nil
}

var errUnknownLevel = wire.Malformed("a message has an unknown level")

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
		s.finished.Push(s.unacked.Pop())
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
	if r := f.Released; r.Messages < s.refunded.Messages || r.Messages > s.spent.Messages || r.Bytes < s.refunded.Bytes || r.Bytes > s.spent.Bytes {
		return wire.Malformed("the peer has released %d messages of %d bytes, and was sent %d of %d", r.Messages, r.Bytes, s.spent.Messages, s.spent.Bytes)
	}
	s.askedCredit = s.askedCredit && f.Released == s.refunded
	s.refunded = f.Released
	s.peerWantsCredit = s.peerWantsCredit || f.WantCredit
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
