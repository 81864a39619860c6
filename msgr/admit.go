package msgr

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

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
	inbox  inbox
	spares spares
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

// admitsAtOnce reports whether admit would simply charge a small message to the
// ordinary account. The caller holds the lock.
func (c *Conn) admitsAtOnce(size int, o *order) bool {
	return c.err == nil && (o.answers == nil || o.answers.epoch == c.epoch) && len(c.senders) == 0 &&
		c.messenger.config.ConnSend.admits(c.queued[ordinary], size) && c.messenger.sendBudget.open()
}

// admit charges a message to an account. The caller holds the lock, which is
// released while it waits.
func (c *Conn) admit(ctx context.Context, size int, priority Priority, o *order) (account uint8, err error) {
	if limit := c.messenger.config.MaxMessageSize; size > limit {
		return 0, fmt.Errorf("msgr: %w: it has %d bytes, and the limit is %d", ErrTooLarge, size, limit)
	}
	if err := c.refusal(o); err != nil {
		return 0, err
	}
	if c.peerLimit != 0 && size > c.peerLimit {
		return 0, fmt.Errorf("msgr: %w: it has %d bytes, and the peer's limit is %d", ErrTooLarge, size, c.peerLimit)
	}
	if len(c.senders) == 0 && c.charge(ordinary, size) {
		return ordinary, nil
	}
	if o.kind == wire.KindError || o.kind == wire.KindUnhandled {
		return failures, c.admitFailure(size)
	}
	if who := caller(); who != application || priority >= PriorityHigh {
		return reserve, c.admitToReserve(ctx, size, who, o)
	}
	if o.noWait {
		return 0, ErrQueueFull
	}
	return ordinary, c.waitInLine(ctx, ordinary, size, o)
}

func (c *Conn) admitToReserve(ctx context.Context, size int, who role, o *order) error {
	switch {
	case c.charge(reserve, size):
		return nil
	case o.noWait, who == fastDispatcher, who == queuedDispatcher && time.Now().Before(c.jammedUntil):
		return ErrQueueFull
	case who == application:
		return c.waitInLine(ctx, reserve, size, o)
	}
	ctx, cancel := context.WithTimeoutCause(ctx, dispatcherPatience, ErrQueueFull)
	defer cancel()
	err := c.waitInLine(ctx, reserve, size, o)
	if errors.Is(err, ErrQueueFull) {
		c.jammedUntil = time.Now().Add(jamTime)
	}
	return err
}

func (c *Conn) admitFailure(size int) error {
	if c.queued[failures].Messages >= c.messenger.config.ConnSend.Messages+failureSlack {
		// The peer makes calls and reads no answers. Ending the conn fails them all.
		c.down = resetError(fmt.Errorf("%w: the peer does not read the answers to its calls", ErrQueueFull))
		c.refuse(c.down)
		c.service.Post()
		return c.down
	}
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
func (c *Conn) charge(account uint8, size int) bool {
	held, budget := &c.queued[account], c.messenger.budgetFor(account)
	if !c.messenger.config.ConnSend.admits(*held, size) || held.Messages > 0 && !budget.open() {
		return false
	}
	held.add(one(size))
	budget.take(one(size))
	return true
}

// waitInLine waits for its turn at an account, and for room in it.
func (c *Conn) waitInLine(ctx context.Context, account uint8, size int, o *order) error {
	line, budget := &c.senders, c.messenger.budgetFor(account)
	if account == reserve {
		line = &c.urgent
	}
	turn := make(chan struct{}, 1)
	*line = append(*line, turn)
	defer func() {
		*line = slices.DeleteFunc(*line, func(other chan struct{}) bool { return other == turn })
		c.wakeSender()
	}()
	for {
		if err := c.refusal(o); err != nil {
			return err
		}
		// The budget may open between the try and the wait, so look first.
		wasOpen, first := budget.open(), (*line)[0] == turn
		if first && c.charge(account, size) {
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
func (c *Conn) refund(freed *accounts) {
	for account := range freed {
		c.queued[account].subtract(freed[account])
	}
	if freed[ordinary].Messages+freed[reserve].Messages > 0 && len(c.senders)+len(c.urgent) > 0 {
		c.wakeSender()
	}
}

func (c *Conn) refundBudgets(freed *accounts) {
	for account := range uint8(failures) {
		if freed[account].Messages > 0 {
			c.messenger.budgetFor(account).give(freed[account])
		}
	}
}
