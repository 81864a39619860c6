package eventloop

import (
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
)

// Each source asks for three calls in one turn, and every call ends its goroutine.
func TestGoexitLosesNoOtherWork(t *testing.T) {
	const calls = 3
	sources := map[string]func(*testing.T, *Loop, func()) (ask func()){
		"posted":   func(_ *testing.T, l *Loop, fn func()) func() { return func() { l.Post(fn) } },
		"deferred": func(_ *testing.T, l *Loop, fn func()) func() { return l.NewTask(fn).Defer },
		"timer":    func(_ *testing.T, l *Loop, fn func()) func() { return func() { l.NewTimer(fn).Reset(0) } },
		"poller": func(t *testing.T, l *Loop, fn func()) func() {
			q := &queue{bell: newBell(t), taken: fn}
			return func() { l.AddPoller(q); q.push() }
		},
		"watch": func(t *testing.T, l *Loop, fn func()) func() {
			if l.portable != nil {
				t.Skip("skipped: a portable loop has no watches")
			}
			b := newBell(t)
			return func() { b.watch(t, l, Readable|EdgeTriggered, fn); b.ring() }
		},
	}
	post := func(_ *Loop, first *Task) { first.Post() }
	runners := map[string]struct {
		config Config
		start  func(*Loop, *Task)
	}{
		"own":       {Config{}, post},
		"pinned":    {Config{CPUs: allowedCPUs(t)}, post},
		"portable":  {Config{Portable: true}, post},
		"Await":     {Config{}, func(l *Loop, first *Task) { _ = l.Await(t.Context(), new(Signal), first) }},
		"RunOrPost": {Config{}, func(_ *Loop, first *Task) { first.RunOrPost() }},
		"RunFirst":  {Config{}, func(l *Loop, first *Task) { l.Post(func() {}); first.RunFirst() }},
	}
	for sourceName, source := range sources {
		for runnerName, runner := range runners {
			t.Run(sourceName+"/"+runnerName, func(t *testing.T) {
				l, called := newLoop(t, runner.config), make(chan struct{}, 2*calls)
				var asks []func()
				for range calls {
					asks = append(asks, source(t, l, func() { called <- struct{}{}; runtime.Goexit() }))
				}
				untilAsleep(t, l)
				waiters := l.crowd.count.Load()
				go runner.start(l, l.NewTask(func() {
					for _, ask := range asks {
						ask()
					}
					runtime.Goexit()
				}))
				for range calls {
					testenv.Receive(t, called)
				}
				do(t, l, func() {
					if cpu, pinned := l.CPU(); pinned {
						assert.Equal(t, []int{cpu}, allowedCPUs(t))
					}
				})
				require.Eventually(t, func() bool { return waiters.Load() == 0 }, testenv.Patience, time.Millisecond)
				l.Close()
				require.Empty(t, called, "nothing is called twice")
			})
		}
	}
}

func TestDoAndCloseOutliveAGoexit(t *testing.T) {
	eachKind(t, func(t *testing.T, l *Loop) {
		require.NoError(t, l.Do(runtime.Goexit))
		ran := false
		untilAsleep(t, l)
		l.closing.Store(true) // So that stop runs the tasks.
		l.Post(func() {
			l.NewTask(runtime.Goexit).Defer()
			l.NewTask(func() { ran = true }).Defer()
		})
		l.Close()
		require.True(t, ran)
	})
}

func TestAPanicOnTheLoopsGoroutineEndsTheProgram(t *testing.T) {
	if testenv.InChild() {
		newLoop(t, Config{}).Post(func() { panic("from a callback") })
		testenv.Receive(t, make(chan struct{}))
	}
	output, err := testenv.RunInChild(t)
	require.Error(t, err)
	require.Contains(t, output, "panic: from a callback")
}
