package msgr

import (
	"time"

	"github.com/asyncmsgr/asyncmsgr/eventloop"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/room"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// This file is what a conn does as time passes.

// quietTime is how long a conn goes without sending before it lets go of its spare memory.
const quietTime = time.Second

// A driverClock has a conn's one timer.
type driverClock struct {
	timer *eventloop.Timer
	// at is when the timer goes off, and tickAt when the conn's room is next to be tended. Either may be Never.
	at, tickAt proto.Time
	// excused is how much of the loop's pauses the session has been told of. It is negative at first.
	excused time.Duration
	// path is as of the last tick.
	path proto.Path
	// quietAt is when it last looked for a quiet conn, and quietSent what that had sent by then.
	quietAt   proto.Time
	quietSent uint64
}

// setTimer follows each settle. Tend says that the outbox or a stream needs a tick.
func (d *driver) setTimer(now proto.Time, tend bool) {
	t := &d.clock
	if t.excused < 0 {
		t.excused = d.worker.clock.Paused()
	}
	if t.tickAt == proto.Never && (tend || d.intake.NeedsTending() || d.session.Sender.HasPerishables()) {
		t.tickAt = now - now%room.Tick + room.Tick // Conns share their wake-ups.
	}
	if deadline := min(d.session.DeadlineBefore(t.at), t.tickAt, d.inbox.sweepAt); deadline < t.at {
		t.at = deadline // A later one can wait until this goes off.
		t.timer.Reset(deadline - now)
	} else if d.ended() && t.tickAt == proto.Never && d.inbox.requests.Len() == 0 {
		t.at = proto.Never
		t.timer.Stop()
	}
}

func (d *driver) expire() {
	t, now := &d.clock, d.worker.now()
	t.at = proto.Never
	if paused := d.worker.clock.Paused(); paused > t.excused {
		d.session.Excuse(now, paused-t.excused)
		t.excused = paused
	}
	d.takeEvents(now)
	d.collect(now)
	if now >= d.inbox.sweepAt {
		d.inbox.sweep(now)
	}
	if now >= t.tickAt {
		t.tickAt = proto.Never
		d.tend(now)
	}
	if now-t.quietAt >= quietTime {
		if d.counters.MessagesSent == t.quietSent {
			d.shrink()
		}
		t.quietAt, t.quietSent = now, d.counters.MessagesSent
	}
	d.session.Expire(now)
	d.settle()
}

// tend is the tick of every window that holds room from a budget, or that someone waits for.
func (d *driver) tend(now proto.Time) {
	c, path, last := d.conn, d.session.Path(), d.clock.path
	d.clock.path = path
	delivered, received := max(int(path.Delivered-last.Delivered), 0), max(int(path.Received-last.Received), 0)
	d.session.Sender.DropEnded(now)
	d.intake.Tend(received, d.session.Receiver.InPayload(), func(level wire.Level, stall room.Stall) {
		d.stalled(limitOf(stall, limitConnReceive, limitReceive), level.String())
	})

	c.mu.Lock()
	stall := c.outbox.Tend(delivered)
	for s := range c.streams.tended.All {
		s.tendLocked()
	}
	c.mu.Unlock()
	if stall != room.NoStall {
		d.stalled(limitOf(stall, limitConnSend, limitSend), "one-way")
	}
}

func (d *driver) stalled(at limit, which string) {
	d.counters.Stalls++
	if m := d.conn.messenger; m.faults.IsNews(fault{what: faultStall, subject: string(at)}) {
		m.spawn(func() { d.conn.logStall(at, which) })
	}
}

// shrink lets go of the memory that a quiet conn has no use for.
func (d *driver) shrink() {
	c := d.conn
	d.calls.table.Shrink()
	d.inbox.requests.Shrink()
	d.inbox.released = nil
	c.mu.Lock()
	defer c.mu.Unlock()
	c.outbox.Shrink()
	if len(c.mail.released) == 0 {
		c.mail.released = nil
	}
}
