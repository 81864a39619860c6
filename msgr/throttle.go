package msgr

import (
	"errors"
	"sync"
	"sync/atomic"
)

// A Throttle bounds a queue by the bytes of its payloads and by their number.
// A message that is larger than Bytes still passes, alone.
type Throttle struct {
	Bytes    int `json:"bytes"`
	Messages int `json:"messages"`
}

// A budget counts both in one word.
const (
	messageBits = 24

	maxThrottleBytes    = 1 << 36
	maxThrottleMessages = 1 << 21
)

func (t *Throttle) fill(name string, fallback Throttle) error {
	return errors.Join(
		setting(name+".Bytes", &t.Bytes, fallback.Bytes, maxThrottleBytes),
		setting(name+".Messages", &t.Messages, fallback.Messages, maxThrottleMessages),
	)
}

// load is an amount that a Throttle bounds.
type load Throttle

func one(size int) load { return load{size, 1} }

func (l *load) add(more load) {
	l.Bytes += more.Bytes
	l.Messages += more.Messages
}

func (l *load) subtract(less load) { l.add(load{-less.Bytes, -less.Messages}) }

func (l load) packed() int64 { return int64(l.Bytes)<<messageBits + int64(l.Messages) }

func (t Throttle) admits(held load, size int) bool {
	return held.Messages == 0 || held.Messages < t.Messages && held.Bytes+size <= t.Bytes
}

// A budget is a throttle that all conns share. It admits whatever comes while
// it is under its limit, so that a large message is not starved by small ones.
type budget struct {
	limit  Throttle
	used   atomic.Int64
	wanted atomic.Bool

	mu      sync.Mutex
	waiters map[*Conn]func() // at most one for each conn
}

func (b *budget) held() load {
	used := b.used.Load()
	return load{int(used >> messageBits), int(used & (1<<messageBits - 1))}
}

func (b *budget) open() bool {
	held := b.held()
	return held.Bytes < b.limit.Bytes && held.Messages < b.limit.Messages
}

func (b *budget) take(l load) { b.used.Add(l.packed()) }

func (b *budget) give(l load) {
	if b.used.Add(-l.packed()); b.wanted.Load() {
		b.wakeIfOpen()
	}
}

// whenOpen calls wake once the budget is under its limit, which may be at once.
func (b *budget) whenOpen(c *Conn, wake func()) {
	b.mu.Lock()
	if b.waiters == nil {
		b.waiters = map[*Conn]func(){}
	}
	b.waiters[c] = wake
	b.wanted.Store(true)
	b.mu.Unlock()
	b.wakeIfOpen()
}

func (b *budget) forget(c *Conn) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.waiters, c)
}

// wakeIfOpen wakes the waiters in the map's random order, so that no conn is
// always last.
func (b *budget) wakeIfOpen() {
	if !b.open() {
		return
	}
	b.mu.Lock()
	waiters := b.waiters
	b.waiters = nil
	b.wanted.Store(false)
	b.mu.Unlock()
	for _, wake := range waiters {
		wake()
	}
}
