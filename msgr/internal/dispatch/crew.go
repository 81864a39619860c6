package dispatch

import (
	"runtime"
	"slices"
	"sync"
	"time"
)

// A goroutine ends when it has been idle for between one and two times shift.
const shift = 100 * time.Millisecond

// A Crew runs functions on goroutines that it uses again. A new goroutine has to grow its stack,
// by copying it, and that costs more than a small message's whole way. A crew has no more than it
// has lately had functions running at once. The zero Crew is ready.
type Crew struct {
	mu sync.Mutex
	// idle has a channel for each goroutine that waits. The last is the first to be used, so the
	// first unneeded of them have waited since the timer was set.
	idle     []chan func()
	unneeded int
	timer    *time.Timer
	timerSet bool
	closed   bool
}

// Go is the go statement.
func (c *Crew) Go(fn func()) {
	c.mu.Lock()
	last := len(c.idle) - 1
	if last < 0 {
		c.mu.Unlock()
		go c.work(fn)
		return
	}
	next := c.idle[last]
	c.idle, c.unneeded = c.idle[:last], min(c.unneeded, last)
	c.mu.Unlock()
	next <- fn
}

// Close ends the idle goroutines, and each other as its function returns. Go still works.
func (c *Crew) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed = true
	c.dismissLocked(len(c.idle))
	if c.timer != nil {
		c.timer.Stop()
	}
}

func (c *Crew) work(fn func()) {
	growStack(false)
	next := make(chan func(), 1)
	for fn != nil {
		fn()
		if !c.rest(next) {
			return
		}
		fn = <-next
	}
}

// growStack does at once, while the stack is shallow, what a handler's first deep calls would do
// in several steps. Its frame is enough for that, and need not be touched.
//
//go:noinline
func growStack(touch bool) {
	if touch {
		var frame [8 << 10]byte
		runtime.KeepAlive(&frame)
	}
}

// rest lists a goroutine as idle, unless the crew has closed.
func (c *Crew) rest(next chan func()) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return false
	}
	c.idle = append(c.idle, next)
	if !c.timerSet {
		c.setTimerLocked()
	}
	return true
}

func (c *Crew) setTimerLocked() {
	c.timerSet, c.unneeded = true, len(c.idle)
	if c.timer == nil {
		c.timer = time.AfterFunc(shift, c.endShift)
	} else {
		c.timer.Reset(shift)
	}
}

func (c *Crew) endShift() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.dismissLocked(c.unneeded)
	c.timerSet = false
	if len(c.idle) > 0 {
		c.setTimerLocked()
	}
}

// dismissLocked ends the n goroutines that have waited longest.
func (c *Crew) dismissLocked(n int) {
	for _, next := range c.idle[:n] {
		close(next)
	}
	c.idle, c.unneeded = slices.Clone(c.idle[n:]), 0
}
