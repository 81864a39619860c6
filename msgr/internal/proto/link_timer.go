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

// startPayload starts the clock of a payload, unless it runs already for a transfer.
func (l *Link) startPayload(now Time) {
	if len(l.session.Receiver.arrivals.byID) == 0 {
		l.life.startPayload(now)
		l.life.payloadTraffic = l.session.traffic()
	}
}

// traffic changes when a message arrives, or the peer reads more of our bulk.
func (s *Session) traffic() uint64 {
	return uint64(s.Receiver.acks.received) + s.Sender.writer.pacer.read
}

// transfersMayWait reports whether the peer's transfers have had a reason to wait since the last call. They
// give way to other messages, and need our echoes, which may be behind our own bulk.
func (l *Link) transfersMayWait() bool {
	s, before := l.session, l.life.payloadTraffic
	l.life.payloadTraffic = s.traffic()
	return len(s.Receiver.arrivals.byID) > 0 && (l.life.payloadTraffic != before || s.Sender.writer.pacer.marks.Len() > 0)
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
		if err := life.checkPayload(now, l.transfersMayWait()); err != nil {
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
