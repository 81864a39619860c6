package chunkpool

import (
	"fmt"
	"sync"
)

// A cache keeps at most this much of each class; larger chunks pass it by.
const (
	cacheBytes  = 1 << 20
	cacheChunks = 256
)

// A Cache keeps one loop's recently freed chunks, so that loops do not contend
// for the pool. A chunk returns to the cache that it came from, whoever
// releases it, and the pool takes cached chunks back before it reports
// exhaustion. A Cache is safe for concurrent use.
type Cache struct {
	pool *Pool

	mu     sync.Mutex
	free   [numClasses][]*chunk
	closed bool
}

// NewCache returns an empty cache in front of p.
func (p *Pool) NewCache() *Cache {
	c := &Cache{pool: p}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.caches[c] = struct{}{}
	return c
}

// Get returns a Buf of n zeros. It never waits: the error is [ErrExhausted],
// [ErrTooLarge] or [ErrClosed].
func (c *Cache) Get(n int) (Buf, error) { return cleared(c.get(n, c.pool.ordinaryLimit)) }

func cleared(b Buf, err error) (Buf, error) {
	clear(b.Bytes())
	return b, err
}

// GetUncleared is like Get, but the Buf holds whatever its last user left, which may be
// another peer's data. It is for a caller that writes every byte that it then sends.
func (c *Cache) GetUncleared(n int) (Buf, error) { return c.get(n, c.pool.ordinaryLimit) }

// GetUrgent is like GetUncleared, but may use the pool's reserve. It is for the buffers
// that a loop needs in order to make progress, never for queued payloads.
func (c *Cache) GetUrgent(n int) (Buf, error) { return c.get(n, c.pool.config.MaxBytes) }

func (c *Cache) get(n, limit int) (Buf, error) {
	if n == 0 {
		return Buf{}, nil
	}
	if n < 0 || n > MaxSize {
		return Buf{}, fmt.Errorf("%w: %d bytes", ErrTooLarge, n)
	}
	class := classOf(n)
	c.mu.Lock()
	ch := pop(&c.free[class])
	c.mu.Unlock()
	if ch == nil {
		var err error
		if ch, err = c.pool.take(class, limit); err != nil {
			return Buf{}, err
		}
		ch.cache = c
	}
	if c.pool.debug != nil {
		c.pool.debug.taken(ch, n)
	}
	return ch.first(n), nil
}

func (c *Cache) put(ch *chunk) {
	p := c.pool
	if p.debug != nil {
		if due := p.debug.freed(ch); due != nil {
			p.giveBack(due)
		}
		return
	}
	c.mu.Lock()
	free := &c.free[ch.class]
	// Reading wanted under the lock orders this against a waiter's drain:
	// either the waiter finds the chunk here, or we see the waiter.
	keep := !c.closed && !ch.reserved && !p.wanted.Load() &&
		len(*free) < cacheChunks && (len(*free)+1)*len(ch.mem) <= cacheBytes
	if keep {
		*free = append(*free, ch)
	}
	c.mu.Unlock()
	if !keep {
		p.giveBack(ch)
	}
}

// Close returns the cached chunks to the pool. Chunks in use stay valid.
func (c *Cache) Close() {
	p := c.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	c.mu.Lock()
	c.closed = true
	c.mu.Unlock()
	c.drain()
	delete(p.caches, c)
}

// drain empties the cache into the pool, whose lock the caller holds.
func (c *Cache) drain() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for class := range c.free {
		for ch := pop(&c.free[class]); ch != nil; ch = pop(&c.free[class]) {
			c.pool.shelve(ch)
		}
	}
}

// held returns the number and total size of the cached chunks.
func (c *Cache) held() (chunks, bytes int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for i, free := range c.free {
		chunks += len(free)
		bytes += len(free) * class(i).size()
	}
	return chunks, bytes
}

func pop(stack *[]*chunk) *chunk {
	last := len(*stack) - 1
	if last < 0 {
		return nil
	}
	ch := (*stack)[last]
	(*stack)[last] = nil
	*stack = (*stack)[:last]
	return ch
}
