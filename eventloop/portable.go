package eventloop

import (
	"context"
	"runtime"
	"sync"
	"time"
)

// portable is how a loop waits with no descriptors. Whenever it is blocked, it is
// blocked on channels of its own, which is what lets testing/synctest move the clock.
//
// The loop's goroutine keeps the baton for life, so there are no guests. Waking a
// goroutine through a channel costs no system call for them to save.
type portable struct {
	woken chan struct{}
	alarm *time.Timer
	// parking holds the channels that Await waits on.
	parking sync.Pool
}

func newPortable() *portable {
	return &portable{
		woken:   make(chan struct{}, 1),
		alarm:   time.NewTimer(never),
		parking: sync.Pool{New: func() any { return make(chan struct{}, 1) }},
	}
}

// Portable reports whether the loop is of the kind that [Config.Portable] asks for,
// and so cannot watch descriptors.
func (l *Loop) Portable() bool { return l.portable != nil }

// runPortable takes turns and sleeps until the loop is closing.
func (l *Loop) runPortable() {
	for !l.closing.Load() {
		l.readClock()
		busy := l.poll()
		busy = l.fireTimers() || busy
		busy = l.resumeTasks() || busy
		if busy {
			l.counts.Turns++
		} else if l.stopAttending() {
			l.sleepPortable()
		}
		l.published.store(&l.counts)
		if l.readied {
			l.readied = false
			runtime.Gosched()
		}
	}
}

func (l *Loop) sleepPortable() {
	l.counts.Sleeps++
	l.published.sleeps.Store(l.counts.Sleeps)
	awake.Add(-1)
	defer awake.Add(1)
	p := l.portable
	if due := l.timers.earliest(); due == never {
		<-p.woken
	} else {
		p.alarm.Reset(due - time.Since(l.epoch))
		select {
		case <-p.woken:
		case <-p.alarm.C:
		}
	}
	l.attend()
}

func (p *portable) wake() {
	select {
	case p.woken <- struct{}{}:
	default:
	}
}

// park waits for s on one of the loop's channels. A Signal may be pooled, and so
// outlive a synctest bubble, but a channel works only in the bubble that made it.
func (p *portable) park(ctx context.Context, s *Signal) error {
	own := s.wake
	s.wake = p.parking.Get().(chan struct{})
	err := s.park(ctx)
	p.parking.Put(s.wake)
	s.wake = own
	return err
}
