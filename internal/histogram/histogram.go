// Package histogram has the arithmetic of histograms of durations. Its users keep
// the counts, in whatever form suits them.
package histogram

import (
	"iter"
	"math/bits"
	"time"
)

// A Scale divides durations into buckets, numbered from zero. The first is Unit wide,
// and each doubling of the duration is split into 2^StepBits of them.
type Scale struct {
	Unit     time.Duration
	StepBits uint8
}

// Bucket returns the first bucket whose bound is at least d.
func (s Scale) Bucket(d time.Duration) int {
	units := uint64((max(d, 1) - 1) / s.Unit)
	shift := max(bits.Len64(units>>s.StepBits)-1, 0)
	return shift<<s.StepBits + int(units>>shift)
}

// Bound returns the longest duration in a bucket.
func (s Scale) Bound(bucket int) time.Duration {
	shift := max(bucket>>s.StepBits-1, 0)
	return s.Unit * time.Duration(bucket-shift<<s.StepBits+1) << shift
}

// Quantile estimates the duration that a part q of all do not exceed, to within its
// bucket. Counts gives buckets and their counts, in order. If it has none, that is zero.
func (s Scale) Quantile(q float64, counts iter.Seq2[int, uint64]) time.Duration {
	var total, below uint64
	for _, count := range counts {
		total += count
	}
	rank := min(max(q, 0), 1) * float64(total)
	for bucket, count := range counts {
		if count > 0 && rank <= float64(below+count) {
			var low time.Duration
			if bucket > 0 {
				low = s.Bound(bucket - 1)
			}
			return low + time.Duration(float64(s.Bound(bucket)-low)*(rank-float64(below))/float64(count))
		}
		below += count
	}
	return 0
}
