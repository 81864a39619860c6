package patience_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/eventloop"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/patience"
)

const wait = 40 * time.Millisecond

// start starts a wait on a new loop, which then calls meanwhile.
func start(t *testing.T, meanwhile func(*eventloop.Loop)) (expired <-chan time.Time) {
	loops, err := eventloop.NewGroup(1, eventloop.Config{})
	require.NoError(t, err)
	t.Cleanup(loops.Close)
	loop, when := loops.Pick(), make(chan time.Time, 1)
	require.NoError(t, loop.Do(func() {
		patience.NewTimer(loop, func() { when <- time.Now() }).Reset(wait)
		meanwhile(loop)
	}))
	return when
}

func TestAPauseDoesNotCount(t *testing.T) {
	var resumed time.Time
	expired := start(t, func(*eventloop.Loop) {
		time.Sleep(3 * wait)
		resumed = time.Now()
	})
	assert.GreaterOrEqual(t, testenv.Receive(t, expired).Sub(resumed), wait)
}

func TestAWaitEndsOnALoopThatIsAlwaysLate(t *testing.T) {
	testenv.Receive(t, start(t, func(loop *eventloop.Loop) {
		var hog *eventloop.Timer
		hog = loop.NewTimer(func() {
			time.Sleep(wait / 2)
			hog.Reset(0)
		})
		hog.Reset(0)
	}))
}
