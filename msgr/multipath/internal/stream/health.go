package stream

import (
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/asyncmsgr/asyncmsgr/msgr/multipath/internal/frame"
)

const (
	// stallBeats is for how many heartbeats, beyond two round trips, a path
	// may make no progress before its segments go by another.
	stallBeats = 2

	// A ping or pong that follows at most quietBytes has waited in no queue
	// of our making.
	quietBytes = 2 << 10

	// Draining a path idles it for a round trip, so it is done at most once in
	// drainTrips of them, and not on every heartbeat.
	drainTrips = 32

	// A path's latency is the least of its latest few round trips, since noise
	// only ever adds.
	samples = 3
)

// A health is what heartbeats have found out about a link.
type health struct {
	path    *Path
	greeted bool // a frame has arrived
	stalled bool

	asked  bool // the last tick sent something that needs an answer
	heard  bool // bytes have arrived since
	silent time.Duration

	loaded bool // there were bytes in flight at the last tick
	told   bool // a frame has arrived since
	moved  bool // and has acknowledged some
	stuck  time.Duration

	pinging            bool
	pingSent, pingCame time.Duration
	draining           bool // no data is sent until the timed frames have left
	nextDrain          time.Duration

	trips   [samples]time.Duration // latest first
	latency time.Duration
}

// judge counts the time that has passed for or against the path. Any byte from the peer
// shows that it lives, so one whose heartbeats queue behind data is not blamed. Nor
// is one that we are not reading, or cannot read for want of memory.
func (h *health) judge(passed time.Duration, unreadable bool) {
	p, s := h.path, h.path.stream
	if h.heard || p.in.held {
		h.silent = 0
	} else if h.asked {
		h.silent += passed
	}
	if h.moved || p.out.inFlight() == 0 {
		h.stuck = 0
	} else if h.loaded && h.told {
		h.stuck += passed
	}
	h.loaded, h.heard, h.told, h.moved = p.out.inFlight() > 0, false, false, false

	beat := s.config.Heartbeat
	allowance := (2 * max(h.latency, h.trips[0])).Truncate(beat)
	limit := time.Duration(s.config.MaxMisses)*beat + allowance
	if h.latency == 0 {
		limit += s.config.FirstTrip
	}
	if unreadable {
		h.silent = min(h.silent, limit-beat)
	}
	if silent := h.silent.Round(beat); silent >= limit {
		p.drop(fmt.Errorf("no answer to heartbeats for %v: %w", silent, os.ErrDeadlineExceeded))
	} else if stalled := max(silent, h.stuck.Round(beat)) >= stallBeats*beat+allowance; h.greeted && stalled != h.stalled {
		h.stalled = stalled
		s.chooser.regroup()
		s.driver.Stalled(p.slot, stalled)
	}
}

// beat sends a heartbeat: a ping if one can leave, and else a bare request for an ack.
func (h *health) beat() {
	s, out := h.path.stream, &h.path.out
	if !h.pinging {
		out.tell(frame.Ping)
	}
	out.wantsAck = true
	out.tell(frame.Ack)
	if out.due&timed == 0 || h.quiet() {
		return
	}
	if now := s.driver.Now(); now >= h.nextDrain {
		h.draining = true
		h.nextDrain = now + max(drainTrips*h.latency, s.config.Heartbeat*3/2)
	}
}

// quiet reports whether a timed frame may leave. Both legs of a round trip
// wait until the path is empty in their direction, so latency is the path's own
// and not its load's. A lone path has nothing to be compared with.
func (h *health) quiet() bool {
	return !h.path.stream.paths.several() || h.path.out.inFlight() <= quietBytes
}

// measure takes in a pong that the peer held back for the given time.
func (h *health) measure(held time.Duration) error {
	if !h.pinging || held < 0 {
		return fmt.Errorf("%w: a pong that answers no ping", frame.ErrMalformed)
	}
	s, first := h.path.stream, h.latency == 0
	trip := max(s.driver.Now()-h.pingSent-held, 1) // The clocks may differ in rate.
	copy(h.trips[1:], h.trips[:])
	h.trips[0], h.pinging = trip, false
	if first {
		h.trips = [samples]time.Duration(slices.Repeat(h.trips[:1], samples))
	}
	if h.latency = slices.Min(h.trips[:]); first {
		s.chooser.elect(true)
	}
	return nil
}
