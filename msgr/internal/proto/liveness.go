package proto

import (
	"fmt"
	"time"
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

// liveness is what an open link knows of its peer's life, and shows of its own.
type liveness struct {
	lastHeard, lastSent, lastProbe Time
	// patience is a little under Config.Liveness, so that a death is reported within that.
	beat, patience time.Duration
	// probes says that the peer is Ceph, which speaks only when it is asked to.
	probes bool
	probe  cephProbe
	// paused says that the driver has stopped reading.
	paused bool
	// timed says that the driver's timer covers these deadlines, and that none can come sooner.
	timed bool

	// received counts bytes. It was payloadFrom when the current payload was last checked.
	received, payloadFrom uint64
	payloadSince          Time
	payloadTraffic        uint64
}

func (v *liveness) start(now Time, own time.Duration, peer *Peer) {
	v.lastHeard, v.lastSent, v.lastProbe = now, now, now
	v.patience, v.probes = own-own/32, peer.IsCeph()
	// Our own heartbeats go one way. Ceph's keepalives need time for an echo.
	if v.beat = peer.Offer.Liveness / 2; v.probes {
		v.beat = own / 3
	}
	v.beat = min(max(v.beat, minBeat), time.Hour)
}

func (v *liveness) heard(now Time, n int) {
	v.lastHeard = now
	v.received += uint64(n)
}

func (v *liveness) startPayload(now Time) { v.payloadSince, v.payloadFrom = now, v.received }

func (v *liveness) setPaused(now Time, paused bool) {
	if v.paused && !paused {
		v.lastHeard = now
		v.startPayload(now)
	}
	v.paused, v.timed = paused, false
}

func (v *liveness) excuse(now Time, pause time.Duration) {
	v.lastHeard, v.payloadSince = min(v.lastHeard+pause, now), min(v.payloadSince+pause, now)
}

func (v *liveness) nextBeat() Time {
	from := v.lastSent
	if v.probes {
		from = min(from, max(v.lastHeard, v.lastProbe))
	}
	due := from + v.beat
	return due - due%(v.beat/beatSlots)
}

// checkPayload returns an error if a payload has all but stopped. It may have had a reason to.
func (v *liveness) checkPayload(now Time, excused bool) error {
	got, took := v.received-v.payloadFrom, now-v.payloadSince
	v.startPayload(now)
	if excused || float64(got) >= minPayloadRate*v.patience.Seconds() {
		return nil
	}
	return fmt.Errorf("%w: it stalled in a payload, sending %d bytes in %v", ErrUnresponsive, got, took.Round(time.Millisecond))
}
