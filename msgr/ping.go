package msgr

import (
	"context"
	"time"
)

// Ping sends a keepalive, which any msgr2 peer answers without its dispatcher,
// and returns the round trip's time, not counting any wait for a socket.
func (c *Conn) Ping(ctx context.Context) (time.Duration, error) {
	if caller() == onLoop {
		return 0, errWaitOnLoop
	}
	c.mu.Lock()
	if err := c.life.err; err != nil {
		c.mu.Unlock()
		return 0, err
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
		return 0, context.Cause(ctx)
	}
}
