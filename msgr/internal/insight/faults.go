package insight

import (
	"maps"
	"sync"
	"time"
)

const (
	// faultMemory is how long a fault must go unseen before it is news again.
	faultMemory = time.Minute
	// maxFaults bounds those that are remembered. Any more are news each time.
	maxFaults = 1 << 14
)

// Faults remembers what has lately been seen to be wrong, so that each gets one warning however long
// it lasts. The zero Faults is ready, and any goroutine may use it.
type Faults[K comparable] struct {
	mu      sync.Mutex
	seenAt  map[K]time.Time
	sweptAt time.Time
}

// IsNews notes that a fault has been seen.
func (f *Faults[K]) IsNews(fault K) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	now := time.Now()
	forgotten := func(_ K, seenAt time.Time) bool { return now.Sub(seenAt) >= faultMemory }
	if f.seenAt == nil {
		f.seenAt = map[K]time.Time{}
	}
	if forgotten(fault, f.sweptAt) {
		maps.DeleteFunc(f.seenAt, forgotten)
		f.sweptAt = now
	}
	seenAt, known := f.seenAt[fault]
	if known || len(f.seenAt) < maxFaults {
		f.seenAt[fault] = now
	}
	return forgotten(fault, seenAt)
}
