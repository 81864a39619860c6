package eventloop

import (
	"sync"
	"sync/atomic"
	"time"
)

// This file keeps a loop that nobody runs from being forgotten. Whoever leaves it for a moment, on
// an errand or to a guest that is expected, wakes nobody, and sets the watchdog instead:
//
//	left ─┬─ someone takes the baton ──→ no thread has been woken
//	      └─ the watchdog ─────────────→ the loop's own goroutine, or a new one in its place
//
// testdata/handover.pml models this too.

const (
	// A loop is left for leastAbsence, and some slack. The alarm is put off only once the slack is
	// used up, so most absences cost no system call.
	leastAbsence = 80 * time.Microsecond
	// That call can cost a virtual machine as much as a round trip. So the slack grows by one part
	// in slackGrowth each time, until the watchdog is needed or the loop sleeps too long to gain by it.
	minSlack    = 120 * time.Microsecond
	maxSlack    = time.Millisecond - leastAbsence
	slackGrowth = 16

	// An alarm that goes off while the loop is at work wakes a thread for nothing. So it is stopped
	// before a turn, or a batch of callbacks, that may last until then. Few sleeps last for
	// longSleeps times their mean.
	turnCost     = 30 * time.Microsecond
	callbackCost = 10 * time.Microsecond
	longSleeps   = 4
)

// A watchdog is a goroutine that waits in the kernel for an alarm. Go's own timers are too coarse,
// and do not fire while no thread is idle.
type watchdog struct {
	// left is set while nobody runs the loop, and nothing but the watchdog would see to it.
	left    atomic.Bool
	stopped atomic.Bool
	ended   sync.WaitGroup

	// The baton guards these. Watching says that there is a goroutine, and due is when the alarm goes off, or zero.
	watching bool
	due      time.Duration
	slack    time.Duration
}

// putOff returns for how long to set the alarm, if it would go off sooner than it may, or else zero.
func (w *watchdog) putOff(now, least time.Duration) time.Duration {
	if w.due-now >= least {
		return 0
	}
	w.slack = min(max(w.slack+w.slack/slackGrowth, minSlack), maxSlack)
	w.due = now + least + w.slack
	return w.due - now
}

// expectSleep is told of a sleep by the mean of the last, and returns for how long it may last.
func (w *watchdog) expectSleep(mean time.Duration) time.Duration {
	if longSleeps*mean > maxSlack {
		w.slack = 0
	}
	return longSleeps * mean
}

// canBeLeft reports whether another goroutine could take the loop over, on another processor.
func (l *Loop) canBeLeft() bool { return l.portable == nil && l.cpu < 0 && l.spin.procs > 1 }

// stepOut lets go of the baton, and leaves the loop to the watchdog, which waits for at least so long.
func (l *Loop) stepOut(least time.Duration) (now time.Duration) {
	w := &l.watchdog
	w.left.Store(true)
	now = time.Since(l.epoch)
	if after := w.putOff(now, least); after > 0 {
		l.epoll.barkAfter(after)
	}
	if !w.watching {
		w.watching = true
		w.ended.Add(1)
		go l.watch()
	}
	l.giveBack()
	return now
}

// stepIn is called by whoever has taken the baton to run the loop.
func (l *Loop) stepIn() {
	if w := &l.watchdog; w.left.Load() {
		w.left.Store(false)
	}
	l.endReservation()
}

// calmWatchdog stops an alarm that would go off within some time, for nothing.
func (l *Loop) calmWatchdog(within time.Duration) {
	if w := &l.watchdog; w.due != 0 && w.due-l.now < within {
		if w.due > l.now {
			l.epoll.barkAfter(0)
		}
		w.due = 0
	}
}

// watch is the watchdog's goroutine. It ends once it has had to act, which frees its processor for that.
func (l *Loop) watch() {
	w := &l.watchdog
	for l.epoll.awaitBark(); !l.borrowIfLeft(); l.epoll.awaitBark() {
		if w.stopped.Load() {
			w.ended.Done()
			return
		}
	}
	w.watching, w.due, w.slack = false, 0, 0
	w.ended.Done()
	l.counts.Lapses++
	l.readClock()
	if l.away.Swap(0) != 0 {
		l.takeOver()
		l.delegateErrands(nil) // The goroutine that is replaced may still be reading the list.
		l.run()
		return
	}
	l.stepIn()
	l.epoll.wake()
	l.epoll.mute(false)
	l.giveBack()
	l.visiting.Store(false)
}

// borrowIfLeft takes the baton of a loop that has been left.
func (l *Loop) borrowIfLeft() bool {
	w := &l.watchdog
	switch {
	case !w.left.Load():
	case !l.borrow():
		l.epoll.barkAfter(leastAbsence + minSlack) // Its holder may be about to leave, and rely on the alarm that has gone.
	case w.left.Load():
		return true
	default:
		l.giveBack()
	}
	return false
}

// stopWatchdog waits for its goroutine to end.
func (l *Loop) stopWatchdog() {
	if w := &l.watchdog; w.watching {
		w.stopped.Store(true)
		l.epoll.barkAfter(1)
		w.ended.Wait()
	}
}
