package msgr

import (
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/room"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// This file takes the room of released messages back to the conn's intake, and stops
// reading from a peer that can be held back in no other way.

// releases are what the application has finished with, and the loop has yet to hear of.
// The conn's lock guards them.
type releases struct {
	byLevel [wire.Levels]room.Load
	levels  room.LevelSet
	// refund is the part that a peer with credits is owed.
	refund room.Load
	// worthATurn is how much may gather at each level before the loop is woken for it.
	worthATurn [wire.Levels]room.Load
}

// noteHeld counts messages that keep their room until they are released.
func (d *driver) noteHeld(level wire.Level, load room.Load) {
	d.holding.Add(level)
	d.conn.messenger.held.Add(load)
}

// noteReleased gives back the room of a message that was held.
func (c *Conn) noteReleased(in *inbound) {
	load := room.One(in.size())
	c.messenger.held.Subtract(load)
	c.mu.Lock()
	if c.life.stage >= stageEnded { // The loop has left the intake to the lock.
		c.driver.intake.Release(in.level, load)
		c.driver.intake.Trim(in.level)
		c.status.held = c.status.held.Minus(load)
		c.mu.Unlock()
		return
	}
	r := c.releasesLocked()
	r.byLevel[in.level] = r.byLevel[in.level].Plus(load)
	r.levels.Add(in.level)
	if in.epoch == c.status.epoch && !in.kind.IsAnswer() {
		r.refund = r.refund.Plus(load)
	}
	due := r.dueAt(in.level)
	c.mu.Unlock()
	if due && !c.driver.settling.Load() {
		c.driver.service.Post()
	}
}

func (c *Conn) releasesLocked() *releases {
	if c.releases == nil {
		c.releases = &releases{}
	}
	return c.releases
}

func (r *releases) dueAt(level wire.Level) bool {
	return r.byLevel[level].Messages > 0 && !r.byLevel[level].Within(r.worthATurn[level])
}

func (r *releases) total() (all room.Load) {
	if r == nil {
		return all
	}
	for _, load := range r.byLevel {
		all = all.Plus(load)
	}
	return all
}

// takeReleasesLocked passes the releases to the intake, and reports whether there were any.
func (d *driver) takeReleasesLocked() bool {
	if d.releasedInBatch.Messages > 0 {
		d.intake.Release(wire.LevelOrdinary, d.releasedInBatch)
		d.releasedInBatch = room.Load{}
	}
	r := d.conn.releases
	if r == nil || r.levels == 0 {
		return false
	}
	for r.levels != 0 {
		level := r.levels.Pop()
		d.intake.Release(level, r.byLevel[level])
		r.byLevel[level] = room.Load{}
	}
	d.session.Refund(r.refund)
	r.refund = room.Load{}
	return true
}

// publishIntakeLocked says which releases the loop wants to hear of, and reports whether
// it has missed one.
func (d *driver) publishIntakeLocked() (missed bool) {
	c := d.conn
	c.status.held = room.Load{}
	for levels := d.holding; levels != 0; {
		level := levels.Pop()
		held := d.intake.Held(level)
		if held.Messages == 0 {
			d.holding.Remove(level)
			continue
		}
		c.status.held = c.status.held.Plus(held)
		r := c.releasesLocked()
		r.worthATurn[level] = room.Load{}
		if !d.throttled && !d.session.AwaitsRefund() {
			r.worthATurn[level] = d.intake.ReviewAfter(level)
		}
		missed = missed || r.dueAt(level)
	}
	return missed
}

// releaseAtOnce gives back the room of messages that were dealt with on the loop.
func (d *driver) releaseAtOnce(level wire.Level, load room.Load) {
	if level == wire.LevelOrdinary && d.peerHasLevels {
		d.releasedInBatch = d.releasedInBatch.Plus(load)
		return
	}
	d.releaseNow(level, load)
}

func (d *driver) releaseNow(level wire.Level, load room.Load) {
	d.intake.Release(level, load)
	if level != wire.LevelAnswer {
		d.session.Refund(load)
	}
}

// checkThrottles pauses the socket if the peer has sent more than there is room for.
func (d *driver) checkThrottles() {
	if d.session.Full() {
		d.throttle()
	}
}

func (d *driver) throttle() {
	if !d.socket.paused {
		d.pauses++
	}
	d.throttled, d.pausedWhileCalling = true, d.conn.ours.Any()
	d.socket.pause()
}

// resumeReading tries again after a pause.
func (d *driver) resumeReading() {
	if s := d.socket; s != nil && d.throttled {
		d.throttled = false
		d.checkThrottles()
		if !d.throttled {
			s.resume()
		}
	}
}
