package proto

import (
	"iter"
	"time"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// This file ends a session in good order.

// linger is how long a session that has said goodbye, and has nothing in doubt, bears silence.
const linger = time.Second

// closing is how far a session has come towards its end.
type closing struct {
	step closeStep
	// goodbyeAt is when it said goodbye.
	goodbyeAt Time
	// goingAway, unless it is nil, is for each link. goingAwayDue says that this one has yet to have it.
	goingAway    *wire.GoingAway
	goingAwayDue bool
}

type closeStep uint8

const (
	notClosing closeStep = iota
	draining             // it will say goodbye
	flushing             // it will not
	saidGoodbye
)

// restart begins a new link, whose peer may have heard nothing of this.
func (c *closing) restart() {
	if c.goingAwayDue = c.goingAway != nil; c.step == saidGoodbye {
		c.step = draining
	}
}

// GoAway tells the peer to start no more calls. Vacated says that our listeners have closed.
func (s *Session) GoAway(vacated bool) {
	if c := &s.closing; c.goingAway == nil || c.goingAway.Vacated != vacated {
		c.goingAway, c.goingAwayDue = &wire.GoingAway{Vacated: vacated}, true
	}
}

// Drain ends the session, with a goodbye, once everything queued has been delivered. Queue
// nothing afterwards.
func (s *Session) Drain() {
	s.closing.step = max(s.closing.step, draining)
	if s.state != Open && s.Sender.Idle() {
		s.End(nil)
	}
}

// Flush is for a session that will be ended with no goodbye. It reports whether that would now
// lose nothing that could still be delivered.
func (s *Session) Flush() (done bool) {
	s.closing.step = max(s.closing.step, flushing)
	if s.state == Open {
		return s.Sender.Idle() && s.InDoubt() == 0 && s.link.enc.idle()
	}
	s.Sender.sort(0)
	for _, messages := range [...]iter.Seq[*Envelope]{s.Sender.unacked.All, s.Sender.queue.sorted} {
		for e := range messages {
			if e.Header.Kind == wire.KindPlain {
				return false
			}
		}
	}
	return true
}

// InDoubt returns how many one-way messages, at most, have been written and may not have arrived.
// A lossless session keeps those, and so has none. Of Ceph nothing can be known.
func (s *Session) InDoubt() int {
	if s.id.peer.IsCeph() {
		return 0
	}
	return s.Sender.inDoubt()
}

// WroteAll reports whether the socket's writing half should be closed once
// [Link.Out] is empty.
func (s *Session) WroteAll() bool { return s.closing.step == saidGoodbye }

// Delivered reports whether the peer is known to have every message that was
// written to it. Over a lossy session that is known only if it has said so since.
func (s *Session) Delivered() bool { return s.Sender.acked == s.Sender.sent }

// writeFarewell writes what is due of an open session's end.
func (s *Session) writeFarewell(now Time, l *Link) {
	c := &s.closing
	if c.goingAwayDue && !l.peer.IsCeph() {
		l.send(c.goingAway)
	}
	if c.goingAwayDue = false; c.step == draining && s.Sender.Idle() {
		c.step, c.goodbyeAt = saidGoodbye, now
		if !l.peer.IsCeph() {
			l.send(&wire.Goodbye{Ack: s.Receiver.acks.take()})
		}
	}
}

// lingerDeadline is when an open session stops waiting for the peer to hang up.
func (s *Session) lingerDeadline() Time {
	if s.closing.step != saidGoodbye {
		return Never
	}
	// A peer on a slow link says nothing for as long as it takes to read a mark's worth.
	p := &s.Sender.writer.pacer
	if s.InDoubt() > 0 || !s.link.enc.idle() || p.marked > p.read && !s.Delivered() {
		return Never
	}
	return max(s.closing.goodbyeAt, s.link.liveness.lastHeard) + linger
}

func (s *Session) receiveGoodbye(f *wire.Goodbye) error {
	if err := s.Sender.acknowledged(f.Ack); err != nil {
		return err
	}
	switch {
	case s.closing.step == saidGoodbye:
		return nil // Both ends are closing, and each reads on to the other's end.
	case s.closing.step != notClosing && s.Sender.Idle() && s.Lossless():
		s.End(nil)
		return nil
	}
	return ErrPeerClosed
}
