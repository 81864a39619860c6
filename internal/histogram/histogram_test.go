package histogram_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/histogram"
)

var doubling = histogram.Scale{Unit: time.Microsecond}

func TestABucketEndsAtItsBound(t *testing.T) {
	for _, scale := range []histogram.Scale{doubling, {Unit: 1, StepBits: 8}, {Unit: 7, StepBits: 2}} {
		assert.Zero(t, scale.Bucket(-time.Second))
		assert.Equal(t, scale.Unit, scale.Bound(0))
		for bucket := range 30 << scale.StepBits {
			bound := scale.Bound(bucket)
			require.Equal(t, [2]int{bucket, bucket + 1}, [2]int{scale.Bucket(bound), scale.Bucket(bound + 1)}, "%+v", scale)
		}
	}
	assert.Equal(t, time.Microsecond<<25, doubling.Bound(25))
}

func TestAQuantileIsInterpolatedInItsBucket(t *testing.T) {
	counts := slices.All([]uint64{2, 0, 0, 8})
	for q, want := range map[float64]time.Duration{-1: 0, 0.1: 500, 0.2: 1000, 0.6: 6000, 1: 8000, 2: 8000} {
		assert.Equal(t, want, doubling.Quantile(q, counts), q)
	}
	assert.Zero(t, doubling.Quantile(0.5, slices.All([]uint64{0, 0})))
}
