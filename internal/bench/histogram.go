package bench

import (
	"math"
	"math/bits"
	"time"
)

// Each doubling of latency has 2^stepBits buckets, so a quantile is off by less
// than 0.4%. The last octave ends at 39 hours.
const (
	stepBits = 7
	steps    = 1 << stepBits
	octaves  = 41
)

// A histogram counts durations. Its octaves are made when first used, since a
// run has a histogram for each of up to 65,536 flows.
type histogram struct {
	counts  [octaves]*[steps]uint64
	total   uint64
	longest time.Duration
}

func (h *histogram) record(d time.Duration) {
	d = min(max(d, 0), steps<<(octaves-1)-1)
	octave := bits.Len64(uint64(d) >> stepBits)
	h.octave(octave)[d>>max(octave-1, 0)%steps]++
	h.total++
	h.longest = max(h.longest, d)
}

func (h *histogram) octave(i int) *[steps]uint64 {
	if h.counts[i] == nil {
		h.counts[i] = new([steps]uint64)
	}
	return h.counts[i]
}

// reset forgets the counts and keeps the memory.
func (h *histogram) reset() {
	for _, counts := range h.counts {
		if counts != nil {
			clear(counts[:])
		}
	}
	h.total, h.longest = 0, 0
}

func (h *histogram) add(other *histogram) {
	for i, counts := range other.counts {
		if counts == nil {
			continue
		}
		sum := h.octave(i)
		for step, n := range counts {
			sum[step] += n
		}
	}
	h.total += other.total
	h.longest = max(h.longest, other.longest)
}

// quantile returns the least duration that the part q of those recorded do not
// exceed, or zero if there are none.
func (h *histogram) quantile(q float64) time.Duration {
	rank := max(1, uint64(math.Ceil(q*float64(h.total)-1e-6)))
	var below uint64
	for octave, counts := range h.counts {
		if counts == nil {
			continue
		}
		for step, n := range counts {
			if below += n; below >= rank {
				return min(bucketMiddle(octave, step), h.longest)
			}
		}
	}
	return 0
}

func bucketMiddle(octave, step int) time.Duration {
	if octave == 0 {
		return time.Duration(step)
	}
	width := time.Duration(1) << (octave - 1)
	return time.Duration(steps+step)*width + width/2
}
