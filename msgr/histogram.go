package msgr

import (
	"math/bits"
	"sync/atomic"
	"time"
)

// histogramBuckets reach from 1 µs to 33.5 s, with one more for all that is longer.
const histogramBuckets = 27

// A Histogram counts durations, in buckets that double.
type Histogram struct {
	// Buckets[i] counts those of at most Bound(i) that fit no earlier one. The last has no bound.
	Buckets [histogramBuckets]uint64 `json:"buckets"`
	// Seconds is their sum.
	Seconds float64 `json:"seconds"`
}

// Bound returns the longest duration in a bucket: 1 µs in the first.
func (Histogram) Bound(bucket int) time.Duration { return time.Microsecond << bucket }

// Count returns the number of durations.
func (h Histogram) Count() (n uint64) {
	for _, count := range h.Buckets {
		n += count
	}
	return n
}

// Quantile estimates the duration that a part q of them do not exceed, such as 0.99, to within
// its bucket. It is zero if there are none, and at most the last bound.
func (h Histogram) Quantile(q float64) time.Duration {
	rank := min(max(q, 0), 1) * float64(h.Count())
	var low time.Duration
	for i, count := range h.Buckets[:histogramBuckets-1] {
		if count > 0 && rank <= float64(count) {
			return low + time.Duration(float64(h.Bound(i)-low)*rank/float64(count))
		}
		rank, low = rank-float64(count), h.Bound(i)
	}
	if h.Buckets[histogramBuckets-1] == 0 {
		return 0
	}
	return low
}

const histogramTick = 128 * time.Nanosecond

// A liveHistogram is one that any goroutine may add to.
type liveHistogram struct {
	buckets [histogramBuckets]atomic.Uint64
	// ticks is the sum. In nanoseconds it would overflow within weeks, if thousands of calls
	// were always in progress.
	ticks atomic.Uint64
}

func (l *liveHistogram) add(d time.Duration) {
	d = max(d, 0)
	bucket := bits.Len64(uint64((d - 1) / time.Microsecond))
	l.buckets[min(bucket, histogramBuckets-1)].Add(1)
	l.ticks.Add(uint64((d + histogramTick/2) / histogramTick))
}

func (l *liveHistogram) addTo(h *Histogram) {
	for i := range l.buckets {
		h.Buckets[i] += l.buckets[i].Load()
	}
	h.Seconds += float64(l.ticks.Load()) * histogramTick.Seconds()
}
