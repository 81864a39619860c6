package chunkpool

import (
	"bytes"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strings"
	"sync"
)

const (
	poisonByte = 0xdb
	// A freed chunk stays out of use until this many more of its size have been freed, or
	// as many bytes, so that a stale read finds poison and not the next holder's data.
	quarantineChunks = 1024
	quarantineBytes  = 8 << 20
	// maxClaims bounds the stacks that are kept for one chunk.
	maxClaims = 4
)

var poison = sync.OnceValue(func() []byte { return bytes.Repeat([]byte{poisonByte}, 64<<10) })

type callers [12]uintptr

// A holding is what is known of a chunk in use.
type holding struct {
	size int
	// stacks has the code that took it, and then the last that claimed it.
	stacks []callers
}

// A tracker is a pool's debug mode. A nil tracker has nothing to report.
type tracker struct {
	// quarantine holds the freed chunks, oldest first. It is a Cache that serves nobody,
	// so that the pool counts them as free, and takes them back at its cap.
	quarantine *Cache

	mu       sync.Mutex
	holders  map[*chunk]holding
	poisoned map[*chunk]int // how many bytes
}

func newTracker(p *Pool) *tracker {
	return &tracker{quarantine: p.NewCache(), holders: map[*chunk]holding{}, poisoned: map[*chunk]int{}}
}

// Debug reports whether the pool has [Config.Debug] set.
func (p *Pool) Debug() bool { return p.debug != nil }

// Claim tells a pool with [Config.Debug] that the calling code now answers for b, so that
// it is named if the chunk leaks. Otherwise it does nothing.
func (b Buf) Claim() {
	if c := b.chunk; c != nil && c.cache != nil && c.cache.pool.debug != nil {
		c.cache.pool.debug.claimed(c)
	}
}

func (t *tracker) claimed(ch *chunk) {
	var from callers
	runtime.Callers(3, from[:])
	t.mu.Lock()
	defer t.mu.Unlock()
	if h, ok := t.holders[ch]; ok && !slices.Contains(h.stacks, from) {
		h.stacks = append(h.stacks[:min(len(h.stacks), maxClaims)], from)
		t.holders[ch] = h
	}
}

func (t *tracker) taken(ch *chunk, size int) {
	var from callers
	runtime.Callers(4, from[:])
	t.mu.Lock()
	t.holders[ch] = holding{size, []callers{from}}
	poisoned := t.poisoned[ch]
	delete(t.poisoned, ch)
	t.mu.Unlock()
	checkPoison(ch.mem[:poisoned])

	// A stale write most likely hits the chunk that was freed last, so do not wait for
	// that one to leave the quarantine.
	q := t.quarantine
	q.mu.Lock()
	defer q.mu.Unlock()
	if held := q.free[ch.class]; len(held) > 0 {
		last := held[len(held)-1]
		t.mu.Lock()
		poisoned = t.poisoned[last]
		t.mu.Unlock()
		checkPoison(last.mem[:poisoned])
	}
}

func checkPoison(b []byte) {
	for part := range slices.Chunk(b, len(poison())) {
		if !bytes.HasPrefix(poison(), part) {
			panic("chunkpool: a chunk was written to after its release")
		}
	}
}

// freed poisons a chunk, and returns the one that may go back to the pool, or nil.
func (t *tracker) freed(ch *chunk) *chunk {
	t.mu.Lock()
	size := t.holders[ch].size
	delete(t.holders, ch)
	t.poisoned[ch] = size
	t.mu.Unlock()
	for part := range slices.Chunk(ch.mem[:size], len(poison())) {
		copy(part, poison())
	}

	q := t.quarantine
	q.mu.Lock()
	defer q.mu.Unlock()
	if ch.reserved || q.pool.wanted.Load() {
		return ch
	}
	q.free[ch.class] = append(q.free[ch.class], ch)
	held := q.free[ch.class]
	if len(held) == 1 || len(held) <= quarantineChunks && len(held)*len(ch.mem) <= quarantineBytes {
		return nil
	}
	q.free[ch.class] = held[1:]
	return held[0]
}

func (t *tracker) forget(r *Region) {
	if t == nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	for i := range r.chunks {
		delete(t.poisoned, &r.chunks[i])
	}
}

// leaks lists the call stacks that hold chunks.
func (t *tracker) leaks() string {
	if t == nil {
		return ""
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	counts := map[string]int{}
	for _, h := range t.holders {
		text := h.stacks[0].String()
		for _, claim := range h.stacks[1:] {
			text += "\nand claimed at" + claim.String()
		}
		counts[text]++
	}
	var report strings.Builder
	for _, stack := range slices.Sorted(maps.Keys(counts)) {
		fmt.Fprintf(&report, "\n%d taken at%s", counts[stack], stack)
	}
	return report.String()
}

func (c callers) String() string {
	var text strings.Builder
	frames := runtime.CallersFrames(c[:])
	for frame, _ := frames.Next(); frame.PC != 0; frame, _ = frames.Next() {
		fmt.Fprintf(&text, "\n\t%s %s:%d", frame.Function, frame.File, frame.Line)
	}
	return text.String()
}
