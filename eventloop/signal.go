package eventloop

import (
	"context"
	"sync/atomic"
	"time"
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
	// napsOn is set while its waiter sleeps in that loop's epoll.
	napsOn atomic.Pointer[Loop]
	// since is when its waiter became the loop's guest, or zero. The baton guards it.
	since time.Duration
}

// Fire ends the wait for s, or the next one if none is in progress. Any
// goroutine may call it; on the loop, [Loop.Fire] is faster for the waiter.
func (s *Signal) Fire() {
	if s.state.Swap(signalFired) == signalParked {
		s.wake <- struct{}{}
	} else if l := s.napsOn.Load(); l != nil {
		l.Post(func() {})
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
	l.fire(s)
}

// FireSolo is Fire for a waiter whose next work will share no write with any other's. Among many
// waiters, the loop gains nothing by waiting for that one.
func (l *Loop) FireSolo(s *Signal) {
	if !l.crowd.large() {
		l.expect()
	}
	l.fire(s)
}

func (l *Loop) fire(s *Signal) {
	if s.since != 0 {
		l.waits.add(l.now-s.since, maxVisit)
		s.since = 0
	}
	l.fires++
	l.readied = true
	s.Fire()
}

// Readied tells the loop that a callback has started or woken a goroutine. The
// loop yields to it after this turn. Call it on the loop.
func (l *Loop) Readied() { l.readied = true }
