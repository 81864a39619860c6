package proto

import (
	"fmt"
	"time"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

const (
	// minPayloadRate is the least that a peer must send, in bytes a second,
	// to keep the memory reserved for its payload.
	minPayloadRate = 1024
	// minBeat keeps a peer from asking for heartbeats without pause.
	minBeat = 5 * time.Millisecond
	// beatSlots is how many times in each interval heartbeats may fall due.
	// The links that share a slot share a wake-up.
	beatSlots = 4
)

// pulse is what an open link knows of its peer's liveness, and shows of its own.
type pulse struct {
	lastHeard, lastSent, lastProbe Time
	beat                           time.Duration
	beatDue                        bool
	paused                         bool
	backlog                        backlog
	// timed says that the driver's timer covers these deadlines, and that none can come sooner.
	timed bool

	// What has arrived of the current payload since it was last checked.
	payloadSince Time
	payloadBytes int
	payloadAfter wire.Seq // the last message before that
}

func (l *Link) startPulse(now Time) {
	l.lastHeard, l.lastSent, l.lastProbe = now, now, now
	l.backlog = newBacklog(l)
	// Our own heartbeats go one way. Ceph's keepalives need time for an echo.
	l.beat = l.config.Liveness / 3
	if l.peer.Has(wire.ExtCredits) {
		l.beat = l.peer.Offer.Liveness / 2
	}
	l.beat = min(max(l.beat, minBeat), time.Hour)
}

func (p *pulse) heard(now Time, n int) {
	p.lastHeard = now
	p.payloadBytes += n
}

func (p *pulse) startPayload(now Time) { p.payloadSince, p.payloadBytes = now, 0 }

// SetPaused says whether the driver has stopped reading. Meanwhile the peer's
// silence is our doing, and is not held against it.
func (l *Link) SetPaused(now Time, paused bool) {
	if l.paused && !paused {
		l.lastHeard = now
		l.startPayload(now)
	}
	l.paused, l.timed = paused, false
}

// Unblocked says that a full socket has taken more bytes. A throttled Ceph peer
// answers no keepalives, so this is its only sign of life.
func (l *Link) Unblocked(now Time) {
	if !l.peer.Has(wire.ExtCredits) {
		l.lastHeard = now
	}
}

// patience is a little under the liveness time, so that a death is reported
// within it.
func (l *Link) patience() time.Duration { return l.config.Liveness - l.config.Liveness/32 }

// silenceLimit is how long the peer may send nothing.
func (l *Link) silenceLimit() time.Duration {
	if l.maySilenceBeHealthy() {
		return max(l.patience(), cephIdleLimit)
	}
	return l.patience()
}

func (l *Link) nextBeat() Time {
	from := l.lastSent
	if !l.peer.Has(wire.ExtCredits) {
		from = min(from, max(l.lastHeard, l.lastProbe))
	}
	beat := l.beat
	if l.paused { // Only a write can find out that the peer has gone.
		beat = min(beat, max(l.config.Liveness/3, minBeat))
	}
	due := from + beat
	return due - due%(beat/beatSlots)
}

// Deadline returns when Expire is next needed. A link that has a session is
// covered by the session's Deadline and Expire.
func (l *Link) Deadline() Time {
	switch l.phase {
	case phaseFailed:
		return Never
	case phaseOpen:
	default:
		return l.shake.deadline
	}
	deadline := min(l.nextBeat(), l.renewal.deadline())
	if !l.paused {
		deadline = min(deadline, l.lastHeard+l.silenceLimit())
		if l.HoldsMemory() {
			deadline = min(deadline, l.payloadSince+l.patience())
		}
	}
	return deadline
}

// Expire does what is due.
func (l *Link) Expire(now Time) {
	switch {
	case now < l.Deadline():
	case l.phase != phaseOpen:
		l.Fail(now, fmt.Errorf("%w: the handshake was still at the %v step after %v", ErrUnresponsive, l.phase, l.config.HandshakeTimeout))
	case !l.paused && now >= l.lastHeard+l.silenceLimit():
		l.Fail(now, fmt.Errorf("%w: nothing heard for %v", ErrUnresponsive, (now-l.lastHeard).Round(time.Millisecond)))
	case now >= l.renewal.deadline():
		l.expireRenewal(now)
	default:
		l.checkPayload(now)
		if now >= l.nextBeat() {
			l.askForBeat(now)
			l.dec.shrink()
		}
	}
}

func (l *Link) askForBeat(now Time) {
	l.lastSent, l.lastProbe = now, now
	l.backlog.probe(now, l.session.outSeq)
	if l.peer.Linux {
		// An ACK gets no answer, but a host that has restarted resets the socket.
		l.session.ackDue = true
		return
	}
	l.beatDue = true
}

func (l *Link) checkPayload(now Time) {
	if l.paused || !l.HoldsMemory() || now < l.payloadSince+l.patience() {
		return
	}
	// Its fragments may be giving way to more urgent messages.
	overtaken := l.session.inSeq != l.payloadAfter
	l.payloadAfter = l.session.inSeq
	if (!overtaken || len(l.arriving) == 0) && float64(l.payloadBytes) < minPayloadRate*l.patience().Seconds() {
		l.Fail(now, fmt.Errorf("%w: it stalled in a payload of %d bytes, sending %d in %v",
			ErrUnresponsive, l.dec.bodySize, l.payloadBytes, (now-l.payloadSince).Round(time.Millisecond)))
	}
	l.startPayload(now)
}
