package eventloop

import (
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
)

// untilQuiet returns when the loop is asleep in Go's poller.
func untilQuiet(t *testing.T, l *Loop) {
	t.Helper()
	require.Eventually(t, func() bool {
		l.Post(func() {})
		time.Sleep(longestSleep)
		if !l.baton.TryLock() {
			return false
		}
		defer l.baton.Unlock()
		return l.unattended.Load() && l.epoll.sleeper == l.epoll.inNetpoll
	}, testenv.Patience, longestSleep)
}

func TestEverySourceWakesAQuietLoop(t *testing.T) {
	l, b, woken := newLoop(t, Config{}), newBell(t), make(chan struct{}, 1)
	tell := func() { woken <- struct{}{} }
	do(t, l, func() { b.watch(t, l, Readable, func() { b.silence(); tell() }) })
	q, _ := addQueue(t, l, tell)
	timer := l.NewTimer(tell)
	var s Signal
	for _, wake := range []func(){
		b.ring,
		q.push,
		func() { l.Post(tell) },
		l.NewTask(func() { timer.Reset(time.Millisecond) }).RunOrPost,
		func() { // A guest mutes the sleeper, and must unmute it.
			require.NoError(t, l.Await(t.Context(), &s, l.NewTask(l.NewTask(s.Fire).Defer)))
			b.ring()
		},
	} {
		for range 5 {
			untilQuiet(t, l)
			wake()
			testenv.Receive(t, woken)
		}
	}
}

func TestALoopWithTheSoleProcessorNeverSleepsInTheKernel(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	l, quiet := newLoop(t, Config{}), false
	untilAsleep(t, l)
	do(t, l, func() { l.lastWake -= 2 * busySpell })
	do(t, l, func() { quiet = l.epoll.quiet() })
	require.True(t, quiet)
}

func TestABusyLoopLeavesGosPoller(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(2))
	l, left := newLoop(t, Config{}), make(chan struct{})
	untilQuiet(t, l)
	var again *Task
	again = l.NewTask(func() {
		if l.epoll.sleeper == l.epoll.inKernel {
			close(left)
			return
		}
		again.Defer()
	})
	again.Post()
	testenv.Receive(t, left)
}
