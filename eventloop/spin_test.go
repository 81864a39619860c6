package eventloop

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestSpinnerFollowsTheTraffic(t *testing.T) {
	s := spinner{limit: defaultMaxSpin}
	var now time.Duration
	// gaps reports whether the loop spun at the start of the last of n gaps.
	gaps := func(n int, each time.Duration) (spun bool) {
		for range n {
			if spun = s.again(now); spun && each > s.limit {
				require.False(t, s.again(now+s.limit), "a spin has a limit")
			}
			now += each
			s.worked(now)
		}
		return spun
	}
	const brief = 5 * time.Microsecond

	require.True(t, gaps(50, brief), "traffic flows")
	require.False(t, gaps(50, time.Second), "traffic has stopped")
	for range 50 {
		require.False(t, gaps(1, brief) || gaps(1, time.Second), "a request and its reply between silences")
	}

	require.False(t, gaps(50, 2*defaultMaxSpin), "sleeping costs less")
	require.True(t, gaps(50, brief))
	require.True(t, gaps(2, 2*defaultMaxSpin), "a hiccup")
	gaps(50, 3*defaultMaxSpin/4)
	require.Less(t, s.score, sureScore, "gaps that a spin only just covers")

	require.True(t, gaps(50, brief))
	now += time.Second
	require.False(t, s.again(now) && s.again(now+s.limit), "long work earns no longer spin")

	s = spinner{}
	require.False(t, gaps(50, brief), "spinning is off")
}
