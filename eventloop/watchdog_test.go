package eventloop

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestOnlyALoopThatStaysBusyEarnsALaterAlarm(t *testing.T) {
	// leave steps out and sleeps at each interval for 100 ms, and returns how often and how far the alarm was put off.
	leave := func(interval time.Duration) (calls int, longest time.Duration) {
		var w watchdog
		for now := interval; now < 100*time.Millisecond; now += interval {
			if after := w.putOff(now, leastAbsence); after > 0 {
				calls, longest = calls+1, max(longest, after)
			}
			assert.GreaterOrEqual(t, w.due-now, leastAbsence)
			w.expectSleep(interval)
		}
		return calls, longest
	}
	calls, longest := leave(10 * time.Microsecond)
	assert.Less(t, calls, 150)
	assert.Equal(t, time.Millisecond, longest)

	_, longest = leave(300 * time.Microsecond)
	assert.Equal(t, 200*time.Microsecond, longest)
}
