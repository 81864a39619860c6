package eventloop

import "time"

// This file runs one task on the goroutine that asks for it.

// inlineGap is the least time between two tasks that RunOrPost runs. Closer than that they are a
// burst, and the loop does better by batching them.
const inlineGap = 20 * time.Microsecond

// RunOrPost runs the task at once, on the caller's goroutine, if the loop is
// asleep, which saves waking it. Otherwise it posts it. No other callback runs
// on the caller's goroutine, except pollers' Arm methods. Any goroutine may
// call it.
func (t *Task) RunOrPost() {
	if t.posted.Load() || !t.loop.unattended.Load() || !t.runInline(inlineGap) {
		t.Post()
	}
}

// RunFirst is RunOrPost for a task that could gain nothing by waiting for a batch. It also runs while
// the loop's goroutine is waiting for a processor, and so may overtake what has been posted.
func (t *Task) RunFirst() {
	if !t.runInline(0) {
		t.Post()
	}
}

// runInline reports false if the loop is in use, has been left for a moment, or has run another task so within gap.
func (t *Task) runInline(gap time.Duration) bool {
	l := t.loop
	if l.watchdog.left.Load() || !l.borrow() {
		return false
	}
	l.readClock()
	if l.watchdog.left.Load() || l.now-l.lastInline < gap {
		l.giveBack()
		return false
	}
	returned := false
	defer l.rescueGuest(&returned)
	t.fn()
	l.counts.Tasks++
	l.published.tasks.Store(l.counts.Tasks)
	l.lastInline, l.readied = time.Since(l.epoch), false
	l.endReservation()
	if l.unattended.Load() { // Otherwise its own goroutine is on its way.
		if len(l.deferred) > 0 || !l.armPollers() {
			l.rouse()
		}
		l.armTimer()
	}
	l.giveBack()
	returned = true
	return true
}
