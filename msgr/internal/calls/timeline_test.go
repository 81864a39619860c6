package calls

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
)

func TestATimelineKnowsEachCallsAgeInBoundedSpace(t *testing.T) {
	const seed, most = 1, 20
	random := rand.New(rand.NewPCG(seed, 0))
	var ours Ours[int]
	var timeline Timeline[int]
	began, now := map[uint64]proto.Time{}, proto.Time(0)
	var slots [most]uint64
	for range 5000 {
		now += time.Duration(random.IntN(int(2 * timelineStep)))
		for range random.IntN(3) {
			slot := &slots[random.IntN(1+random.IntN(most))] // The last ones live long.
			ours.End(*slot)
			delete(began, *slot)
			*slot = ours.Start(0, 0)
			began[*slot] = now
			_, marked := timeline.Began(*slot)
			require.False(t, marked, "seed %d", seed)
		}
		timeline.Mark(now, &ours)
		for tid, want := range began {
			at, marked := timeline.Began(tid)
			require.True(t, marked && at <= want && want-at < timelineStep, "seed %d: %v, not %v", seed, at, want)
		}
		require.LessOrEqual(t, len(timeline.marks), 2*most+1, "seed %d", seed)
	}
}
