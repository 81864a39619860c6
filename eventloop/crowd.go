package eventloop

import (
	"sync/atomic"
	"time"
)

const (
	// crowdMemory is for how long a waiter counts. One that stays, such as the reader of an idle
	// stream, is no part of any batch.
	crowdMemory = 10 * time.Millisecond
	// Up to smallCrowd waiters do best to run the loop in turns, on one thread.
	smallCrowd = 4
)

// A crowd counts the goroutines that have lately begun to wait in Await, and still do.
type crowd struct {
	count atomic.Pointer[atomic.Int32]
	// since is when that began to count. The baton guards it.
	since time.Duration
}

// join returns the counter to take one from on leaving.
func (c *crowd) join() (count *atomic.Int32, alone bool) {
	count = c.count.Load()
	return count, count.Add(1) == 1
}

func (c *crowd) large() bool { return c.count.Load().Load() > smallCrowd }

func (c *crowd) age(now time.Duration) {
	if now-c.since < crowdMemory {
		return
	}
	if c.since = now; c.count.Load().Load() > 0 {
		c.count.Store(new(atomic.Int32))
	}
}
