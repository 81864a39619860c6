package patience_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/eventloop"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/patience"
)

const wait = 8 * time.Second

// onLoop runs a test on a new loop, in virtual time, and lets an hour pass.
func onLoop(t *testing.T, test func(*eventloop.Loop)) {
	synctest.Test(t, func(t *testing.T) {
		loop, err := eventloop.New(eventloop.Config{Portable: true})
		require.NoError(t, err)
		defer loop.Close()
		loop.Post(func() { test(loop) })
		time.Sleep(time.Hour)
	})
}

// pause stops the loop for d, after a while.
func pause(loop *eventloop.Loop, after, d time.Duration) {
	loop.NewTimer(func() { time.Sleep(d) }).Reset(after)
}

// expiry returns when a wait ends on a loop that calls meanwhile.
func expiry(t *testing.T, meanwhile func(*eventloop.Loop)) (expired time.Duration) {
	when := make(chan time.Duration, 1)
	onLoop(t, func(loop *eventloop.Loop) {
		patience.NewTimer(loop, func() { when <- loop.Uptime() }).Reset(wait)
		meanwhile(loop)
	})
	require.Len(t, when, 1, "the wait never ended")
	return <-when
}

func TestAWaitWithNoPauseEndsOnTime(t *testing.T) {
	assert.Equal(t, wait, expiry(t, func(*eventloop.Loop) {}))
}

func TestAPauseTakesAtMostOneStepOfAWait(t *testing.T) {
	for after := time.Millisecond; after < wait; after += wait / 5 {
		running := expiry(t, func(loop *eventloop.Loop) { pause(loop, after, time.Minute) }) - time.Minute
		assert.GreaterOrEqual(t, running, wait-patience.Step(wait), "paused after %v", after)
		assert.LessOrEqual(t, running, wait, "paused after %v", after)
	}
}

func TestAWaitEndsOnALoopThatIsAlwaysLate(t *testing.T) {
	const turn = wait / 2
	expired := expiry(t, func(loop *eventloop.Loop) {
		for i := range 100 {
			pause(loop, time.Duration(i)*turn, turn)
		}
	})
	assert.LessOrEqual(t, expired, 10*turn)
}

func TestAClockShowsAPauseToTimersThatFireBeforeItsOwn(t *testing.T) {
	readings := make(chan time.Duration, 2)
	onLoop(t, func(loop *eventloop.Loop) {
		clock := patience.NewClock(loop, func() {})
		clock.TickIn(3 * time.Second)
		pause(loop, time.Second, time.Minute)
		loop.NewTimer(func() {
			readings <- clock.Now()
			readings <- clock.Paused()
		}).Reset(2 * time.Second)
	})
	require.Len(t, readings, 2)
	assert.Equal(t, 3*time.Second, <-readings)
	assert.Equal(t, 58*time.Second, <-readings)
}
