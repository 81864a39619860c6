package msgr

import (
	"context"
	"fmt"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// This file is for callers who have somewhere else to go, and would not wait for a peer that is down.

// An outage is what a lossless conn has learnt since it last had a socket. The conn's lock guards it.
type outage struct {
	failedDials int
	// down, unless it is nil, is the error of calls with FailFast.
	down error
}

// Reach is [Messenger.Connect] that waits: it returns the conn once that is open, or else the error
// of one dial, whatever the policy. It dials at once, even if earlier dials have failed, so
// the caller must pace it.
func (m *Messenger) Reach(ctx context.Context, addr string) (*Conn, error) {
	a, err := m.parseTarget(addr)
	if err != nil {
		return nil, err
	}
	m.mu.Lock()
	m.backoff.EndRest(a.HostPort)
	m.mu.Unlock()
	c, err := m.connect(a)
	if err == nil {
		err = c.awaitDial(ctx)
	}
	if err != nil {
		return nil, err
	}
	return c, nil
}

func (c *Conn) awaitDial(ctx context.Context) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	status, before := &c.status, c.status.handshakes
	settled := func() bool { return c.life.err != nil || status.state == StateOpen || status.handshakes != before }
	if !settled() {
		c.onLoopLocked(c.driver.session.DialNow)
	}
	switch err := c.awaitLocked(ctx, settled); {
	case err != nil:
		return err
	case c.life.err != nil || status.outage.failedDials == 0: // It has opened, if only for a moment.
		return c.life.err
	}
	return downError(status.lastErr)
}

func downError(cause error) error {
	return fmt.Errorf("msgr: the peer is %w: %w", CodeUnavailable, cause)
}

// dialFailed follows each failed dial. One that was not refused may only have met the fault that cost
// the conn its socket, so it takes two of those to say that the peer is down.
func (d *driver) dialFailed(cause error, refused bool) {
	if !d.session.Lossless() { // The conn ends, and every call with it.
		return
	}
	c := d.conn
	c.mu.Lock()
	defer c.mu.Unlock()
	o := &c.status.outage
	o.failedDials++
	c.status.handshakes++
	c.status.lastErr = cause
	c.life.announce()
	if !refused && o.failedDials < 2 {
		return
	}
	err := downError(cause)
	if o.down == nil {
		c.onLoopLocked(func(now proto.Time) { // By then the loop has all the calls that have been let in.
			for k := range d.calls.table.All {
				if k.failFast {
					d.calls.withdraw(now, k, err, wire.SignalCancel)
				}
			}
		})
	}
	o.down = err
}
