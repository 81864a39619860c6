package msgr

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/fairq"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// This file decides when a message may join a conn's send queue.

const (
	// dispatcherPatience is how long a queued dispatcher waits for room once
	// the reserve is full. It rides out a burst, and breaks a deadlock.
	dispatcherPatience = time.Second
	// jamTime is how long no dispatcher waits, after one has waited in vain.
	// Peers that keep jamming each other so lose a tenth of their time at most.
	jamTime = 10 * dispatcherPatience
)

// The accounts that a queued message can be charged to. Each of the first two
// has the size of Config.ConnSend.
const (
	ordinary = iota
	// reserve is for dispatchers, which must not wait on a peer that may be
	// waiting on them, and for control messages.
	reserve
	// failures is for the errors that answer calls, which have no sender to
	// turn away. It is bounded by number.
	failures
)

type accounts [3]load

// sendQueue is a conn's messages on their way to the session. The conn's lock
// guards it.
type sendQueue struct {
	inbox fairq.FIFO[*proto.Envelope]
	// queued counts each message until it is written, or on a lossless conn
	// acknowledged.
	queued accounts
	// senders wait for the ordinary account in turn, so that small messages
	// cannot starve a large one. Those that may use the reserve wait apart.
	senders, urgent []chan struct{}
	copying         int
	jammedUntil     time.Time
	// sealed says that not even replies are taken.
	sealed bool
}

// refusal returns why the conn cannot take a message at all, or nil.
func (c *Conn) refusal(o *order) error {
	if o.answers == nil || c.sealed || c.down != nil {
		return c.err
	}
	if o.answers.epoch != c.epoch {
		return resetError(ErrRemoteReset)
	}
	return nil
}

// admit charges a message to an account. The caller holds the lock, which is
// released while it waits.
func (c *Conn) admit(ctx context.Context, e *proto.Envelope, size int, o *order) error {
	if err := c.refusal(o); err != nil {
		return err
	}
	if c.peerLimit != 0 && size > c.peerLimit {
		return fmt.Errorf("msgr: %w: it has %d bytes, and the peer's limit is %d", ErrTooLarge, size, c.peerLimit)
	}
	if len(c.senders) == 0 && c.charge(e, ordinary, size) {
		return nil
	}
	if o.kind == wire.KindError || o.kind == wire.KindUnhandled {
		return c.admitFailure(e, size)
	}
	who := caller()
	if who == application && Priority(e.Header.Priority) < PriorityHigh {
		if o.noWait {
			return ErrQueueFull
		}
		return c.waitInLine(ctx, &c.senders, o, func(first bool) bool { return first && c.charge(e, ordinary, size) })
	}
	try := func(bool) bool { return c.charge(e, reserve, size) }
	switch {
	case try(true):
		return nil
	case o.noWait, who == fastDispatcher, who == queuedDispatcher && time.Now().Before(c.jammedUntil):
		return ErrQueueFull
	case who == application:
		return c.waitInLine(ctx, &c.urgent, o, try)
	}
	ctx, cancel := context.WithTimeoutCause(ctx, dispatcherPatience, ErrQueueFull)
	defer cancel()
	err := c.waitInLine(ctx, &c.urgent, o, try)
	if errors.Is(err, ErrQueueFull) {
		c.jammedUntil = time.Now().Add(jamTime)
	}
	return err
}

func (c *Conn) admitFailure(e *proto.Envelope, size int) error {
	if c.queued[failures].Messages >= c.messenger.config.ConnSend.Messages+failureSlack {
		// The peer makes calls and reads no answers. Ending the conn fails them all.
		c.down = resetError(fmt.Errorf("%w: the peer does not read the answers to its calls", ErrQueueFull))
		c.refuse(c.down)
		c.service.Post()
		return c.down
	}
	e.Account = failures
	c.queued[failures].add(one(size))
	return nil
}

// failureSlack keeps a small Config.ConnSend from ending conns over a burst of
// failed calls.
const failureSlack = 16 * kib

func (m *Messenger) budgetFor(account uint8) *budget {
	if account == reserve {
		return &m.reserveBudget
	}
	return &m.sendBudget
}

// charge takes room in an account if there is any. A conn with nothing queued
// always has room, so that absent peers cannot shut out the present ones.
func (c *Conn) charge(e *proto.Envelope, account uint8, size int) bool {
	held, budget := &c.queued[account], c.messenger.budgetFor(account)
	if !c.messenger.config.ConnSend.admits(*held, size) || held.Messages > 0 && !budget.open() {
		return false
	}
	e.Account = account
	held.add(one(size))
	budget.take(one(size))
	return true
}

// waitInLine waits, in the given line, until try succeeds.
func (c *Conn) waitInLine(ctx context.Context, line *[]chan struct{}, o *order, try func(first bool) bool) error {
	turn := make(chan struct{}, 1)
	*line = append(*line, turn)
	defer func() {
		*line = slices.DeleteFunc(*line, func(other chan struct{}) bool { return other == turn })
		c.wakeSender()
	}()
	budget := &c.messenger.sendBudget
	if line == &c.urgent {
		budget = &c.messenger.reserveBudget
	}
	for {
		if err := c.refusal(o); err != nil {
			return err
		}
		// The budget may open between the try and the wait, so look first.
		wasOpen, first := budget.open(), (*line)[0] == turn
		if try(first) {
			return nil
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		c.mu.Unlock()
		if first && (!wasOpen || !budget.open()) {
			budget.whenOpen(c, c.budgetOpened)
		}
		c.service.Post() // To ask for an acknowledgement.
		select {
		case <-turn:
		case <-ctx.Done():
		}
		c.mu.Lock()
	}
}

func (c *Conn) budgetOpened() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.wakeSender()
}

// wakeSender lets the first of each line try again. The caller holds the lock.
func (c *Conn) wakeSender() {
	for _, line := range [...][]chan struct{}{c.senders, c.urgent} {
		if len(line) > 0 {
			select {
			case line[0] <- struct{}{}:
			default:
			}
		}
	}
}

// refund returns room to the conn's accounts. The caller holds the lock, and
// calls refundBudgets once it has let go of it.
func (c *Conn) refund(freed accounts) {
	if freed == (accounts{}) {
		return
	}
	for account, amount := range freed {
		c.queued[account].subtract(amount)
	}
	c.wakeSender()
}

func (c *Conn) refundBudgets(freed accounts) {
	for _, account := range [...]uint8{ordinary, reserve} {
		if freed[account].Messages > 0 {
			c.messenger.budgetFor(account).give(freed[account])
		}
	}
}
