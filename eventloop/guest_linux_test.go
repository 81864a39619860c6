package eventloop

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
)

func TestGuestRunsASleepingLoopWithNoWakeUp(t *testing.T) {
	l := newLoop(t, Config{})
	var s Signal
	task := l.NewTask(s.Fire)
	untilAsleep(t, l)
	require.NoError(t, l.Await(t.Context(), &s, task))
	require.False(t, s.fired(), "the signal is clear again")
	require.Equal(t, uint64(1), l.Stats().Visits)

	task.RunOrPost()
	require.NoError(t, l.Await(t.Context(), &s, nil))
	require.Zero(t, l.Stats().Wakeups)
}

func TestRunFirstDoesNotWaitForALoopThatHasNoProcessor(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	l, inline := newLoop(t, Config{}), make(chan bool, 1)
	task := l.NewTask(func() { inline <- l.Borrowed() })
	untilAsleep(t, l)
	l.Post(func() {}) // It has been woken, and this goroutine has the processor.
	task.RunFirst()
	require.True(t, testenv.Receive(t, inline))
}

func TestAGuestThatNeverParksLetsOtherGoroutinesRun(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	l := newLoop(t, Config{})
	var s Signal
	task := l.NewTask(func() {
		l.spin.score, l.lastYield = maxScore, l.now-2*guestSlice
		s.Fire()
	})
	untilAsleep(t, l)
	var ran atomic.Bool
	go ran.Store(true)
	for range 3 { // One yield in 61 goes straight back to the yielder.
		require.NoError(t, l.Await(t.Context(), &s, task))
	}
	require.True(t, ran.Load())
}

func TestATaskCanKeepToTheLoopsOwnGoroutine(t *testing.T) {
	l := newLoop(t, Config{})
	var s Signal
	var task *Task
	var borrowed []bool
	task = l.NewTask(func() {
		borrowed = append(borrowed, l.Borrowed())
		if l.Borrowed() {
			l.Readied()
			task.Defer()
		} else {
			s.Fire()
		}
	})
	untilAsleep(t, l)
	require.NoError(t, l.Await(t.Context(), &s, task))
	require.True(t, borrowed[0])
	require.False(t, borrowed[len(borrowed)-1])
}

func TestAwaitEndsWithItsContextAndKeepsALateFire(t *testing.T) {
	eachKind(t, func(t *testing.T, l *Loop) {
		var s Signal
		ctx, cancel := context.WithCancel(t.Context())
		require.ErrorIs(t, l.Await(ctx, &s, l.NewTask(cancel)), context.Canceled)
		s.Fire()
		require.NoError(t, l.Await(ctx, &s, nil))
	})
}

func TestGuestDoesNotOvertakePostedWork(t *testing.T) {
	l := newLoop(t, Config{})
	var s Signal
	for range 200 {
		ran := false
		l.Post(func() { ran = true })
		require.NoError(t, l.Await(t.Context(), &s, l.NewTask(func() {
			assert.True(t, ran)
			l.Fire(&s)
		})))
	}
}

// Each waiter asks, by a random route, for an answer by another. Nothing else
// would wake the loop, so a lost wake-up hangs; and the race detector reports
// callbacks that overlap.
func TestNoWakeUpIsLost(t *testing.T) {
	for _, procs := range []int{1, 4} {
		for _, waiters := range []int{1, 3} {
			t.Run(fmt.Sprintf("procs=%d/waiters=%d", procs, waiters), func(t *testing.T) {
				defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(procs))
				l, seeds := newLoop(t, Config{}), testenv.Rand(t)
				const rounds = 500
				answers := 0
				var group sync.WaitGroup
				for range waiters {
					ask := newAsker(t, l, rand.New(rand.NewPCG(seeds.Uint64(), 0)), &answers)
					group.Go(func() {
						for i := 0; i < rounds && assert.NoError(t, ask()); {
							i++
						}
					})
				}
				group.Wait()
				l.Close()
				require.Equal(t, waiters*rounds, answers)
			})
		}
	}
}

func newAsker(t *testing.T, l *Loop, rng *rand.Rand, answers *int) func() error {
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
	t.Cleanup(cancel)
	var s Signal
	answer := func() { *answers++; l.Fire(&s) }
	task, timer, b := l.NewTask(answer), l.NewTimer(answer), newBell(t)
	q, _ := addQueue(t, l, answer)
	do(t, l, func() { b.watch(t, l, Readable, func() { b.silence(); answer() }) })

	return func() error {
		delay := time.Duration(rng.IntN(150)) * time.Microsecond
		routes := []func(){
			answer, task.Defer, q.push, b.ring,
			func() { task.Post() },
			func() { timer.Reset(delay) },
			func() { go q.push() },
			func() { go task.RunOrPost() },
			func() { go task.RunFirst(); l.Readied() },
			func() { l.Run(&chore{do: task.RunOrPost}) },
			func() { l.Run(&chore{do: func() { time.Sleep(2 * delay); q.push() }}) },
		}
		first := l.NewTask(routes[rng.IntN(len(routes))])
		switch rng.IntN(5) {
		case 0, 1:
			return l.Await(ctx, &s, first)
		case 2:
			first.RunOrPost()
		case 3:
			first.RunFirst()
		case 4:
			first.Post()
		}
		// Parking, unlike Await, does not give the loop another look.
		defer s.state.Store(signalClear)
		return s.park(ctx)
	}
}

func TestGuestCannotRecoverACallbacksPanic(t *testing.T) {
	if testenv.InChild() {
		l := newLoop(t, Config{})
		untilAsleep(t, l)
		defer func() { _ = recover(); os.Exit(0) }()
		_ = l.Await(t.Context(), new(Signal), l.NewTask(func() { panic("from a callback") }))
	}
	output, err := testenv.RunInChild(t)
	require.Error(t, err)
	require.Contains(t, output, "panic: from a callback")
}

func TestSteadyStateAllocatesNothing(t *testing.T) {
	l, ctx := newLoop(t, Config{}), t.Context()
	var s Signal
	b := newBell(t)
	q, _ := addQueue(t, l, b.ring)
	timer := l.NewTimer(q.push)
	deferred := l.NewTask(func() { timer.Reset(0) })
	posted := l.NewTask(deferred.Defer)
	do(t, l, func() { b.watch(t, l, Readable|EdgeTriggered, func() { l.Fire(&s) }) })
	require.Zero(t, testing.AllocsPerRun(200, func() {
		posted.Post()
		_ = l.Await(ctx, &s, nil)
	}))
}
