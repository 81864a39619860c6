package eventloop

import (
	"sync/atomic"
	"time"
)

// This file lets a busy loop wait for the goroutines that it has woken, which are about to
// come back with more work, and then run it as its guests.
//
//	a turn wakes them ──→ reserved ──┬─ the last one comes back ──→ its visit
//	                                 └─ the watchdog ─────────────→ the loop's own goroutine
//
// Meanwhile nobody runs the loop, and nothing wakes its goroutine. So one thread reads a
// batch, handles it and writes all the replies at once, with no hand-over and no system call
// for one. testdata/handover.pml models this too.

const (
	// A reservation lapses after maxReservation. The watchdog looks at each watchInterval,
	// so a goroutine that blocks holds up the loop for their sum at most.
	maxReservation = 500 * time.Microsecond
	watchInterval  = time.Millisecond

	// A lapse costs about what keptPerLapse reservations save. After one that comes sooner
	// than that, the loop goes without for pauseGrowth times as long as it last did.
	keptPerLapse = 1024
	pauseGrowth  = 4
	minPause     = 2 * time.Millisecond
	maxPause     = 4 * time.Second
)

// A reservation is a loop's state of waiting for its guests.
type reservation struct {
	// expected counts the goroutines that have been woken, and have not come back.
	expected atomic.Int32
	// since is when the loop was reserved, or zero if it is not. The baton's holder writes it.
	since atomic.Int64
	// watching says that the watchdog is set.
	watching atomic.Bool
	watchdog *time.Timer

	// The baton guards these.
	kept               int
	pause, pausedUntil time.Duration
}

// Expect is [Loop.Readied] for a goroutine that will soon call [Loop.Await] or [Loop.Linger].
// A busy loop waits for that, for up to 1.5 ms, so that all which the goroutine posts meanwhile
// is done in one turn. Call it on the loop, before waking the goroutine.
func (l *Loop) Expect() {
	l.readied = true
	if l.spin.score >= spinScore && l.now >= l.reservation.pausedUntil && l.cpu < 0 && l.spin.limit > 0 {
		l.reservation.expected.Add(1)
	}
}

// arrive counts a goroutine that has come back, and reports whether it is the last.
func (r *reservation) arrive() (last bool) { return r.expected.Load() > 0 && r.expected.Add(-1) <= 0 }

func (l *Loop) wantsReservation() bool { return l.reservation.expected.Load() > 0 && !l.closing.Load() }

// reserve lets go of the baton, and leaves the loop to those that it expects.
func (l *Loop) reserve() {
	r := &l.reservation
	l.readied = false
	l.published.store(&l.counts)
	l.epoll.mute(true)
	l.visiting.Store(true)
	r.since.Store(int64(time.Since(l.epoch)))
	if !r.watching.Load() && r.watching.CompareAndSwap(false, true) {
		r.watchdog.Reset(watchInterval)
	}
	l.giveBack()
	if r.expected.Load() <= 0 { // The last one has found the baton taken.
		l.cancelReservation()
	}
}

// endReservation is called by whoever has taken the baton to run the loop, and has read the clock.
func (l *Loop) endReservation() {
	r := &l.reservation
	if r.expected.Load() != 0 {
		r.expected.Store(0)
	}
	since := time.Duration(r.since.Load())
	if since == 0 {
		return
	}
	r.since.Store(0)
	if l.now-since < maxReservation {
		r.kept++
		return
	}
	if r.kept >= keptPerLapse {
		r.pause = 0
	}
	r.kept, r.pause = 0, min(max(pauseGrowth*r.pause, minPause), maxPause)
	r.pausedUntil = l.now + r.pause
}

// cancelReservation gives a reserved loop back to its own goroutine. If the baton is taken,
// its holder does that, or else the watchdog comes again.
func (l *Loop) cancelReservation() {
	if !l.borrow() {
		return
	}
	if l.reservation.since.Load() == 0 {
		l.giveBack()
		return
	}
	l.readClock()
	l.endReservation()
	l.epoll.wake()
	l.epoll.mute(false)
	l.giveBack()
	l.visiting.Store(false)
}

// watch is the watchdog. It stops when it finds the loop not reserved.
func (l *Loop) watch() {
	r := &l.reservation
	if since := time.Duration(r.since.Load()); since != 0 && time.Since(l.epoch)-since >= maxReservation {
		l.cancelReservation()
	}
	r.watching.Store(false)
	if r.since.Load() != 0 && r.watching.CompareAndSwap(false, true) {
		r.watchdog.Reset(watchInterval)
	}
}

func (r *reservation) init(l *Loop) {
	r.watchdog = time.AfterFunc(time.Hour, l.watch)
	r.watchdog.Stop()
}
