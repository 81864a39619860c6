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

	core coreSharer

	procs     int
	procsRead time.Duration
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
	s.inGap = false
}

// idle begins a gap, unless one has begun.
func (s *spinner) idle(now time.Duration) {
	if s.inGap {
		return
	}
	s.inGap, s.gapStart, s.core.lastOffer, s.spun = true, now, now, false
	if now-s.procsRead > time.Second {
		s.procs, s.procsRead = runtime.GOMAXPROCS(0), now
	}
}

// again notes a turn that found nothing, and reports whether to look again.
func (s *spinner) again(now time.Duration) bool {
	s.idle(now)
	if now-s.gapStart >= s.patience(now) {
		return false
	}
	s.spun = true
	if s.core.offers(now) {
		yieldCore()
	}
	return true
}

// patience is for how long to spin in one gap.
func (s *spinner) patience(now time.Duration) time.Duration {
	switch {
	case s.procs == 1 && now < s.core.crowdedUntil: // There may be just one core, which its peer needs.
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
func (s *spinner) eager() bool { return s.hopeful() && !s.core.shared }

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
