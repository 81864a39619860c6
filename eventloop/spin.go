package eventloop

import (
	"runtime"
	"sync/atomic"
	"time"
)

const (
	// A gap is short if spinning through it costs less than a sleep and a wake-up do, which is
	// half of the limit. That earns one point, and any other gap costs missPenalty. The loop
	// spins from spinScore, which requests that come at random seldom reach. From sureScore it
	// spins for the whole limit, so that one hiccup does not set both ends sleeping. Below that a
	// miss costs double.
	spinScore   = 8
	sureScore   = 16
	maxScore    = 32
	missPenalty = 3

	// shareInterval is how often a spinning loop offers its core to other
	// threads, one of which may be the peer that it is waiting for. Once an
	// offer is taken up, the loop makes one whenever it has nothing to do.
	shareInterval = 10 * time.Microsecond
	// An offer that is shorter than takenAfter was not taken up. A longer one may
	// only have been slow, so the kernel is asked, at most each shareInterval.
	takenAfter = 2 * time.Microsecond

	// An offer that lasts this long means that another thread took the core
	// for a time slice. A sleeper would have been woken ahead of it.
	crowdedPause = time.Millisecond
	minBackoff   = time.Millisecond
	maxBackoff   = 500 * time.Millisecond

	// yieldInterval is how often a busy loop yields to other goroutines, if
	// loops have all the processors. If not, a yield would only wake a thread
	// for nothing, which can cost more than the runtime's preemption does.
	yieldInterval = 50 * time.Microsecond
)

// awake counts the loops of this process that are not asleep.
var awake atomic.Int32

// A spinner decides whether to wait for the next event by spinning.
type spinner struct {
	limit time.Duration
	score int

	// A gap is the time between two turns that found work.
	inGap    bool
	gapStart time.Duration
	spun     bool // in this gap
	spinning bool

	lastOffer time.Duration
	offered   bool // at the last look
	shared    bool // the last offer was taken up
	lastAsked time.Duration
	switches  int64 // the kernel's answer then

	backoff, crowdedUntil time.Duration

	procs     int
	procsRead time.Duration
}

// look notes the start of a turn.
func (s *spinner) look(now time.Duration) {
	if !s.offered {
		return
	}
	pause := now - s.lastOffer
	switch s.offered = false; {
	case pause <= takenAfter:
		s.shared = false
	case !s.shared || now-s.lastAsked >= shareInterval:
		switches := coreSwitches()
		s.shared, s.switches, s.lastAsked = switches != s.switches, switches, now
	}
	// Back off if the core is oversubscribed, for twice as long each time that
	// it still is.
	if pause > crowdedPause {
		if now-s.crowdedUntil > 4*pause {
			s.backoff = 0
		}
		s.backoff = min(max(2*s.backoff, minBackoff), maxBackoff)
		s.crowdedUntil = now + s.backoff
	}
}

// worked notes a turn that found work, which ends the gap if there was one.
func (s *spinner) worked(now time.Duration) {
	if !s.inGap {
		return
	}
	switch gap := now - s.gapStart; {
	case gap <= s.limit/2 || !s.spun && gap <= s.limit: // One that we slept in includes the time that waking took.
		s.score = min(s.score+1, maxScore)
	case s.score >= sureScore:
		s.score -= missPenalty
	default:
		s.score = max(s.score-2*missPenalty, 0)
	}
	s.inGap, s.spinning = false, false
}

// idle begins a gap, unless one has begun.
func (s *spinner) idle(now time.Duration) {
	if s.inGap {
		return
	}
	s.inGap, s.gapStart, s.lastOffer, s.spun = true, now, now, false
	if now-s.procsRead > time.Second {
		s.procs, s.procsRead = runtime.GOMAXPROCS(0), now
	}
}

// again notes a turn that found nothing, and reports whether to look again.
func (s *spinner) again(now time.Duration) bool {
	s.idle(now)
	s.spinning = now-s.gapStart < s.patience() && now >= s.crowdedUntil
	s.spun = s.spun || s.spinning
	if s.spinning && (s.shared || now-s.lastOffer >= shareInterval) {
		s.lastOffer, s.offered = now, true
		yieldCore()
	}
	return s.spinning
}

// patience is for how long to spin in one gap.
func (s *spinner) patience() time.Duration {
	switch {
	case s.score >= sureScore:
		return s.limit
	case s.hopeful():
		return s.limit / 2
	}
	return 0
}

// hopeful reports whether the next event is expected soon.
func (s *spinner) hopeful() bool { return s.score >= spinScore }

// eager is hopeful, if the core is ours to look for that event with.
func (s *spinner) eager() bool { return s.hopeful() && !s.shared }

// crowdsGoroutines reports whether other goroutines may be waiting for the
// loop's processor.
func (s *spinner) crowdsGoroutines() bool { return int(awake.Load()) >= s.procs }

// Waited returns how long the loop had nothing to do before this turn's work. A callback that
// can start the far end sooner, at a lower cost than that, should. Call it on the loop.
func (l *Loop) Waited() time.Duration {
	if s := &l.spin; s.inGap {
		return l.now - s.gapStart
	}
	return 0
}
