package eventloop

import (
	"runtime"
	"time"
)

const (
	// A gap that spinning covers, or would have covered, earns one point and
	// any other gap costs missPenalty. The loop spins while its score is at
	// least spinScore, so a request and its reply between long silences never
	// set it spinning.
	maxScore    = 16
	spinScore   = 4
	missPenalty = 3

	// shareInterval is how often a spinning loop offers its core to other
	// threads, one of which may be the peer that it is waiting for.
	shareInterval = 8 * time.Microsecond

	// A pause this long between two looks means that another thread took the
	// core for a time slice. A sleeper would have been woken ahead of it.
	crowdedPause = time.Millisecond
	minBackoff   = time.Millisecond
	maxBackoff   = 500 * time.Millisecond

	// How often a busy loop yields to other goroutines: seldom if they have
	// processors of their own, since a yield wakes a thread for nothing.
	soleProcYield  = 50 * time.Microsecond
	spareProcYield = 4 * time.Millisecond
)

// A spinner decides whether to wait for the next event by spinning.
type spinner struct {
	limit time.Duration
	score int

	idle      bool
	idleSince time.Duration
	lastLook  time.Duration
	lastShare time.Duration
	spinning  bool

	backoff      time.Duration
	crowdedUntil time.Duration

	procs     int
	procsRead time.Duration
}

// worked notes a turn that found work, which ends the gap if there was one.
func (s *spinner) worked(now time.Duration) {
	if !s.idle {
		return
	}
	s.checkPause(now)
	s.idle, s.spinning = false, false
	if now-s.idleSince <= s.limit {
		s.score = min(s.score+1, maxScore)
	} else {
		s.score = max(s.score-missPenalty, 0)
	}
}

// again notes a turn that found nothing, and reports whether to look again.
func (s *spinner) again(now time.Duration) bool {
	if !s.idle {
		s.idle, s.idleSince, s.lastShare = true, now, now
	}
	s.checkPause(now)
	s.spinning = s.score >= spinScore && now-s.idleSince < s.limit && now >= s.crowdedUntil
	if s.spinning && now-s.lastShare >= shareInterval {
		s.lastShare = now
		yieldCore()
	}
	if s.procs == 0 || now-s.procsRead > time.Second {
		s.procs, s.procsRead = runtime.GOMAXPROCS(0), now
	}
	return s.spinning
}

// checkPause backs off if the core is oversubscribed, for twice as long each
// time that it still is.
func (s *spinner) checkPause(now time.Duration) {
	if s.spinning && now-s.lastLook > crowdedPause {
		if now-s.crowdedUntil > 4*(now-s.lastLook) {
			s.backoff = 0
		}
		s.backoff = min(max(2*s.backoff, minBackoff), maxBackoff)
		s.crowdedUntil = now + s.backoff
	}
	s.lastLook = now
}

func (s *spinner) yieldInterval() time.Duration {
	if s.procs == 1 {
		return soleProcYield
	}
	return spareProcYield
}
