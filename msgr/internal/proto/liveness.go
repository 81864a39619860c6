package proto

import (
	"fmt"
	"time"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

const (
	// minHeartbeat keeps a peer from asking for heartbeats without pause.
	minHeartbeat = 5 * time.Millisecond
	// heartbeatSlots is how many times in each interval heartbeats may fall due.
	// The links that share a slot share a wake-up.
	heartbeatSlots = 4
	// minPayloadRate is the least that a peer must send, in bytes a second,
	// to keep the memory reserved for its payload.
	minPayloadRate = 1024
)

// liveness is what an open link knows of its peer's life, and shows of its own.
type liveness struct {
	link *Link
	// received counts bytes, from the start of the link.
	received                           uint64
	lastHeard, lastSent, lastHeartbeat Time
	// patience is a little under Config.Liveness, so that a death is reported within that.
	interval, patience time.Duration
	// paused says that the driver has stopped reading.
	paused bool
	// timed says that the driver's timer covers these deadlines, and that none can come sooner.
	timed bool

	probe cephProbe
	// payload is as of the start of the one that is arriving, or of its last check.
	payload progress
}

// progress is how far a link had come at some time.
type progress struct {
	at       Time
	received uint64
	// These are the last message from the peer, and how much of ours it had read.
	lastMessage wire.Seq
	delivered   uint64
}

func (v *liveness) start(now Time) {
	peer, own := &v.link.peer, v.link.config.Liveness
	v.lastHeard, v.lastSent, v.lastHeartbeat = now, now, now
	v.patience, v.probe = own-own/32, newCephProbe(v.link)
	// Our own heartbeats go one way. Ceph's keepalives need time for an echo.
	if v.interval = peer.Offer.Liveness / 2; peer.IsCeph() {
		v.interval = own / 3
	}
	v.interval = min(max(v.interval, minHeartbeat), time.Hour)
}

func (v *liveness) heard(now Time, n int) {
	v.lastHeard = now
	v.received += uint64(n)
}

func (v *liveness) setPaused(now Time, paused bool) {
	if v.paused && !paused {
		v.lastHeard, v.payload.at = now, now
	}
	v.paused, v.timed = paused, false
}

func (v *liveness) excuse(now Time, pause time.Duration) {
	v.lastHeard, v.payload.at = min(v.lastHeard+pause, now), min(v.payload.at+pause, now)
}

func (v *liveness) deadline() Time { return min(v.heartbeatAt(), v.silentAt(), v.payloadCheckAt()) }

// expire follows the deadline.
func (v *liveness) expire(now Time) error {
	switch {
	case now >= v.silentAt():
		return fmt.Errorf("%w: nothing heard for %v", ErrUnresponsive, (now - v.lastHeard).Round(time.Millisecond))
	case now >= v.payloadCheckAt():
		return v.checkPayload(now)
	}
	v.heartbeat(now)
	v.link.dec.shrink()
	return nil
}

// silentAt is when the peer has sent nothing for too long.
func (v *liveness) silentAt() Time {
	switch l := v.link; {
	case v.paused:
		return Never
	case l.peer.Linux || v.probe.mayBeThrottled(&l.session.Sender):
		return v.lastHeard + max(v.patience, cephIdleLimit)
	default:
		return v.lastHeard + v.patience
	}
}

func (v *liveness) heartbeatAt() Time {
	from := v.lastSent
	if v.link.peer.IsCeph() { // It speaks only when it is asked to.
		from = min(from, max(v.lastHeard, v.lastHeartbeat))
	}
	due := from + v.interval
	return due - due%(v.interval/heartbeatSlots)
}

func (v *liveness) heartbeat(now Time) {
	s := v.link.session
	v.lastSent, v.lastHeartbeat = now, now
	v.probe.send(now, s.Sender.sent)
	if v.link.peer.Linux {
		// An ACK gets no answer, but a host that has restarted resets the socket.
		s.Receiver.acks.due = true
	} else {
		s.control.heartbeat = true
	}
}

func (v *liveness) progress(now Time) progress {
	s := v.link.session
	return progress{now, v.received, s.Receiver.acks.received, s.Sender.writer.pacer.read}
}

// expectPayload starts a payload's clock, unless that runs already for a transfer.
func (v *liveness) expectPayload(now Time) {
	if !v.link.session.Receiver.inTransfer() {
		v.payload = v.progress(now)
	}
}

func (v *liveness) payloadCheckAt() Time {
	if v.paused || !v.link.session.Receiver.InPayload() {
		return Never
	}
	return v.payload.at + v.patience
}

// checkPayload returns an error if a payload has all but stopped, and for no good reason. A transfer
// gives way to other messages, and waits for our echoes, which may be behind our own bulk.
func (v *liveness) checkPayload(now Time) error {
	s, was, is := v.link.session, v.payload, v.progress(now)
	v.payload = is
	got := is.received - was.received
	busy := is.lastMessage != was.lastMessage || is.delivered != was.delivered || s.Sender.writer.pacer.marks.Len() > 0
	if float64(got) >= minPayloadRate*v.patience.Seconds() || s.Receiver.inTransfer() && busy {
		return nil
	}
	return fmt.Errorf("%w: it stalled in a payload, sending %d bytes in %v", ErrUnresponsive, got, (now - was.at).Round(time.Millisecond))
}
