package msgr

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/dispatch"
)

// A stage is how far a conn has come in its life. It only ever moves to the right:
//
//	     Shutdown       Close       the calls     the goodbye,          EventReset
//	                                have ended    a fault, or expiry    is handled
//	open ──→ going away ──→ closing ──→ drained ──────────────────→ ended ──→ retired
//	  └──────────┴────────────┴────────────┴──→ marked down ──────────┘
//
// Any stage before ended may skip ahead.
type stage uint8

const (
	stageOpen stage = iota
	// stageGoingAway has told the peer to start no more calls, and refuses those that
	// cross that news. Calls that have begun go on, with the calls that they make.
	stageGoingAway
	// stageClosing also takes no more of our own messages, but for replies and nested calls.
	stageClosing
	// stageDrained takes nothing, and is delivering what is queued.
	stageDrained
	// stageMarkedDown takes and dispatches nothing. The loop has yet to end the session.
	stageMarkedDown
	// stageEnded has no session. What it had received may still be in dispatch.
	stageEnded
	// stageRetired will never call the application again.
	stageRetired
)

// lifecycle is all that is known of a conn's end.
type lifecycle struct {
	stage stage
	// err is why the conn takes no more messages. It is set from stageClosing on.
	err error
	// undelivered is Close's error, if not everything is known to have been delivered.
	undelivered error
	// backlog is the end of what had been received when the loop saw the conn leave
	// stageOpen. It is nil until then.
	backlog *dispatch.Mark
	// changed, unless it is nil, is closed when there is news for awaitLocked.
	changed chan struct{}

	// leaving says, with no lock, that the stage is past stageOpen.
	leaving atomic.Bool
}

// advance moves on to a stage, unless the conn is there or past it. The first cause
// stands, except that any other replaces a plain Close.
func (l *lifecycle) advance(to stage, cause error) {
	if to <= l.stage {
		return
	}
	if cause != nil && l.stage < stageMarkedDown {
		l.err = cause
	}
	l.stage = to
	l.leaving.Store(true)
	l.announce()
}

// announce wakes awaitLocked.
func (l *lifecycle) announce() {
	if l.changed != nil {
		close(l.changed)
		l.changed = nil
	}
}

// advanceLocked moves the conn on, and has its waiting senders look again.
func (c *Conn) advanceLocked(to stage, cause error) {
	c.life.advance(to, cause)
	c.life.announce() // Even if it is past that stage, since it may have been fenced.
	c.outbox.WakeAll()
}

// advance is advanceLocked for other goroutines than the loop's.
func (c *Conn) advance(to stage, cause error) {
	c.mu.Lock()
	c.advanceLocked(to, cause)
	c.mu.Unlock()
	c.driver.service.Post()
}

// noteProgress tells a conn that is going away that work it may be waiting for is done.
func (c *Conn) noteProgress() {
	if !c.life.leaving.Load() {
		return
	}
	c.mu.Lock()
	c.life.announce()
	c.mu.Unlock()
	c.driver.service.Post()
}

// awaitLocked waits until done is true. It lets go of the lock meanwhile.
func (c *Conn) awaitLocked(ctx context.Context, done func() bool) error {
	if !done() && caller() == onLoop {
		return errWaitOnLoop
	}
	for !done() {
		if ctx.Err() != nil {
			return context.Cause(ctx)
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

// MarkDown ends the conn at once, and does not wait. Queued messages are not
// sent, received ones are not dispatched, and calls fail; the [EventReset] that
// follows accounts for them. A dispatcher may still be running: to fence a
// peer, call [Conn.Wait] too.
func (c *Conn) MarkDown() { c.markDown(errMarkedDown) }

func (c *Conn) markDown(cause error) {
	c.dispatch.queue.Fence()
	c.messenger.unfile(c, nil)
	c.advance(stageMarkedDown, cause)
	c.dispatch.cancel(cause)
}

// Wait returns once the conn has ended and its last dispatcher and event handler
// have returned, or when ctx ends. Called from one of those, it returns an error.
func (c *Conn) Wait(ctx context.Context) error {
	switch {
	case caller() == onLoop:
		return errWaitOnLoop
	case servedConn() == addressOf(c):
		return errWaitOnSelf
	}
	ctx, done := c.guardWait(ctx)
	defer done()
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.awaitLocked(ctx, func() bool { return c.life.stage == stageRetired })
}

// Close ends the conn in good order. It tells the peer to start no more calls, and takes
// no more messages itself, except replies and the calls that handlers make with their
// own context. It waits for the calls in progress, delivers what is queued, and says
// goodbye. It returns nil if the peer has received everything. If ctx ends first, the
// conn is marked down.
//
// From a fast dispatcher it only starts the work, and says so. The conn's own plain
// dispatcher gets that error too, after a second in which nothing has moved, since the
// calls in progress may be waiting for it.
func (c *Conn) Close(ctx context.Context) error {
	c.advance(stageClosing, errClosing)
	ctx, done := c.guardWait(ctx)
	defer done()
	c.mu.Lock()
	err := c.awaitLocked(ctx, func() bool { return c.life.stage >= stageEnded })
	undelivered := c.life.undelivered
	c.mu.Unlock()
	switch {
	case err == nil:
		return undelivered
	case errors.Is(err, errWaitOnLoop), errors.Is(err, errWaitOnSelf):
		return fmt.Errorf("%w; %v goes on closing", err, c)
	}
	err = fmt.Errorf("%w: %v gave up on delivering: %w", ErrClosed, c, err)
	c.markDown(err)
	return err
}

// retire is the last thing that the dispatch goroutine does.
func (c *Conn) retire() {
	c.messenger.forget(c)
	c.dispatch.cancel(ErrClosed)
	c.mu.Lock()
	c.life.advance(stageRetired, nil)
	c.mu.Unlock()
	c.messenger.running.Done()
}
