package eventloop

import (
	"runtime"
	"time"
)

// This file is the side that the loop's own goroutine takes in handing the loop
// over, and guest.go is the other. testdata/handover.pml models both, so change it
// with them.

const (
	// A loop whose sleeps last quietSleep on average is quiet, until they fall to
	// half of that, or it stays awake for busySpell.
	quietSleep   = 100 * time.Microsecond
	busySpell    = 300 * time.Microsecond
	longestSleep = 600 * time.Microsecond

	needlessWakes = 3
)

// runEpoll takes turns, yields and sleeps until the loop is closing. It reports false if its
// goroutine has been replaced before that.
func (l *Loop) runEpoll(out *bool) bool {
	for !l.closing.Load() {
		busy := l.turn()
		switch {
		case l.epoll.quiet() && !l.hasSoleProcessor() && (l.longAwake() || l.sleeps.mean < quietSleep/2):
			// This thread may be the one that waited in Go's netpoller, and is about to
			// spin or block. Yielding starts another, or the netpoller would go
			// unattended for 10 ms.
			l.epoll.setQuiet(false)
			l.sleeps = recent{}
			l.yield()
		case len(l.errands) > 0:
			if !l.runErrands(out) {
				return false
			}
			if len(l.errands) == 0 && l.expectsSilence() {
				l.sleepAtOnce()
			}
		case l.expectsSilence():
			l.sleepAtOnce()
		case l.readied && l.wantsReservation():
			l.reserve()
			runtime.Gosched()
			l.resume()
		case l.readied || l.now-l.lastYield > yieldInterval && l.wantsYield():
			l.yield()
		case !busy && !l.spin.again(l.now):
			l.sleep()
		}
	}
	return true
}

func (l *Loop) longAwake() bool { return l.now-l.lastWake > busySpell }

// A loop that has the sole processor is always quiet. A sleep in the kernel would keep that from every
// other goroutine until sysmon took it back, for up to 20 ms.
func (l *Loop) hasSoleProcessor() bool { return l.spin.procs == 1 }

// expectsSilence reports whether the loop is quiet, and would not spin for its next event.
func (l *Loop) expectsSilence() bool { return l.epoll.quiet() && !l.spin.hopeful() }

// sleepAtOnce takes no last look for events. Nor does it yield: sleeping in the netpoller frees
// this processor as well, and wakes no other thread to carry the loop on.
func (l *Loop) sleepAtOnce() {
	l.readied = false
	l.spin.idle(l.now)
	l.sleep()
}

// wantsYield is asked at each yieldInterval, which is also when the counters are
// brought up to date.
func (l *Loop) wantsYield() bool {
	l.lastYield = l.now
	l.published.store(&l.counts)
	return l.spin.crowdsGoroutines()
}

// yield lets other goroutines have this processor. One that the loop has just
// readied then runs here, with no wake-up, and may become the loop's guest.
func (l *Loop) yield() {
	l.readied, l.lastYield = false, l.now
	l.published.store(&l.counts)
	if l.cpu >= 0 && runtime.GOMAXPROCS(0) > 1 {
		return // A locked thread hands its processor over only through the kernel.
	}
	l.baton.Unlock()
	runtime.Gosched()
	l.resume()
}

func (l *Loop) sleep() {
	if !l.leave() {
		return
	}
	l.counts.Sleeps++
	l.published.store(&l.counts)
	if l.longAwake() {
		l.sleeps = recent{} // A loop that sleeps seldom is not quiet, however long it sleeps.
	}
	if (l.sleeps.mean > quietSleep || l.hasSoleProcessor()) && l.cpu < 0 { // A locked thread cannot be the netpoller's.
		l.epoll.setQuiet(true)
	}
	start := l.now
	l.baton.Unlock()
	l.standBy()
	l.resume()
	l.sleeps.add(l.now-start, longestSleep)
	l.lastYield, l.lastWake = l.now, l.now
}

func (l *Loop) standBy() {
	awake.Add(-1)
	l.epoll.sleep()
	awake.Add(1)
}

// resume takes the baton back for the loop's own goroutine. A guest leaves the
// loop ready to wake it, so while there is one it sleeps. If it keeps being woken, the guest has
// not muted it, and is at long work or waiting for this core. It then queues for the baton.
func (l *Loop) resume() {
	wakes := 0
	for ; wakes < needlessWakes && l.visiting.Load(); wakes++ {
		l.standBy()
	}
	l.baton.Lock()
	if wakes > 0 || l.armed {
		l.readClock()
		l.lastEpoll = -coldInterval // Whatever woke us is in epoll.
	}
	l.takeOver()
}

// takeOver makes the baton's holder the loop's own goroutine.
func (l *Loop) takeOver() {
	if l.visiting.Load() {
		// The last guest has let go, and is slow to say so. What it arranged to wake
		// us ends with attend, so the next resume must not rely on it.
		l.visiting.Store(false)
	}
	l.borrowed = false
	l.stepIn()
	l.epoll.mute(false)
	l.attend()
}

// leave prepares for nobody to run the loop: from now on each source of work
// makes the epoll descriptor readable. It reports false, and changes nothing,
// if there is work already.
func (l *Loop) leave() bool {
	if !l.stopAttending() {
		return false
	}
	l.armTimer()
	l.calmWatchdog(l.watchdog.expectSleep(l.sleeps.mean))
	return true
}

// stopAttending is leave for every source of work but the timers.
func (l *Loop) stopAttending() bool {
	l.unattended.Store(true)
	if l.hasWork() || !l.armPollers() {
		l.attend()
		return false
	}
	return true
}

func (l *Loop) hasWork() bool {
	return len(l.watches.ready) > 0 || len(l.deferred) > 0 || len(l.errands) > 0 || l.inbox.pending.Load() || l.closing.Load()
}

// attend undoes leave.
func (l *Loop) attend() {
	l.unattended.Store(false)
	l.disarmPollers()
}
