package eventloop

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
)

// reservedLoop returns a loop that waits for a guest, and whose watchdog is the test's to call.
// The turn that reserves it also makes the given calls.
func reservedLoop(t *testing.T, calls ...func(*Loop)) *Loop {
	l, err := New(Config{})
	require.NoError(t, err)
	t.Cleanup(l.Close)
	l.reservation.watching.Store(true)
	t.Cleanup(l.watch)
	l.Post(func() {
		l.spin.score = maxScore
		l.Expect()
		for _, call := range calls {
			call(l)
		}
	})
	require.Eventually(t, func() bool { return l.reservation.since.Load() != 0 }, testenv.Patience, time.Millisecond)
	l.baton.Lock() // The loop's goroutine is about to let go of it.
	defer l.baton.Unlock()
	return l
}

func TestAReservedLoopLeavesItsWorkToTheGuestThatItExpects(t *testing.T) {
	l := reservedLoop(t)
	var done Signal
	byGuest := make(chan bool, 1)
	l.Post(func() {
		byGuest <- l.Borrowed()
		done.Fire()
	})
	time.Sleep(20 * time.Millisecond)
	require.Empty(t, byGuest)

	require.NoError(t, l.Await(t.Context(), &done, nil))
	assert.True(t, testenv.Receive(t, byGuest))
}

func TestAPostponedTaskWaitsForTheGuestThatTheLoopExpects(t *testing.T) {
	var done Signal
	byGuest := make(chan bool, 1)
	l := reservedLoop(t, func(l *Loop) {
		l.NewTask(func() {
			byGuest <- l.Borrowed()
			done.Fire()
		}).Postpone()
	})
	require.Empty(t, byGuest)
	require.NoError(t, l.Await(t.Context(), &done, nil))
	assert.True(t, testenv.Receive(t, byGuest))
}

func TestATaskThatKeepsPostponingItselfHoldsUpNoOther(t *testing.T) {
	eachKind(t, func(t *testing.T, l *Loop) {
		var again *Task
		again = l.NewTask(func() { again.Postpone() })
		again.Post()
		fired := make(chan struct{})
		do(t, l, func() { l.NewTimer(func() { close(fired) }).Reset(time.Millisecond) })
		testenv.Receive(t, fired)
	})
}

func TestTheWatchdogTakesTheLoopFromAGuestThatNeverComes(t *testing.T) {
	l := reservedLoop(t)
	pause := make(chan time.Duration, 1)
	l.Post(func() { pause <- l.reservation.pause })
	l.watch()
	assert.Equal(t, minPause, testenv.Receive(t, pause))
}
