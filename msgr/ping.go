package msgr

import (
	"context"
	"errors"
	"fmt"
	"time"
)

var errNoKeepalives = fmt.Errorf("%w: the peer is Linux's Ceph client, which hangs up on a keepalive", errors.ErrUnsupported)

// Ping sends a keepalive, which any msgr2 peer answers without its dispatcher,
// and returns the round trip's time, not counting any wait for a socket. Linux's own
// Ceph client takes none, and the error for it is [errors.ErrUnsupported].
func (c *Conn) Ping(ctx context.Context) (time.Duration, error) {
	if caller() == onLoop {
		return 0, errWaitOnLoop
	}
	c.mu.Lock()
	if err := c.life.err; err != nil {
		c.mu.Unlock()
		return 0, err
	}
	if c.status.peerIsLinux {
		c.mu.Unlock()
		return 0, errNoKeepalives
	}
	ping := c.pings.Start()
	c.mu.Unlock()
	c.driver.service.Post()
	select {
	case pong := <-ping.Result:
		return pong.RoundTrip, pong.Err
	case <-ctx.Done():
		c.mu.Lock()
		defer c.mu.Unlock()
		c.pings.Cancel(ping)
		return 0, causeOf(ctx)
	}
}
