package msgr

import "github.com/asyncmsgr/asyncmsgr/msgr/internal/room"

// This file stops a conn's reading while too much is held.

// mayReceive reports whether the messenger's throttle lets the conn take a
// payload. A conn that holds nothing may always take a small one, so that others
// cannot shut it out; and one with calls in progress must read on to their
// replies, which its credits bound.
func (d *driver) mayReceive(size int) bool {
	m := d.conn.messenger
	return m.receiveBudget.open() || d.conn.ours.Any() || size < m.config.BulkSize && d.session.Held().Messages == 0
}

// checkThrottles pauses the socket if the next message would be one too many.
func (d *driver) checkThrottles() {
	switch {
	case d.session.Full():
		d.throttle()
	case !d.mayReceive(0):
		d.pauseForBudget()
	}
}

func (d *driver) throttle() {
	if !d.socket.paused {
		d.counters.Pauses++
	}
	d.throttled, d.overBudget = true, false
	d.socket.pause()
}

func (d *driver) pauseForBudget() {
	d.throttle()
	d.overBudget = true
	d.conn.messenger.receiveBudget.whenOpen(d.conn)
}

func (d *driver) pauseForPool(n int) {
	d.throttle()
	if d.awaitsPool.CompareAndSwap(false, true) {
		d.conn.messenger.pool.WhenAvailable(n, func() {
			d.awaitsPool.Store(false)
			d.wake.Post()
		})
	}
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

// noteReleased leaves the loop the news that the application has finished with
// a message. It is worth a turn only if someone is waiting, or it has added up.
func (c *Conn) noteReleased(e epoch, size int) {
	window := c.messenger.config.ConnReceive
	c.mu.Lock()
	if e == c.status.epoch {
		c.released = c.released.Plus(room.One(size))
	}
	due := c.status.awaitsRelease || c.released.Bytes >= window.Bytes/8 || c.released.Messages >= window.Messages/8
	c.mu.Unlock()
	if due && !c.driver.settling.Load() {
		c.driver.service.Post()
	}
}
