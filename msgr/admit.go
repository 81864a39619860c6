package msgr

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/outbox"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// This file decides when a message may join a conn's send queue.

const (
	// dispatcherPatience is how long a dispatcher, or an event, waits for what may be waiting
	// for it. It rides out a burst, and breaks a deadlock.
	dispatcherPatience = time.Second
	// jamTime is how long no dispatcher waits for the reserve, after one has waited in
	// vain. Peers that keep jamming each other so lose a tenth of their time at most.
	jamTime = 10 * dispatcherPatience
)

// takesAnyLocked is refusalLocked(o) == nil for the usual case, and otherwise false.
func (c *Conn) takesAnyLocked(o *sendOptions) bool {
	return c.life.stage < stageClosing && !c.status.peerGoingAway && (o.answers == nil || o.answers.epoch == c.status.epoch)
}

// refusalLocked returns why the conn cannot take a message at all, or nil.
func (c *Conn) refusalLocked(o *sendOptions) error {
	switch {
	case c.life.stage == stageDrained && o.refusal:
		return nil
	case c.life.stage > stageClosing && o.call != nil && errors.Is(c.life.err, ErrPeerClosed):
		return resetError(ErrGoingAway)
	case c.life.stage > stageClosing:
		return c.life.err
	case o.answers != nil && o.answers.epoch != c.status.epoch:
		return resetError(ErrRemoteReset)
	case o.answers != nil, o.stream != nil:
		return nil
	case c.life.stage == stageClosing && !c.nestedInACallLocked(o.level.Depth()):
		return c.life.err
	case c.status.peerGoingAway && o.call != nil && o.level.Depth() == 0:
		return ErrGoingAway
	}
	return nil
}

func (c *Conn) checkSizeLocked(size outbox.Size) error {
	if limit := c.messenger.config.MaxMessageSize; size.Total > limit {
		return fmt.Errorf("msgr: %w: it has %d bytes, and the limit is %d", ErrTooLarge, size.Total, limit)
	}
	if limit := c.messenger.protocol.MaxMessage; size.Copied > limit {
		return fmt.Errorf("msgr: %w for the pool: it has %d bytes to copy, and the limit is %d", ErrTooLarge, size.Copied, limit)
	}
	if limit := c.status.peerLimit; limit != 0 && size.Total > limit {
		return fmt.Errorf("msgr: %w: it has %d bytes, and the peer's limit is %d", ErrTooLarge, size.Total, limit)
	}
	return nil
}

// admitLocked charges a message to one of the outbox's accounts. It lets go of the lock
// while it waits.
func (c *Conn) admitLocked(ctx context.Context, size outbox.Size, o *sendOptions) (account wire.Level, err error) {
	if err := c.checkSizeLocked(size); err != nil {
		return 0, err
	}
	if err := c.refusalLocked(o); err != nil {
		return 0, err
	}
	switch {
	case c.outbox.Admit(o.level, size):
		return o.level, nil
	case o.own:
		return outbox.Failures, c.admitFailureLocked(size.Total)
	case o.level == wire.LevelReserve:
		return 0, ErrOverloaded
	}
	return c.admitWhenFullLocked(ctx, size, o)
}

// admitWhenFullLocked deals with a message whose own level is full.
func (c *Conn) admitWhenFullLocked(ctx context.Context, size outbox.Size, o *sendOptions) (account wire.Level, err error) {
	who := caller()
	// Nested calls and answers can always wait: what holds their room does not wait for them.
	if o.level != wire.LevelOrdinary && o.level != wire.LevelControl && who != onLoop {
		return o.level, c.waitInLineLocked(ctx, o.level, size, o)
	}
	if o.level != wire.LevelOrdinary && c.outbox.Admit(wire.LevelOrdinary, size) {
		return wire.LevelOrdinary, nil
	}
	// A handler's other messages may be what the peer's handlers are waiting to send to us.
	fromHandler := o.answers != nil || levelFor(ctx) != wire.LevelOrdinary || who != application && !o.noWait
	switch {
	case fromHandler && c.outbox.Admit(wire.LevelReserve, size):
		return wire.LevelReserve, nil
	case o.noWait, who == onLoop, who == inCallback && time.Now().Before(c.jammedUntil):
		return 0, ErrQueueFull
	case who == application:
		return o.level, c.waitInLineLocked(ctx, o.level, size, o)
	}
	ctx, cancel := context.WithTimeoutCause(ctx, dispatcherPatience, ErrQueueFull)
	defer cancel()
	err = c.waitInLineLocked(ctx, wire.LevelReserve, size, o)
	if errors.Is(err, ErrQueueFull) {
		c.jammedUntil = time.Now().Add(jamTime)
	}
	return wire.LevelReserve, err
}

func (c *Conn) admitFailureLocked(size int) error {
	if c.outbox.AdmitFailure(size) {
		return nil
	}
	// Ending the conn fails all of the peer's calls.
	c.advanceLocked(stageMarkedDown, resetError(fmt.Errorf("%w: the peer does not read the answers to its calls", ErrQueueFull)))
	c.driver.service.Post()
	return c.life.err
}

// waitInLineLocked waits for its turn at a level, and for room in it.
func (c *Conn) waitInLineLocked(ctx context.Context, level wire.Level, size outbox.Size, o *sendOptions) error {
	waiter := c.outbox.Enter(level, size)
	defer c.outbox.Leave(waiter)
	// What belongs to a call waits only for as long as that lives.
	call := context.Background()
	if in := o.answers; in != nil && o.kind.IsAnswer() {
		call = in.callContext(in.handlerContext(), &callContext{})
	} else if o.stream != nil {
		var cancel context.CancelFunc
		call, cancel = context.WithCancel(call)
		defer cancel()
		o.stream.stopSendLocked(cancel)
	}
	for {
		if err := c.refusalLocked(o); err != nil {
			return err
		}
		if c.outbox.Retry(waiter) {
			return nil
		}
		if ctx.Err() != nil {
			return causeOf(ctx)
		}
		if call.Err() != nil {
			return errNobodyWaits
		}
		c.mu.Unlock()
		c.driver.service.Post() // To ask for an acknowledgement.
		select {
		case <-waiter.Turn():
		case <-ctx.Done():
		case <-call.Done():
		}
		c.mu.Lock()
	}
}
