package eventloop

import (
	"context"
	"sync/atomic"
)

type signalState = uint32

const (
	signalClear signalState = iota
	signalParked
	signalFired
)

// A Signal carries one piece of news from a loop to one waiting goroutine. The
// zero Signal is clear, and [Loop.Await] clears it again.
type Signal struct {
	state atomic.Uint32
	wake  chan struct{}
}

// Fire ends the wait for s, or the next one if none is in progress. Any
// goroutine may call it; on the loop, [Loop.Fire] is faster for the waiter.
func (s *Signal) Fire() {
	if s.state.Swap(signalFired) == signalParked {
		s.wake <- struct{}{}
	}
}

func (s *Signal) fired() bool { return s.state.Load() == signalFired }

func (s *Signal) park(ctx context.Context) error {
	if s.wake == nil {
		s.wake = make(chan struct{}, 1)
	}
	if !s.state.CompareAndSwap(signalClear, signalParked) {
		return nil
	}
	if done := ctx.Done(); done != nil {
		select {
		case <-s.wake:
			return nil
		case <-done:
			if s.state.CompareAndSwap(signalParked, signalClear) {
				return context.Cause(ctx)
			}
		}
	}
	<-s.wake
	return nil
}

// Fire is [Signal.Fire] for code on the loop, which then expects the waiter back.
func (l *Loop) Fire(s *Signal) {
	l.expect()
	s.Fire()
}

// Readied tells the loop that a callback has started or woken a goroutine. The
// loop yields to it after this turn. Call it on the loop.
func (l *Loop) Readied() { l.readied = true }
