package eventloop

import (
	"context"
	"os"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
)

// newNappingLoop returns a loop that never spins, and whose guests may nap.
func newNappingLoop(t *testing.T) *Loop {
	before := runtime.GOMAXPROCS(2)
	t.Cleanup(func() { runtime.GOMAXPROCS(before) })
	return newLoop(t, Config{MaxSpin: -1})
}

// duringNap calls wake once Await has begun to nap, or has parked, and reports which. A busy machine
// may end a nap before that is seen.
func duringNap(ctx context.Context, t *testing.T, l *Loop, s *Signal, wake func()) (napped bool, err error) {
	untilAsleep(t, l)
	seen := make(chan bool)
	go func() {
		for s.napsOn.Load() == nil && s.state.Load() != signalParked {
			runtime.Gosched()
		}
		napped := s.napsOn.Load() != nil
		wake()
		seen <- napped
	}()
	err = l.Await(ctx, s, l.NewTask(func() { l.waits = recent{} }))
	return <-seen, err
}

func TestEverySourceWakesAGuestThatNaps(t *testing.T) {
	l, b := newNappingLoop(t), newBell(t)
	var s Signal
	var byGuest bool
	answer := func() { byGuest = l.Borrowed(); l.Fire(&s) }
	do(t, l, func() { b.watch(t, l, Readable|EdgeTriggered, answer) })
	q, _ := addQueue(t, l, answer)
	for name, wake := range map[string]func(){"event": b.ring, "poller": q.push, "post": func() { l.Post(answer) }} {
		require.Eventually(t, func() bool {
			napped, err := duringNap(t.Context(), t, l, &s, wake)
			return assert.NoError(t, err) && napped && byGuest
		}, testenv.Patience, time.Millisecond, name)
	}
}

func TestASignalFromOffTheLoopEndsANap(t *testing.T) {
	l := newNappingLoop(t)
	var s Signal
	require.Eventually(t, func() bool {
		before := l.Stats().Wakeups
		napped, err := duringNap(t.Context(), t, l, &s, s.Fire)
		return assert.NoError(t, err) && napped && l.Stats().Wakeups > before
	}, testenv.Patience, time.Millisecond)
}

func TestAGuestThatNapsSeesItsContextEnd(t *testing.T) {
	l := newNappingLoop(t)
	require.Eventually(t, func() bool {
		ctx, cancel := context.WithCancel(t.Context())
		napped, err := duringNap(ctx, t, l, new(Signal), cancel)
		return assert.ErrorIs(t, err, context.Canceled) && napped
	}, testenv.Patience, time.Millisecond)
}

func TestNoGuestNapsOnTheLastProcessor(t *testing.T) {
	l := newNappingLoop(t)
	nappers.Add(1)
	defer nappers.Add(-1)
	var s Signal
	for range 20 {
		napped, err := duringNap(t.Context(), t, l, &s, s.Fire)
		require.NoError(t, err)
		require.False(t, napped)
	}
}

// The guest's thread comes from the netpoller, where the loop that is to answer it sleeps.
func TestANapLeavesTheNetpollerAttended(t *testing.T) {
	l, other, b := newNappingLoop(t), newLoop(t, Config{MaxSpin: -1}), newBell(t)
	var s Signal
	byGuest := 0
	answer := l.NewTask(func() {
		if l.Borrowed() {
			byGuest++
		}
		l.Fire(&s)
	})
	ask := l.NewTask(func() { l.waits = recent{}; b.ring() })
	do(t, other, func() { b.watch(t, other, Readable|EdgeTriggered, func() { answer.Post() }) })

	fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
	require.NoError(t, err)
	alarm := os.NewFile(uintptr(fd), "alarm")
	defer alarm.Close()
	require.Eventually(t, func() bool {
		const calls = 10
		byGuest = 0
		for range calls {
			setAlarm(fd, 2*time.Millisecond)
			_, err := alarm.Read(make([]byte, 8))
			assert.NoError(t, err)
			assert.NoError(t, l.Await(t.Context(), &s, ask))
		}
		return byGuest >= calls-2 && other.Stats().Sleeps > 2*calls
	}, testenv.Patience, time.Millisecond)
}

func TestGuestsNapOnlyWhileMostWaitsAreShort(t *testing.T) {
	var waits recent
	after := func(n int, times ...time.Duration) time.Duration {
		for i := range n {
			waits.add(times[i%len(times)], maxVisit)
		}
		return waits.mean
	}
	assert.Less(t, after(100, 100*time.Microsecond), shortWait)
	assert.Greater(t, after(100, 300*time.Microsecond), shortWait)
	assert.Greater(t, after(100, time.Second, 100*time.Microsecond), shortWait)
	after(100, time.Hour)
	assert.Less(t, after(20, 100*time.Microsecond), shortWait, "it recovers")
}

func TestAWaiterThatStaysKeepsNoOtherFromVisiting(t *testing.T) {
	l := newLoop(t, Config{})
	var watch, s Signal
	watched := make(chan error)
	go func() { watched <- l.Await(t.Context(), &watch, nil) }()
	require.Eventually(t, func() bool { return watch.state.Load() == signalParked }, testenv.Patience, time.Millisecond)

	before := l.Stats().Visits
	require.Eventually(t, func() bool {
		l.Post(func() {})
		return assert.NoError(t, l.Await(t.Context(), &s, l.NewTask(s.Fire))) && l.Stats().Visits > before
	}, testenv.Patience, time.Millisecond)
	watch.Fire()
	require.NoError(t, <-watched)
}
