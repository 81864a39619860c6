// Package patience times a wait for a peer without counting our own pauses.
//
// After a SIGSTOP, or one long turn of its loop, a plain timer fires at once and
// blames a peer whose answer lies unread. The rule here is that the time by which
// a timer is late was a pause, and does not count. A pause that ends before the
// timer is due goes unseen, so a long wait is timed in short steps.
package patience

import (
	"time"

	"github.com/asyncmsgr/asyncmsgr/eventloop"
)

// A Clock keeps a loop's time, less its pauses. It runs until its next tick is due,
// and then stands still until another is asked for. Use it on the loop.
type Clock struct {
	loop   *eventloop.Loop
	timer  *eventloop.Timer
	due    time.Duration // the tick, by the loop's uptime
	paused time.Duration // before that tick was asked for
}

// NewClock returns a clock that is standing still. Any goroutine may call it.
func NewClock(loop *eventloop.Loop, tick func()) *Clock {
	return &Clock{loop: loop, timer: loop.NewTimer(tick)}
}

// TickIn asks for one tick after d, in place of any that is pending.
func (c *Clock) TickIn(d time.Duration) {
	c.paused, c.due = c.Paused(), c.loop.Uptime()+d
	c.timer.Reset(d)
}

// Stop cancels the pending tick, if there is one.
func (c *Clock) Stop() { c.timer.Stop() }

// Paused returns how long the clock has stood still, up to this turn of the loop.
func (c *Clock) Paused() time.Duration { return c.paused + max(c.loop.Uptime()-c.due, 0) }

// Now returns how long the clock has run.
func (c *Clock) Now() time.Duration { return c.loop.Uptime() - c.Paused() }

// Step returns how often a clock should tick to time a wait of d. A pause then takes
// at most an eighth of that wait.
func Step(d time.Duration) time.Duration { return max(d/8, time.Millisecond) }

// A Timer calls a function once its loop has run for a set time. Use it on the loop.
type Timer struct {
	clock   *Clock
	step    time.Duration
	end     time.Duration // by the clock
	expired func()
}

// NewTimer returns a timer that is not set. Any goroutine may call it.
func NewTimer(loop *eventloop.Loop, expired func()) *Timer {
	t := &Timer{expired: expired}
	t.clock = NewClock(loop, t.tick)
	return t
}

// Reset starts a wait of d.
func (t *Timer) Reset(d time.Duration) {
	t.step, t.end = Step(d), t.clock.Now()+d
	t.clock.TickIn(min(t.step, d))
}

// Stop unsets the timer. Stopping a nil or unset Timer does nothing.
func (t *Timer) Stop() {
	if t != nil {
		t.clock.Stop()
	}
}

// Pending reports whether the timer is set.
func (t *Timer) Pending() bool { return t.clock.timer.Pending() }

// Left returns what remains of the wait, which is zero unless the timer is set.
func (t *Timer) Left() time.Duration {
	if !t.Pending() {
		return 0
	}
	return t.end - t.clock.Now()
}

func (t *Timer) tick() {
	if left := t.end - t.clock.Now(); left > 0 {
		t.clock.TickIn(min(t.step, left))
	} else {
		t.expired()
	}
}
