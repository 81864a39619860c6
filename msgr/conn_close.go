package msgr

import (
	"context"
	"errors"
	"fmt"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// MarkDown ends the conn at once, and does not wait. Queued messages are not
// sent, received ones are not dispatched, and calls fail; the [EventReset] that
// follows accounts for them. A dispatcher may still be running: to fence a
// peer, call [Conn.Wait] too.
func (c *Conn) MarkDown() { c.fence(stageMarkedDown, errMarkedDown) }

// fence stops dispatch, and moves the conn on to stageFlushing or stageMarkedDown.
func (c *Conn) fence(to stage, cause error) {
	c.fenced.Store(true)
	c.messenger.unfile(c, nil, true)
	c.advance(to, cause)
	c.cancel(cause) // Only now, so that no answer of a handler that this cuts short is sent.
}

// Wait returns once the conn has ended and its last dispatcher and event handler
// have returned, or when ctx ends. A handler or other callback may be among those, so there it
// gives up with an error after a second.
func (c *Conn) Wait(ctx context.Context) error { return c.awaitStage(ctx, stageRetired) }

// Close ends the conn in good order. It tells the peer to start no more calls, and takes
// no more messages itself, except replies and the calls that handlers make with their
// own context. It waits for the calls in progress, delivers what is queued, and says
// goodbye. It returns nil if the peer has received everything. If ctx ends first, the
// conn is marked down.
//
// From a fast dispatcher it only starts the work, and says so. Any other handler or callback gets
// that error after a second, since the calls in progress may be waiting for it.
func (c *Conn) Close(ctx context.Context) error {
	c.advance(stageClosing, errClosing)
	switch err := c.awaitStage(ctx, stageEnded); {
	case errors.Is(err, errWaitOnLoop), errors.Is(err, errWaitInCallback):
		return fmt.Errorf("%w; %v goes on closing", err, c)
	case err != nil:
		// The conn's calls fail with this, and the context's cause may be some other conn's or call's error.
		gaveUp := fmt.Errorf("%w: %v gave up on delivering", ErrClosed, c)
		c.fence(stageMarkedDown, fmt.Errorf("%w: %w", gaveUp, ctx.Err()))
		return fmt.Errorf("%w: %w", gaveUp, err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.life.undelivered
}

func (c *Conn) awaitStage(ctx context.Context, reached stage) error {
	if caller() == inCallback {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, handlerPatience, errWaitInCallback)
		defer cancel()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.awaitLocked(ctx, func() bool { return c.life.stage >= reached })
}

// recountWork has the loop look again, and see the calls that it has admitted since it last did.
func (c *Conn) recountWork() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.status.leaving = false
	c.driver.service.Post()
}

// awaitWork follows recountWork. It waits, until ctx ends, for a conn that is going away to dispatch
// what it had received, to answer the peer's calls down to the depth, and to end the calls of our
// own that had begun, which may call us back.
func (c *Conn) awaitWork(ctx context.Context, depth wire.Depth) {
	c.mu.Lock()
	defer c.mu.Unlock()
	_ = c.awaitLocked(ctx, func() bool { // The steps after it report what is lost.
		return c.life.stage == stageRetired || c.status.leaving && !c.status.earlyWork && c.status.shallowestServed > depth
	})
}

// awaitLocked waits until done is true. It lets go of the lock meanwhile.
func (c *Conn) awaitLocked(ctx context.Context, done func() bool) error {
	if !done() && caller() == onLoop {
		return errWaitOnLoop
	}
	for !done() {
		if ctx.Err() != nil {
			return causeOf(ctx)
		}
		if c.life.changed == nil {
			c.life.changed = make(chan struct{})
		}
		changed := c.life.changed
		c.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
		}
		c.mu.Lock()
	}
	return nil
}

// advanceLocked moves the conn on, and has its waiting senders look again.
func (c *Conn) advanceLocked(to stage, cause error) {
	c.life.advance(to, cause)
	c.outbox.WakeAll()
}

// advance is advanceLocked for other goroutines than the loop's.
func (c *Conn) advance(to stage, cause error) {
	c.mu.Lock()
	c.advanceLocked(to, cause)
	c.mu.Unlock()
	c.driver.service.Post()
}

// retire follows the conn's last event.
func (c *Conn) retire() {
	c.mu.Lock()
	c.life.advance(stageRetired, nil)
	c.mu.Unlock()
	c.messenger.running.Done()
}
