package eventloop

import (
	"math"
	"time"

	"github.com/google/btree"
)

const (
	never       = time.Duration(math.MaxInt64)
	btreeDegree = 16
)

// A Timer calls a function on its loop at a set time. It can be set any number
// of times. Use it on the loop.
type Timer struct {
	loop  *Loop
	fn    func()
	due   time.Duration
	order uint64 // among timers that are due together; zero when not set
}

type timerQueue struct {
	tree      *btree.BTreeG[*Timer]
	next      time.Duration // no timer is due earlier
	alarm     time.Duration // when the timer descriptor goes off
	lastOrder uint64
}

func newTimerQueue() timerQueue {
	earlier := func(a, b *Timer) bool { return a.due < b.due || a.due == b.due && a.order < b.order }
	return timerQueue{tree: btree.NewG(btreeDegree, earlier), next: never}
}

// NewTimer returns a timer that is not set. Any goroutine may call it.
func (l *Loop) NewTimer(fn func()) *Timer { return &Timer{loop: l, fn: fn} }

// Reset sets the timer to fire d after the start of this turn.
func (t *Timer) Reset(d time.Duration) {
	t.Stop()
	now, q := t.loop.now, &t.loop.timers
	q.lastOrder++
	// Due after this turn at the earliest, so that a timer that sets itself
	// cannot hold the loop.
	t.due, t.order = now+min(max(d, 1), never-now-1), q.lastOrder
	q.tree.ReplaceOrInsert(t)
	q.next = min(q.next, t.due)
}

// ResetAt sets the timer to fire at the given time.
func (t *Timer) ResetAt(when time.Time) { t.Reset(when.Sub(t.loop.Now())) }

// Stop unsets the timer. Stopping a nil or unset Timer does nothing.
func (t *Timer) Stop() {
	if t != nil && t.order != 0 {
		t.loop.timers.tree.Delete(t)
		t.order = 0
	}
}

// Pending reports whether the timer is set.
func (t *Timer) Pending() bool { return t.order != 0 }

func (l *Loop) fireTimers() bool {
	fired := false
	for l.timers.next <= l.now && l.timers.earliest() <= l.now {
		t, _ := l.timers.tree.DeleteMin()
		t.order, fired = 0, true
		l.counts.Timers++
		t.fn()
	}
	return fired
}

func (q *timerQueue) earliest() time.Duration {
	q.next = never
	if t, ok := q.tree.Min(); ok {
		q.next = t.due
	}
	return q.next
}

// armTimer makes sure of a wake-up for the earliest timer. An alarm that is too
// early is left alone: a needless turn costs less than a system call for every
// timer that moves.
func (l *Loop) armTimer() {
	q := &l.timers
	if q.alarm > l.now && q.alarm <= q.next || q.earliest() == never {
		return
	}
	q.alarm = q.next
	l.epoll.wakeAfter(q.next - time.Since(l.epoch))
}
