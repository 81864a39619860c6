package msgr

import (
	"sync/atomic"
	"time"

	"github.com/asyncmsgr/asyncmsgr/eventloop"
)

// A pauseMeter adds up the time in which a loop did not run: the process was stopped, the
// host was busy, or a turn was long. The peers' silence meanwhile is not held against them.
// It sees a pause as the lateness of a regular timer, and so misses at most one interval.
type pauseMeter struct {
	loop     *eventloop.Loop
	timer    *eventloop.Timer
	interval time.Duration
	due      time.Duration // by the loop's Uptime
	total    atomic.Int64
}

// start measures finely enough for the shortest deadline that a peer must meet.
func (p *pauseMeter) start(loop *eventloop.Loop, shortest time.Duration) {
	p.loop, p.interval = loop, max(shortest/8, time.Millisecond)
	p.timer = loop.NewTimer(func() {
		p.read()
		p.set()
	})
	loop.Post(p.set)
}

func (p *pauseMeter) set() {
	p.due = p.loop.Uptime() + p.interval
	p.timer.Reset(p.interval)
}

// read returns the total up to this turn. Call it on the loop, where other timers may
// fire before the meter's own.
func (p *pauseMeter) read() time.Duration {
	if late := p.loop.Uptime() - p.due; late > p.interval/4 && p.due > 0 {
		p.total.Add(int64(late))
		p.due += late
	}
	return p.soFar()
}

// soFar returns the total as of the last read, to any goroutine.
func (p *pauseMeter) soFar() time.Duration { return time.Duration(p.total.Load()) }
