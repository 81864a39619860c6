package msgr

import (
	"slices"
	"time"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/insight"
)

// A Histogram counts durations, in buckets that double from 1 µs to 33.5 s.
type Histogram struct {
	// Buckets[i] counts those of at most Bound(i) that fit no earlier one. The last has no bound.
	Buckets [insight.Buckets]uint64 `json:"buckets"`
	// Seconds is their sum.
	Seconds float64 `json:"seconds"`
}

// Bound returns the longest duration in a bucket.
func (Histogram) Bound(bucket int) time.Duration { return insight.Scale.Bound(bucket) }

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
	return min(insight.Scale.Quantile(q, slices.All(h.Buckets[:])), h.Bound(len(h.Buckets)-2))
}
