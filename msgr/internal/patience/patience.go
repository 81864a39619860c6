// Package patience times a wait for a peer without counting our own pauses.
//
// After a SIGSTOP, or one long turn of its loop, a plain timer fires at once and
// blames a peer whose answer lies unread. So a wait is timed in slices, and a
// slice that ends late does not count.
package patience

import (
	"time"

	"github.com/asyncmsgr/asyncmsgr/eventloop"
)

const (
	slices = 4

	// maxPauses bounds the slices that do not count, so that a wait ends even
	// on a loop that is always late.
	maxPauses = 2 * slices
)

// A Timer calls a function once its loop has been attentive for a set time. Use
// it on the loop.
type Timer struct {
	loop    *eventloop.Loop
	timer   *eventloop.Timer
	expired func()

	slice  time.Duration
	left   time.Duration // of the wait, when this slice began
	began  time.Duration // this slice, by the loop's uptime
	pauses int
}

// NewTimer returns a timer that is not set. Any goroutine may call it.
func NewTimer(loop *eventloop.Loop, expired func()) *Timer {
	t := &Timer{loop: loop, expired: expired}
	t.timer = loop.NewTimer(t.endSlice)
	return t
}

// Reset starts a wait of d.
func (t *Timer) Reset(d time.Duration) {
	t.left, t.slice, t.pauses = d, max(d/slices, time.Millisecond), 0
	t.beginSlice()
}

// Stop unsets the timer. Stopping a nil or unset Timer does nothing.
func (t *Timer) Stop() {
	if t != nil {
		t.timer.Stop()
	}
}

// Pending reports whether the timer is set.
func (t *Timer) Pending() bool { return t.timer.Pending() }

// Left returns what remains of the wait, which is zero unless the timer is set.
func (t *Timer) Left() time.Duration {
	if !t.Pending() {
		return 0
	}
	return max(t.left-t.spent(), 0)
}

// spent returns how much of the wait this slice has used.
func (t *Timer) spent() time.Duration {
	elapsed := t.loop.Uptime() - t.began
	if t.paused() {
		return 0
	}
	return elapsed
}

// paused reports whether this slice has overrun by half a slice.
func (t *Timer) paused() bool {
	overrun := t.loop.Uptime() - t.began - min(t.slice, t.left)
	return overrun > t.slice/2 && t.pauses < maxPauses
}

func (t *Timer) beginSlice() {
	t.began = t.loop.Uptime()
	t.timer.Reset(min(t.slice, t.left))
}

func (t *Timer) endSlice() {
	if t.paused() {
		t.pauses++
		t.left = max(t.left, t.slice)
	} else {
		t.left -= t.spent()
	}
	if t.left > 0 {
		t.beginSlice()
	} else {
		t.expired()
	}
}
