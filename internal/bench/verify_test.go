package bench

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
)

func TestSequenceAgreesWithASet(t *testing.T) {
	random := testenv.Rand(t)
	var s sequence
	seen := map[uint64]bool{}
	var next uint64
	for range 2000 {
		n := uint64(max(0, int(next)+random.IntN(16)-10))
		var want Tag
		if seen[n] {
			want = tagDuplicated
		} else if n < next {
			want = tagReordered
		}
		seen[n], next = true, max(next, n+1)
		require.Equal(t, want, s.see(n))
		require.Equal(t, next-uint64(len(seen)), s.missing)
	}
}

func TestSequenceBoundsItsGaps(t *testing.T) {
	var s sequence
	for n := range uint64(3 * maxGaps) {
		s.see(2*n + 1)
	}
	assert.Len(t, s.gaps, maxGaps)
	assert.EqualValues(t, 3*maxGaps, s.missing)
}

func TestPatternCoversEveryBit(t *testing.T) {
	for length := 1; length <= 25; length++ {
		p := make([]byte, length)
		fillPattern(p, 7)
		require.True(t, isPattern(p, 7))
		for bit := range 8 * length {
			p[bit/8] ^= 1 << (bit % 8)
			require.False(t, isPattern(p, 7), "bit %d of %d bytes", bit, length)
			p[bit/8] ^= 1 << (bit % 8)
		}
	}
}
