package chunkpool

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
)

var (
	// ErrExhausted means that the pool is at its cap for now.
	ErrExhausted = errors.New("chunkpool: exhausted")
	// ErrTooLarge means that the request would not fit even in an empty pool.
	ErrTooLarge = errors.New("chunkpool: request is larger than the pool")
	// ErrClosed means that the pool has been closed.
	ErrClosed = errors.New("chunkpool: closed")
	// ErrLeaked means that chunks were still in use when the pool was closed.
	ErrLeaked = errors.New("chunkpool: chunks still in use")
)

const (
	defaultMaxBytes = 2 << 30
	leastMaxBytes   = 4 << 20
	mostMaxBytes    = 16 << 40
	reserveShare    = 8
)

// Config configures a Pool. The zero Config works.
type Config struct {
	// MaxBytes caps the pool's memory, which is taken from the system only as
	// it is needed. Zero means 2 GiB; the least is 4 MiB, the most 16 TiB.
	MaxBytes int
	// HugePages grows the pool in steps of 2 MiB and asks the kernel for huge
	// pages. Stats.HugeBytes says how much it granted.
	HugePages bool
	// Debug poisons freed chunks and keeps them out of use for a while, panics if one
	// was written to while free, and makes Close name the code that holds each leaked
	// chunk. A messenger then gives every message a chunk, however small. It is slow.
	Debug bool
}

// Stats is a snapshot of a pool's counters.
type Stats struct {
	MaxBytes    int    `json:"max_bytes"`
	MappedBytes int    `json:"mapped_bytes"` // in regions, used or not
	HugeBytes   int    `json:"huge_bytes"`   // of those, on huge pages
	Regions     int    `json:"regions"`
	InUseBytes  int    `json:"in_use_bytes"` // in chunks that someone holds
	InUseChunks int    `json:"in_use_chunks"`
	Exhaustions uint64 `json:"exhaustions"` // requests refused at the cap
}

// A Pool owns regions of memory and hands out their chunks. It is safe for
// concurrent use.
type Pool struct {
	config        Config
	ordinaryLimit int
	shared        *Cache // serves callers that have no cache
	debug         *tracker
	wanted        atomic.Bool // someone waits for a chunk

	mu      sync.Mutex
	arena   *arena
	regions []*Region
	free    [numClasses][]*chunk
	caches  map[*Cache]struct{}
	waiters []func()
	woken   chan struct{} // closed along with the waiters; all calls of Wait share it
	stats   Stats         // InUse counts cached chunks too
	closed  bool
}

// New returns an empty pool.
func New(config Config) (*Pool, error) {
	if config.MaxBytes == 0 {
		config.MaxBytes = defaultMaxBytes
	}
	if config.MaxBytes < leastMaxBytes || config.MaxBytes > mostMaxBytes {
		return nil, fmt.Errorf("chunkpool: MaxBytes is %d, and must be from %d to %d", config.MaxBytes, leastMaxBytes, mostMaxBytes)
	}
	// Addresses are free, so take twice the cap: gaps between regions then
	// rarely refuse what the cap allows.
	arena, err := newArena(roundUp(2*config.MaxBytes, hugePageSize))
	if err != nil {
		return nil, err
	}
	p := &Pool{
		config:        config,
		ordinaryLimit: config.MaxBytes - config.MaxBytes/reserveShare,
		arena:         arena,
		caches:        map[*Cache]struct{}{},
		stats:         Stats{MaxBytes: config.MaxBytes},
	}
	if config.Debug {
		p.debug = newTracker(p)
	}
	p.shared = p.NewCache()
	return p, nil
}

// Get is [Cache.Get] for callers that have no cache.
func (p *Pool) Get(n int) (Buf, error) { return p.shared.Get(n) }

// GetUncleared is [Cache.GetUncleared] for callers that have no cache.
func (p *Pool) GetUncleared(n int) (Buf, error) { return p.shared.GetUncleared(n) }

// Largest returns the most that one Get can have, from an empty pool.
func (p *Pool) Largest() int {
	class := class(numClasses - 1)
	for p.regionSize(class) > p.ordinaryLimit {
		class--
	}
	return class.size()
}

// Stats returns the pool's counters.
func (p *Pool) Stats() Stats {
	p.mu.Lock()
	defer p.mu.Unlock()
	stats := p.stats
	stats.Regions = len(p.regions)
	for c := range p.caches {
		chunks, bytes := c.held()
		stats.InUseChunks -= chunks
		stats.InUseBytes -= bytes
	}
	return stats
}

// Trim gives back to the system each region that nobody has used since the
// last Trim. Call it every few seconds to let memory follow the load.
func (p *Pool) Trim() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.drainCaches()
	p.dropRegions(func(r *Region) bool { return !r.used })
	for _, r := range p.regions {
		r.used = !r.idle()
	}
}

// Close frees the pool. Chunks still in use stay valid, and the memory goes
// when the last is released; Close reports them with [ErrLeaked].
func (p *Pool) Close() error {
	p.mu.Lock()
	defer p.unlockAndWake()
	if p.closed {
		return nil
	}
	p.closed = true
	p.wanted.Store(true)
	p.drainCaches()
	p.freeIfUnused()
	if p.stats.InUseChunks == 0 {
		return nil
	}
	return fmt.Errorf("%w: %d, of %d bytes%s", ErrLeaked, p.stats.InUseChunks, p.stats.InUseBytes, p.debug.leaks())
}

func (p *Pool) take(class class, limit int) (*chunk, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := p.stock(class, limit); err != nil {
		if errors.Is(err, ErrExhausted) {
			p.stats.Exhaustions++
		}
		return nil, err
	}
	ch := pop(&p.free[class])
	ch.region.free--
	ch.region.used = true
	p.stats.InUseChunks++
	p.stats.InUseBytes += len(ch.mem)
	ch.reserved = p.stats.InUseBytes > p.ordinaryLimit
	return ch, nil
}

// stock makes sure that a chunk of the class is free and within the limit. It
// turns to the caches, and then to other classes' idle regions, only at the cap.
func (p *Pool) stock(class class, limit int) error {
	if p.closed {
		return ErrClosed
	}
	if need := p.regionSize(class); need > limit {
		return fmt.Errorf("%w: it needs %d bytes, and a cap of %d leaves %d for one request",
			ErrTooLarge, need, p.config.MaxBytes, limit)
	}
	ready := func() bool {
		return p.stats.InUseBytes+class.size() <= limit && (len(p.free[class]) > 0 || p.grow(class, limit))
	}
	if ready() {
		return nil
	}
	if p.drainCaches(); ready() {
		return nil
	}
	if p.dropRegions(func(*Region) bool { return true }); ready() {
		return nil
	}
	return ErrExhausted
}

func (p *Pool) regionSize(class class) int {
	if p.config.HugePages {
		return roundUp(class.size(), hugePageSize)
	}
	return class.size() * max(1, regionSize/class.size())
}

func (p *Pool) grow(class class, limit int) bool {
	size := p.regionSize(class)
	if p.stats.MappedBytes+size > limit {
		return false
	}
	offset, ok := p.arena.carve(size)
	if !ok {
		return false
	}
	r := newRegion(p.arena, offset, size, class)
	if p.config.HugePages && makeHuge(r.mem) {
		r.huge = true
		p.stats.HugeBytes += size
	}
	for i := range slices.Backward(r.chunks) {
		p.free[class] = append(p.free[class], &r.chunks[i])
	}
	p.regions = append(p.regions, r)
	p.stats.MappedBytes += size
	return true
}

// dropRegions frees the idle regions that the filter picks.
func (p *Pool) dropRegions(pick func(*Region) bool) {
	var touched [numClasses]bool
	p.regions = slices.DeleteFunc(p.regions, func(r *Region) bool {
		if !r.idle() || !pick(r) {
			return false
		}
		r.retire()
		p.debug.forget(r)
		p.arena.restore(r.offset, len(r.mem))
		p.stats.MappedBytes -= len(r.mem)
		if r.huge {
			p.stats.HugeBytes -= len(r.mem)
		}
		r.dropped, touched[r.chunks[0].class] = true, true
		return true
	})
	for class := range p.free {
		if touched[class] {
			p.free[class] = slices.DeleteFunc(p.free[class], func(ch *chunk) bool { return ch.region.dropped })
		}
	}
}

func (p *Pool) drainCaches() {
	for c := range p.caches {
		c.drain()
	}
}

func (p *Pool) giveBack(ch *chunk) {
	p.mu.Lock()
	defer p.unlockAndWake()
	p.shelve(ch)
	if p.closed {
		p.freeIfUnused()
	}
}

func (p *Pool) shelve(ch *chunk) {
	p.free[ch.class] = append(p.free[ch.class], ch)
	ch.region.free++
	p.stats.InUseChunks--
	p.stats.InUseBytes -= len(ch.mem)
}

// freeIfUnused frees what a closed pool no longer needs.
func (p *Pool) freeIfUnused() {
	p.dropRegions(func(*Region) bool { return true })
	if p.stats.InUseChunks == 0 {
		p.arena.unmap()
	} else {
		p.arena.closeFile()
	}
}
