package bench

import (
	"math"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
)

func TestQuantilesMatchASortedList(t *testing.T) {
	random := testenv.Rand(t)
	var halves [2]latencies
	halves[0].record(time.Hour)
	halves[0].reset()
	samples := make([]time.Duration, 10_000)
	for i := range samples {
		samples[i] = time.Duration(math.Exp2(random.Float64() * 40))
		halves[i%2].record(samples[i])
	}
	h := &halves[0]
	h.add(&halves[1])
	slices.Sort(samples)
	for _, rank := range []int{1, 100, 1500, 2000, 5000, 9900, 9990, 10_000} {
		assert.InDelta(t, samples[rank-1], h.quantile((float64(rank)-0.5)/10_000), 1+0.004*float64(samples[rank-1]), "rank %d", rank)
	}
	assert.Equal(t, samples[len(samples)-1], h.longest)
}

func TestLatenciesTakeAnyDuration(t *testing.T) {
	var h latencies
	assert.Zero(t, h.quantile(0.5))
	h.record(-time.Second)
	h.record(math.MaxInt64)
	assert.LessOrEqual(t, h.quantile(0.5), time.Nanosecond)
	assert.Greater(t, h.quantile(1), 38*time.Hour)
}
