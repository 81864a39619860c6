package msgr

import (
	"errors"
	"sync"
	"sync/atomic"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/room"
)

// A Throttle bounds a queue by the bytes of its payloads and by their number.
// A message that is larger than Bytes still passes, alone.
type Throttle struct {
	Bytes    int `json:"bytes"`
	Messages int `json:"messages"`
}

func (t *Throttle) fill(name string, fallback Throttle) error {
	return errors.Join(
		setting(name+".Bytes", &t.Bytes, fallback.Bytes, room.MaxBytes),
		setting(name+".Messages", &t.Messages, fallback.Messages, room.MaxMessages),
	)
}

// A receiveBudget is the throttle that all conns share for what they have received.
// It admits whatever comes while it is under its limit, so that a large message is not
// starved by small ones.
type receiveBudget struct {
	limit  Throttle
	used   room.Meter
	wanted atomic.Bool

	mu      sync.Mutex
	waiters map[*Conn]struct{}
}

func (b *receiveBudget) open() bool {
	held := b.used.Load()
	return held.Bytes < b.limit.Bytes && held.Messages < b.limit.Messages
}

func (b *receiveBudget) give(l room.Load) {
	b.used.Subtract(l)
	if b.wanted.Load() {
		b.wakeIfOpen()
	}
}

// whenOpen wakes c once the budget is under its limit, which may be at once.
func (b *receiveBudget) whenOpen(c *Conn) {
	b.mu.Lock()
	if b.waiters == nil {
		b.waiters = map[*Conn]struct{}{}
	}
	b.waiters[c] = struct{}{}
	b.wanted.Store(true)
	b.mu.Unlock()
	b.wakeIfOpen()
}

func (b *receiveBudget) forget(c *Conn) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.waiters, c)
}

// wakeIfOpen wakes the waiters in the map's random order, so that no conn is
// always last.
func (b *receiveBudget) wakeIfOpen() {
	if !b.open() {
		return
	}
	b.mu.Lock()
	waiters := b.waiters
	b.waiters = nil
	b.wanted.Store(false)
	b.mu.Unlock()
	for c := range waiters {
		c.driver.wake.Post()
	}
}
