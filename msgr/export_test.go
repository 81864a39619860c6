package msgr

// AlwaysSplit makes an open conn deliver each batch in halves, however briefly its loop has waited.
func (c *Conn) AlwaysSplit() error {
	return c.OnLoop(func() { c.driver.socket.split.writeCost = 0 })
}

// SpeakAsCeph makes a messenger that has no conn yet speak plain msgr2.1.
func (m *Messenger) SpeakAsCeph() { m.protocol.AsCeph = true }

// OnLoop runs fn on the conn's loop, which then writes all that it has sent at once.
func (c *Conn) OnLoop(fn func()) error { return c.worker.loop.Do(fn) }

// RenewKeysAfter sets how many bytes a key seals, for a messenger that has no conn yet.
func (m *Messenger) RenewKeysAfter(bytes uint64) { m.protocol.KeyBytes = bytes }
