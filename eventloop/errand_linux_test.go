package eventloop

import (
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
)

// A chore is an errand that calls a function once.
type chore struct {
	do               func()
	begun, delegated atomic.Bool
}

func (c *chore) Do(time.Duration) bool {
	if c.begun.CompareAndSwap(false, true) {
		c.do()
	}
	return false
}

func (c *chore) Delegate() {
	if c.begun.CompareAndSwap(false, true) {
		c.delegated.Store(true)
		go c.do()
	}
}

func withProcs(t *testing.T, procs int) {
	before := runtime.GOMAXPROCS(procs)
	t.Cleanup(func() { runtime.GOMAXPROCS(before) })
}

func TestOnlyAFreeLoopsOwnGoroutineGoesOnAnErrand(t *testing.T) {
	post := func(_ *Loop, task *Task) { task.Post() }
	for name, test := range map[string]struct {
		procs     int
		config    Config
		run       func(*Loop, *Task)
		delegated bool
	}{
		"own":           {2, Config{}, post, false},
		"a guest":       {2, Config{}, func(_ *Loop, task *Task) { task.RunOrPost() }, true},
		"pinned":        {2, Config{CPUs: allowedCPUs(t)}, post, true},
		"portable":      {2, Config{Portable: true}, post, true},
		"one processor": {1, Config{}, post, true},
	} {
		t.Run(name, func(t *testing.T) {
			withProcs(t, test.procs)
			l, done := newLoop(t, test.config), make(chan struct{})
			c := &chore{do: func() { close(done) }}
			untilAsleep(t, l)
			test.run(l, l.NewTask(func() { l.Run(c) }))
			testenv.Receive(t, done)
			l.Close()
			lapsed := l.Stats().Lapses > 0 // On a slow machine the watchdog may come first, and it delegates.
			assert.Equal(t, test.delegated, c.delegated.Load() && !lapsed)
		})
	}
}

func TestAnErrandThatNeverComesBackHoldsUpNothing(t *testing.T) {
	withProcs(t, 2)
	testenv.NoLeaks(t)
	var free atomic.Bool
	defer free.Store(true)
	for name, never := range map[string]func(){
		"it sleeps": func() {
			for !free.Load() {
				time.Sleep(time.Millisecond)
			}
		},
		"it computes": func() {
			for !free.Load() { //nolint:revive // That is the point.
			}
		},
		"it ends its goroutine": runtime.Goexit,
	} {
		l, next := newLoop(t, Config{}), make(chan struct{})
		behind := &chore{do: func() { close(next) }}
		l.Post(func() {
			l.Run(&chore{do: never})
			l.Run(behind)
		})
		testenv.Receive(t, next)
		require.True(t, behind.delegated.Load(), name)
		do(t, l, func() {})
		l.Close()
		assert.Positive(t, l.Stats().Lapses, name)
	}
}

func TestAnErrandMayWaitForItsOwnLoop(t *testing.T) {
	withProcs(t, 2)
	l, done := newLoop(t, Config{}), make(chan error)
	var s Signal
	timer := l.NewTimer(s.Fire)
	for _, delay := range []time.Duration{0, 50 * time.Microsecond, 5 * time.Millisecond} {
		l.Post(func() {
			l.Run(&chore{do: func() { done <- l.Await(t.Context(), &s, l.NewTask(func() { timer.Reset(delay) })) }})
		})
		require.NoError(t, testenv.Receive(t, done))
	}
}
