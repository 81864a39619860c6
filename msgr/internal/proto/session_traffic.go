package proto

import (
	"time"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/room"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// This file is an open session's traffic: it gives each frame to the part that it is for, and
// gathers what those have to say.

// maxSignals bounds the signals that we keep for a peer. They need no room, and its own messages call
// them forth. A peer that keeps to its windows leaves only a few waiting for each stream.
const maxSignals = 1 << 19

var errSignalsUnread = wire.Malformed("the peer goes on sending, and has left over %d of our signals unread or unacknowledged", maxSignals)

// control is what is due of the small frames. Each is a flag until it is written, so a peer that
// does not read cannot make them pile up.
type control struct {
	// hurry says that we want an acknowledgement, and hurried is the last message that it was asked for.
	hurry   bool
	hurried wire.Seq
	// heartbeat asks for a sign of life, and ping for a keepalive.
	heartbeat, ping, pong bool
	pongStamp             wire.Stamp
}

// restart begins a new link. One of our own peers sends nothing until it has had our first notes.
func (c *control) restart(peer *Peer) { *c = control{heartbeat: !peer.IsCeph(), ping: c.ping} }

// Hurry asks the peer to acknowledge at once, because a sender is waiting for that.
func (s *Session) Hurry() { s.control.hurry = true }

// Ping sends a keepalive, whose answer is a Pong event.
func (s *Session) Ping(now Time) {
	s.control.ping = !s.id.peer.Linux // It would hang up.
	s.Wake(now)
}

// Review brings the intake up to date with what has been released and asked for. Call it
// before [Link.Fill], and also when there is no link, or it cannot write.
func (s *Session) Review(now Time) {
	if s.Receiver.intake.Due() != 0 {
		// A peer that does not read its answers gets no room for more calls.
		s.Receiver.review(now, s.Sender.answers > s.config.MaxAnswers)
	}
}

// A Path is what an open link has learnt of its way to the peer.
type Path struct {
	// RoundTrip is the least of late, or Never.
	RoundTrip time.Duration
	// Delivered and Received count bytes, from the start of the link.
	Delivered, Received uint64
}

// Path returns the open link's, or else one that knows nothing.
func (s *Session) Path() Path {
	if s.state != Open {
		return Path{RoundTrip: Never}
	}
	p := &s.Sender.writer.pacer
	return Path{p.roundTrip, p.read, s.link.liveness.received}
}

// SetDirect tells an open session that its link's stack bypasses the kernel, and so is a fast one.
func (s *Session) SetDirect() {
	if w := s.Sender.writer; w != nil && !w.ceph {
		w.pacer.setDirect()
	}
}

// fill writes what is due, and reports whether it stopped at the bound on output.
func (s *Session) fill(now Time, l *Link) (more bool) {
	e, w := &l.enc, s.Sender.writer
	before, limit := e.size(), w.pacer.outLimit
	if s.closing.step == saidGoodbye || before >= limit {
		return before >= limit
	}
	if e.midFrame() {
		e.continueTail()
	}
	if s.id.confirmed {
		if err := w.write(now); err != nil {
			l.Fail(now, err)
			return false
		}
	}
	more = e.size() >= limit
	if !e.midFrame() {
		s.writeControl(now, l)
	}
	if e.size() > before {
		l.liveness.lastSent = now
	}
	return more
}

func (s *Session) writeControl(now Time, l *Link) {
	c, acks := &s.control, &s.Receiver.acks
	if !l.peer.IsCeph() {
		s.writeNotes(now, l)
	} else if c.ping = c.ping || c.heartbeat; acks.due {
		l.send(&wire.Ack{Seq: acks.take()})
	}
	if c.pong {
		l.send(&wire.KeepaliveAck{Stamp: c.pongStamp})
	}
	if c.ping {
		l.send(&wire.Keepalive{Stamp: wire.StampOf(now)})
	}
	c.hurry, c.heartbeat, c.ping, c.pong = false, false, false, false
	if s.closing.goingAwayDue || s.closing.step == draining {
		s.writeFarewell(now, l)
	}
}

func (s *Session) writeNotes(now Time, l *Link) {
	c, out, acks := &s.control, &s.Sender, &s.Receiver.acks
	if s.Receiver.unsent.held {
		s.Review(now) // The answers may just have gone.
	}
	notes := out.writer.appendNotes(s.Receiver.appendNotes(s.work.notes[:0]), now)
	closing := s.closing.step != notClosing
	if (c.hurry || closing) && c.hurried < out.sent && (!out.unacked.Empty() || out.oneWays > 0) && !out.writer.grants.awaited {
		notes, c.hurried = wire.Note{Op: wire.OpHurry}.Append(notes), out.sent
	}
	if acks.due || c.heartbeat || (closing || len(notes) > 0) && acks.told < acks.received {
		notes = wire.Note{Op: wire.OpAck, Bytes: uint64(acks.take())}.Append(notes)
	}
	if len(notes) > 0 {
		s.work.notes = notes
		l.enc.control(wire.TagNotes, notes)
	}
}

// receive handles the frame that an open link has just decoded.
func (s *Session) receive(now Time, l *Link) (Step, error) {
	s.id.confirmed = true
	tag, segment := l.dec.preamble.Tag, l.dec.control
	switch {
	case tag == wire.TagMessage:
		return s.receiveMessage(now)
	case tag >= wire.TagNotes && l.peer.IsCeph():
		return Failed, l.unexpected(tag)
	case tag == wire.TagBundle:
		if err := l.dec.bundle.Parse(segment, s.config.maxBundled()); err != nil {
			return Failed, err
		}
		l.dec.nextBundled()
		return s.receiveMessage(now)
	case tag == wire.TagNotes:
		return carryOn, s.receiveNotes(now, segment)
	case tag == wire.TagBegin:
		return NeedMemory, s.Receiver.begin(segment)
	}
	frame, err := wire.ParseControl(tag, segment)
	if err != nil {
		return Failed, err
	}
	switch f := frame.(type) {
	case *wire.Ack:
		return carryOn, s.Sender.acknowledged(f.Seq)
	case *wire.Keepalive:
		s.control.pong, s.control.pongStamp = true, f.Stamp
		return carryOn, nil
	case *wire.KeepaliveAck:
		l.liveness.probe.answered(f.Duration())
		s.events.add(Event{Kind: Pong, Sent: f.Duration()})
		return Changed, nil
	case *wire.GoingAway:
		s.events.add(Event{Kind: PeerGoingAway, Vacated: f.Vacated})
		return Changed, nil
	case *wire.Goodbye:
		return carryOn, s.receiveGoodbye(f)
	}
	return Failed, l.unexpected(tag)
}

func (s *Session) receiveMessage(now Time) (Step, error) {
	if ack := s.Receiver.dec.message.Header.Ack; ack > s.Sender.acked {
		if err := s.Sender.acknowledged(ack); err != nil {
			return Failed, err
		}
	}
	if s.Sender.signals > maxSignals {
		return Failed, errSignalsUnread
	}
	if deliver, err := s.Receiver.take(now); !deliver {
		return carryOn, err
	}
	return GotMessage, nil
}

func (s *Session) receiveNotes(now Time, notes []byte) (err error) {
	w := s.Sender.writer
	if w.grants.awaited {
		w.grants.awaited = false
		s.Sender.queueAgain(now)
	}
	for len(notes) > 0 && err == nil {
		var n wire.Note
		if n, notes, err = wire.ParseNote(notes); err != nil {
			break
		}
		switch n.Op {
		case wire.OpAck:
			err = s.Sender.acknowledged(wire.Seq(n.Bytes))
		case wire.OpEcho:
			err = w.pacer.echoed(now, n.Bytes, wire.Micros(n.Messages))
		case wire.OpGrant:
			err = w.grants.grant(now, n.Level, room.Load{Bytes: int(n.Bytes), Messages: int(n.Messages)})
			w.queue.unpark()
		case wire.OpFull:
			w.full(n.Level)
			w.queue.unpark()
		default:
			err = s.Receiver.hear(now, n)
		}
	}
	return err
}
