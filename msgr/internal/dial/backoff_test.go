package dial_test

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/dial"
)

func TestRestsDoubleUpToASecondAndAreForgotten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := dial.Backoff[int]{Least: 100 * time.Millisecond, Most: time.Hour}
		fail := func() (rest time.Duration) {
			b.Failed("a", 7)
			for _, _, resting := b.Last("a"); resting; _, rest, resting = b.Last("a") {
				time.Sleep(time.Millisecond)
			}
			return rest
		}
		for _, most := range []float64{0, 0.1, 0.2, 0.4, 0.8, 1, 1} {
			assert.InDelta(t, 0.75*most, fail().Seconds(), most/4+0.001)
		}
		assert.Equal(t, []int{7}, slices.Collect(b.All))
		time.Sleep(time.Minute)
		assert.Empty(t, slices.Collect(b.All))
		assert.Zero(t, fail())
		b.Succeeded("a")
		assert.Zero(t, fail())
	})
}
