package msgr

import (
	"fmt"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// This file has the steps towards a conn's end that are the loop's to take.

var errStranded = fmt.Errorf("%w: the conn lost its socket, and the peer cannot dial again, since the listeners are closed", ErrClosed)

// followLifecycle comes before each write of a conn that has left stageOpen.
func (d *driver) followLifecycle(now proto.Time) {
	c := d.conn
	c.watched.Store(true) // Before looking, so that no handler returns unseen.
	ours, oursEarly := d.calls.unfinished()

	c.mu.Lock()
	theirs, theirsEarly := d.inbox.unfinishedLocked()
	status := &c.status
	status.leaving, status.shallowest, status.shallowestServed, status.earlyWork = true, min(ours, theirs), theirs, oursEarly || theirsEarly
	if c.life.stage == stageClosing && status.shallowest == wire.Depths && c.mail.nStarted+c.copying == 0 && c.outbox.Empty() {
		c.advanceLocked(stageDrained, nil)
	}
	c.life.announce()
	stage, cause := c.life.stage, c.life.err
	c.mu.Unlock()

	if c.fenced.Load() && !d.fenced && stage >= stageFlushing {
		d.fenced = true
		d.inbox.dropAll(now)
		if stage == stageFlushing {
			for k := range d.calls.table.All {
				d.calls.withdraw(now, k, cause, wire.SignalCancel)
			}
		}
	}
	switch stage {
	case stageGoingAway, stageClosing:
		d.session.GoAway(c.messenger.goingAway.Load())
	case stageDrained:
		d.session.Drain()
	case stageFlushing:
		d.session.Flush()
	case stageMarkedDown:
		d.session.End(cause)
	default:
	}
}

// followSession comes after the write, for a conn that is leaving or in standby.
func (d *driver) followSession(now proto.Time) {
	c, s := d.conn, d.session
	c.mu.Lock()
	if s.AwaitsDial() && c.messenger.goingAway.Load() {
		c.advanceLocked(stageMarkedDown, errStranded)
	}
	stage, cause, pinging := c.life.stage, c.life.err, c.pings.Any()
	c.mu.Unlock()
	switch {
	case stage == stageMarkedDown, stage == stageFlushing && d.fenced && s.Flush():
		s.End(cause)
	case pinging || d.calls.Any() || d.inbox.streams > 0 || !s.Sender.Idle():
		s.Wake(now) // Only a dial can find out that the peer has restarted.
	}
}

// admitsLateCall reports whether a conn that is going away still runs a call of the peer's. It does
// if the call may be nested in one that has begun. So the shallowest call of a closing conn only gets deeper.
func (d *driver) admitsLateCall(depth wire.Depth) bool {
	c := d.conn
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.life.stage == stageGoingAway {
		return uint32(depth) >= max(c.messenger.admittedDepth.Load(), 1)
	}
	return c.life.stage == stageClosing && depth > c.status.shallowest
}
