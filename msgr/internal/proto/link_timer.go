package proto

import (
	"fmt"
	"time"
)

// This file is what a link does as time passes.

// SetPaused says whether the driver has stopped reading. Meanwhile the peer's
// silence is our doing, and is not held against it.
func (l *Link) SetPaused(now Time, paused bool) { l.life.setPaused(now, paused) }

// Unblocked says that a full socket has taken more bytes. A throttled Ceph peer
// answers no keepalives, so this is its only sign of life.
func (l *Link) Unblocked(now Time) {
	if l.peer.IsCeph() {
		l.life.lastHeard = now
	}
}

// silentAt is when an open link's peer has sent nothing for too long.
func (l *Link) silentAt() Time {
	switch life := &l.life; {
	case life.paused:
		return Never
	case l.peer.Linux || life.probe.mayBeThrottled(&l.session.Sender):
		return life.lastHeard + max(life.patience, cephIdleLimit)
	default:
		return life.lastHeard + life.patience
	}
}

// payloadDueAt is when to see that an open link's payload is moving.
func (l *Link) payloadDueAt() Time {
	if l.life.paused || !l.session.Receiver.InPayload() {
		return Never
	}
	return l.life.payloadSince + l.life.patience
}

// Deadline returns when Expire is next needed. A link that has a session is
// covered by the session's Deadline and Expire.
func (l *Link) Deadline() Time {
	switch l.phase {
	case phaseFailed:
		return Never
	case phaseOpen:
		return min(l.life.nextBeat(), l.renewal.deadline(), l.silentAt(), l.payloadDueAt())
	default:
		return l.shake.deadline
	}
}

// Expire does what is due.
func (l *Link) Expire(now Time) {
	switch life := &l.life; {
	case now < l.Deadline():
	case l.phase != phaseOpen:
		l.Fail(now, fmt.Errorf("%w: the handshake was still at the %v step after %v", ErrUnresponsive, l.phase, l.config.HandshakeTimeout))
	case now >= l.silentAt():
		l.Fail(now, fmt.Errorf("%w: nothing heard for %v", ErrUnresponsive, (now-life.lastHeard).Round(time.Millisecond)))
	case now >= l.renewal.deadline():
		l.expireRenewal(now)
	case now >= l.payloadDueAt():
		in := &l.session.Receiver
		overtaken := in.acks.received != life.payloadAfter && len(in.arrivals.byID) > 0
		life.payloadAfter = in.acks.received
		if err := life.checkPayload(now, overtaken); err != nil {
			l.Fail(now, err)
		}
	default:
		l.askForBeat(now)
		l.dec.shrink()
	}
}

func (l *Link) askForBeat(now Time) {
	s := l.session
	l.life.lastSent, l.life.lastProbe = now, now
	l.life.probe.send(now, s.Sender.sent)
	if l.peer.Linux {
		// An ACK gets no answer, but a host that has restarted resets the socket.
		s.Receiver.acks.due = true
	} else {
		s.control.beat = true
	}
}
