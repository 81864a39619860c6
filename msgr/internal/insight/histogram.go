package insight

import (
	"sync/atomic"
	"time"

	"github.com/asyncmsgr/asyncmsgr/internal/histogram"
)

// Buckets reach from 1 µs to 33.5 s, with one more for all that is longer.
const Buckets = 27

// Scale is that of every histogram.
var Scale = histogram.Scale{Unit: time.Microsecond}

// A Histogram counts durations, and has their sum.
type Histogram struct {
	Buckets [Buckets]uint64
	Seconds float64
}

const tick = 128 * time.Nanosecond

// A Recorder is a histogram that any goroutine may add to.
type Recorder struct {
	buckets [Buckets]atomic.Uint64
	// ticks is the sum. In nanoseconds it would overflow within weeks, if thousands of calls
	// were always in progress.
	ticks atomic.Uint64
}

// Add counts a duration.
func (r *Recorder) Add(d time.Duration) {
	r.buckets[min(Scale.Bucket(d), Buckets-1)].Add(1)
	r.ticks.Add(uint64((max(d, 0) + tick/2) / tick))
}

func (r *Recorder) addTo(h *Histogram) {
	for i := range r.buckets {
		h.Buckets[i] += r.buckets[i].Load()
	}
	h.Seconds += float64(r.ticks.Load()) * tick.Seconds()
}
