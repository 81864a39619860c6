package bench

import (
	"time"

	"github.com/asyncmsgr/asyncmsgr/internal/histogram"
)

// Each doubling of latency has 2^stepBits buckets, so a quantile is off by less
// than 0.4%. The last octave ends at 39 hours.
const (
	stepBits = 8
	steps    = 1 << stepBits
	octaves  = 40
)

var latencyScale = histogram.Scale{Unit: time.Nanosecond, StepBits: stepBits}

// latencies counts round trips. Its octaves are made when first used, since a run
// has one for each of up to 65,536 flows.
type latencies struct {
	counts  [octaves]*[steps]uint64
	total   uint64
	longest time.Duration
}

func (l *latencies) record(d time.Duration) {
	*l.count(min(latencyScale.Bucket(d), octaves*steps-1))++
	l.total++
	l.longest = max(l.longest, d)
}

func (l *latencies) count(bucket int) *uint64 {
	octave := &l.counts[bucket/steps]
	if *octave == nil {
		*octave = new([steps]uint64)
	}
	return &(*octave)[bucket%steps]
}

// buckets yields each bucket of the octaves in use, with its count.
func (l *latencies) buckets(yield func(int, uint64) bool) {
	for octave, counts := range l.counts {
		for step := 0; counts != nil && step < steps; step++ {
			if !yield(octave*steps+step, counts[step]) {
				return
			}
		}
	}
}

// reset forgets the counts and keeps the memory.
func (l *latencies) reset() {
	for _, counts := range l.counts {
		if counts != nil {
			clear(counts[:])
		}
	}
	l.total, l.longest = 0, 0
}

func (l *latencies) add(other *latencies) {
	for bucket, n := range other.buckets {
		*l.count(bucket) += n
	}
	l.total += other.total
	l.longest = max(l.longest, other.longest)
}

func (l *latencies) quantile(q float64) time.Duration {
	return min(latencyScale.Quantile(q, l.buckets), l.longest)
}
