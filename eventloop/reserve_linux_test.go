package eventloop

import (
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
)

// reservedLoop returns a loop that waits for a guest, and whose watchdog is the test's to start.
func reservedLoop(t *testing.T) (l *Loop, startWatchdog func()) {
	withProcs(t, 2)
	l = newLoop(t, Config{})
	startWatchdog = sync.OnceFunc(func() { go l.watch() })
	t.Cleanup(startWatchdog)
	l.Post(func() {
		l.watchdog.watching = true
		l.watchdog.ended.Add(1)
		l.epoll.setQuiet(false)
		l.sleeps = recent{}
		l.Fire(&Signal{})
	})
	require.Eventually(t, l.watchdog.left.Load, testenv.Patience, time.Millisecond)
	l.baton.Lock() // The loop's goroutine is about to let go of it.
	defer l.baton.Unlock()
	return l, startWatchdog
}

func TestAReservedLoopLeavesItsWorkToTheGuestThatItExpects(t *testing.T) {
	l, _ := reservedLoop(t)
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

func TestTheWatchdogTakesTheLoopFromAGuestThatNeverComes(t *testing.T) {
	l, startWatchdog := reservedLoop(t)
	pause := make(chan time.Duration, 1)
	l.Post(func() { pause <- l.reservation.pause })
	time.Sleep(time.Millisecond)
	startWatchdog()
	assert.Equal(t, minPause, testenv.Receive(t, pause))
}

func TestALoopWaitsForASoloCallerOnlyInASmallCrowd(t *testing.T) {
	withProcs(t, 2)
	l := newLoop(t, Config{})
	expects := func(waiters int32, fire func(*Signal)) (expected bool) {
		require.NoError(t, l.Do(func() {
			l.epoll.setQuiet(false)
			l.crowd.count.Load().Store(waiters)
			fire(&Signal{})
			expected = l.wantsReservation()
			l.endReservation()
		}))
		return expected
	}
	assert.True(t, expects(smallCrowd, l.FireSolo))
	assert.False(t, expects(smallCrowd+1, l.FireSolo))
	assert.True(t, expects(smallCrowd+1, l.Fire))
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
