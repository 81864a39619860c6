package eventloop

import (
	"sync/atomic"
	"time"
)

// This file lets a busy loop wait for the callers that it has woken, which are about to come back
// with their next requests. The last of them runs it, and so writes all of those at once. Meanwhile
// it is left to the watchdog.

const (
	// A reservation is kept if they are all back within leastWait, and waitEach more for each.
	leastWait = 30 * time.Microsecond
	waitEach  = 4 * time.Microsecond

	// One that is not costs about what keptPerMiss save. After a miss that comes sooner than that,
	// the loop goes without for pauseGrowth times as long as it last did.
	keptPerMiss = 8
	pauseGrowth = 4
	minPause    = 250 * time.Microsecond
	maxPause    = 250 * time.Millisecond
)

// A reservation is a loop's state of waiting for its guests.
type reservation struct {
	// expected counts the goroutines that have been woken, and have not come back.
	expected atomic.Int32

	// The baton guards the rest. Woken counts all that it was made for, and due is zero unless the
	// loop is reserved.
	woken, kept        int
	due                time.Duration
	pause, pausedUntil time.Duration
}

// expect notes that a goroutine is being woken, which may well call Await again at once.
func (l *Loop) expect() {
	if r := &l.reservation; l.canBeLeft() && l.now >= r.pausedUntil && !l.epoll.quiet() {
		r.expected.Add(1)
		r.woken++
	}
}

// arrive counts a goroutine that has come back, and reports whether it is the last.
func (r *reservation) arrive() (last bool) { return r.expected.Load() > 0 && r.expected.Add(-1) <= 0 }

func (l *Loop) wantsReservation() bool {
	return l.reservation.expected.Load() > 0 && len(l.errands) == 0 && !l.closing.Load()
}

// reserve lets go of the baton, and leaves the loop to those that it expects.
func (l *Loop) reserve() {
	r := &l.reservation
	l.readied, r.due = false, time.Since(l.epoch)+leastWait+time.Duration(r.woken)*waitEach
	l.published.store(&l.counts)
	l.epoll.mute(true)
	l.visiting.Store(true)
	l.stepOut(leastAbsence + time.Duration(r.woken)*waitEach)
	if r.expected.Load() <= 0 && l.borrowIfLeft() { // The last one has found the baton taken.
		l.stepIn()
		l.endVisit()
	}
}

// endReservation is called by whoever has taken the baton to run the loop, and has read the clock.
func (l *Loop) endReservation() {
	r := &l.reservation
	if r.woken == 0 {
		return
	}
	r.expected.Store(0)
	switch due := r.due; {
	case due == 0:
	case l.now <= due:
		r.kept++
	default:
		if r.kept >= keptPerMiss {
			r.pause = 0
		}
		r.kept, r.pause = 0, min(max(pauseGrowth*r.pause, minPause), maxPause)
		r.pausedUntil = l.now + r.pause
	}
	r.woken, r.due = 0, 0
}
