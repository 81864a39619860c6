package msgr

import "github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"

// AlwaysSplit makes an open conn deliver each batch in halves, however briefly its loop has waited.
func (c *Conn) AlwaysSplit() error {
	return c.OnLoop(func() { c.driver.socket.split.writeCost = 0 })
}

// SpeakAsReleased makes a messenger that has no conn yet offer only the extensions of the
// first release.
func (m *Messenger) SpeakAsReleased() { m.protocol.Extensions &= wire.ExtLevels - 1 }

// OnLoop runs fn on the conn's loop, which then writes all that it has sent at once.
func (c *Conn) OnLoop(fn func()) error { return c.worker.loop.Do(fn) }
