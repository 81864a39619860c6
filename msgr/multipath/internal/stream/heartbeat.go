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

	// After idleTicks with no traffic, heartbeats come that many times slower.
	// After dormantTicks they come dormantFactor times slower than at first.
	// Traffic restores them at once, so failover takes no longer for it.
	idleTicks     = 10
	dormantTicks  = 40
	dormantFactor = 50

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

// pulse is the state of the heartbeat timer.
type pulse struct {
	calm    int    // ticks since there was traffic
	traffic uint64 // the sum of both offsets at the last tick
}

// health is what heartbeats have found out about a link.
type health struct {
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

// Tick sends heartbeats and judges the paths. It takes the time since the last tick,
// less our own pauses, and returns the time until the next.
func (s *Stream) Tick(passed time.Duration) time.Duration {
	// An idle socket's long wait must not close a path that has missed one heartbeat.
	passed = min(passed, s.config.Heartbeat)
	deaf := s.relieve()
	busy := s.traffic != s.sent+s.next || s.segments.len > 0 || s.starved || s.ended && !s.endSeen
	s.traffic = s.sent + s.next
	for _, p := range s.up {
		// On an idle path, the dialler's heartbeats do for both ends.
		spared := s.calm >= idleTicks && !s.announces && p.heard
		if s.judge(p, passed, deaf); p.link == nil {
			continue
		}
		if p.asked = !spared; p.asked {
			s.beat(p)
		}
		busy = busy || p.silent > 0 || p.stalled || p.off != p.end
	}
	s.elect(false)
	s.driver.Wake()
	if s.calm = min(s.calm+1, dormantTicks); busy {
		s.calm = 0
	}
	switch {
	case s.calm < idleTicks:
		return s.config.Heartbeat
	case s.calm < dormantTicks:
		s.segments.trim()
		return idleTicks * s.config.Heartbeat
	}
	return dormantFactor * s.config.Heartbeat
}

// rouse returns heartbeats to their full rate.
func (s *Stream) rouse() {
	if s.calm >= idleTicks {
		s.calm = 0
		s.driver.Rouse()
	}
}

// judge counts an interval for or against p. Any byte from the peer shows that
// the path lives, so one whose heartbeats queue behind data is not blamed. Nor
// is one that we are not reading, or are deaf to for want of memory.
func (s *Stream) judge(p *Path, passed time.Duration, deaf bool) {
	if p.heard || p.held {
		p.silent = 0
	} else if p.asked {
		p.silent += passed
	}
	if p.moved || p.inFlight() == 0 {
		p.stuck = 0
	} else if p.loaded && p.told {
		p.stuck += passed
	}
	p.loaded, p.heard, p.told, p.moved = p.inFlight() > 0, false, false, false

	beat := s.config.Heartbeat
	allowance := (2 * max(p.latency, p.trips[0])).Truncate(beat)
	limit := time.Duration(s.config.MaxMisses)*beat + allowance
	if p.latency == 0 {
		limit += s.config.FirstTrip
	}
	if deaf {
		p.silent = min(p.silent, limit-beat)
	}
	if silent := p.silent.Round(beat); silent >= limit {
		s.Drop(p.slot, fmt.Errorf("no answer to heartbeats for %v: %w", silent, os.ErrDeadlineExceeded))
	} else if stalled := max(silent, p.stuck.Round(beat)) >= stallBeats*beat+allowance; p.greeted && stalled != p.stalled {
		p.stalled = stalled
		s.regroup()
		s.driver.Stalled(p.slot, stalled)
	}
}

// beat sends p's heartbeat: a ping if one can leave, and else a bare request
// for an ack.
func (s *Stream) beat(p *Path) {
	if !p.pinging {
		s.owe(p, frame.Ping)
	}
	p.solicit = true
	s.owe(p, frame.Ack)
	if p.owed&timed == 0 || s.quiet(p) {
		return
	}
	if now := s.driver.Now(); now >= p.nextDrain {
		p.draining = true
		p.nextDrain = now + max(drainTrips*p.latency, s.config.Heartbeat*3/2)
	}
}

// quiet reports whether a timed frame may leave on p. Both legs of a round trip
// wait until the path is empty in their direction, so latency is the path's own
// and not its load's. A lone path has nothing to be compared with.
func (s *Stream) quiet(p *Path) bool { return !s.shared() || p.inFlight() <= quietBytes }

// measure takes in a pong that the peer held back for the given time.
func (s *Stream) measure(p *Path, held time.Duration) error {
	if !p.pinging || held < 0 {
		return fmt.Errorf("%w: a pong that answers no ping", frame.ErrMalformed)
	}
	p.pinging = false
	trip := s.driver.Now() - p.pingSent - held
	if trip <= 0 {
		trip = 1 // The clocks differ in rate.
	}
	first := p.latency == 0
	copy(p.trips[1:], p.trips[:])
	p.trips[0] = trip
	known := p.trips[:]
	if i := slices.Index(known, 0); i >= 0 {
		known = known[:i]
	}
	p.latency = slices.Min(known)
	if first {
		s.elect(true)
	}
	return nil
}
