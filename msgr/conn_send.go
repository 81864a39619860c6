package msgr

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/outbox"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/room"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// A message joins a conn's outbox in one of two ways:
//
//	admitted   it takes room, is copied, and its sender returns
//	lent       it takes none, and its sender waits, with its own memory
//
// A one-way message is always admitted, and waits in line for that if it must. Whatever belongs
// to a call never waits for room: it is lent if it is large, or if there is none.

const (
	// handlerPatience is how long a handler waits for what may be waiting for it. It rides out a
	// burst, and breaks a deadlock.
	handlerPatience = time.Second
	// jamTime is how long no handler waits for the reserve, after one has waited in
	// vain. Peers that keep jamming each other so lose a tenth of their time at most.
	jamTime = 10 * handlerPatience
)

// Send queues a message. It has finished with m and its slices when it returns;
// nil means queued, not delivered, and an error means not queued.
//
// While the queue is full, Send waits until there is room or ctx ends. From a handler, or with a
// handler's context, it first uses the queue's reserve, and then returns [ErrQueueFull]: at once on
// the loop, and after a second at most off it.
//
// If the conn's loop is asleep, the caller's goroutine does the writing. So it may call a
// [Compressor], the logger, and the callback of [chunkpool.Lend]. It never runs a
// dispatcher, OnEvent, Authorize or Trace.
func (c *Conn) Send(ctx context.Context, m *Message) error {
	return c.via(ctx).send(ctx, m, &posting{tid: m.TID})
}

// TrySend is Send that never waits: it returns [ErrQueueFull] instead, and leaves
// the reserve alone. It suits a caller that serves many peers and can repeat itself,
// such as a consensus loop.
func (c *Conn) TrySend(m *Message) error {
	return c.send(context.Background(), m, &posting{tid: m.TID, noWait: true})
}

// send queues a message that is admitted, or that needs no room.
func (c *Conn) send(ctx context.Context, m *Message, p *posting) error {
	if ctx.Err() != nil {
		return causeOf(ctx)
	}
	if err := p.describe(m); err != nil {
		return err
	}
	c.mu.Lock()
	account, err := c.admitLocked(ctx, p)
	if err == nil {
		err = c.copyLocked(m, p, account)
	}
	c.mu.Unlock()
	if err == nil {
		c.driver.flushSoon()
	}
	return err
}

// reply queues the reply to a call, and waits if that is lent.
func (c *Conn) reply(ctx context.Context, m *Message, p *posting) error {
	if ctx.Err() != nil {
		return causeOf(ctx)
	}
	if err := p.describe(m); err != nil {
		return err
	}
	c.mu.Lock()
	l, err := c.offerLocked(m, p)
	others := c.servingLocked()-c.status.streams > 1
	c.mu.Unlock()
	if l != nil || err != nil {
		return c.complete(ctx, p, l, err)
	}
	c.driver.flushReply(others)
	return nil
}

// offerLocked queues a reply, a stream's message or the request that opens one. It returns a loan if
// that has been lent. Give that to complete.
func (c *Conn) offerLocked(m *Message, p *posting) (*loan, error) {
	if err := c.checkLocked(p); err != nil {
		return nil, err
	}
	account := outbox.Answers
	if p.call != nil {
		account = outbox.Requests
	}
	// A lossless conn would keep the sender waiting for a round trip.
	worthCopying := p.plain < waitFrom || c.status.peer.Lossless || p.call != nil
	switch {
	case worthCopying && c.outbox.Admit(account, p.size):
	case !callerIsOnLoop():
		l := newLoan(c, p)
		c.loans++
		c.lendLocked(m, p, l.ticket)
		return l, nil
	case !worthCopying && c.outbox.Admit(account, p.size), c.outbox.AdmitAlone(account, p.size):
	case c.outbox.Admit(outbox.Reserve, p.size):
		account = outbox.Reserve
	default:
		return nil, ErrQueueFull
	}
	return nil, c.copyLocked(m, p, account)
}

// complete follows offerLocked, without the lock.
func (c *Conn) complete(ctx context.Context, p *posting, l *loan, err error) error {
	switch {
	case l != nil:
		return l.await(ctx, p)
	case err == nil:
		c.driver.flushSoon()
	}
	return err
}

// checkLocked returns why the conn cannot take a message at all, or nil.
func (c *Conn) checkLocked(p *posting) error {
	status := &c.status
	if p.size <= status.sizeLimit && c.life.stage < stageClosing && !status.peerGoingAway && (p.answers == nil || p.answers.epoch == status.epoch) {
		return nil
	}
	if err := c.checkSizeLocked(p.size); err != nil {
		return err
	}
	switch stage := c.life.stage; {
	case stage == stageDrained && p.own: // A call that comes before the goodbye is refused.
		return nil
	case stage > stageClosing && p.call != nil && errors.Is(c.life.err, ErrPeerClosed):
		return resetError(ErrGoingAway)
	case stage > stageClosing:
		return c.life.err
	case p.answers != nil && p.answers.epoch != status.epoch:
		return resetError(ErrRemoteReset)
	case p.answers != nil, p.stream != nil:
		return nil
	case stage == stageClosing && p.depth <= status.shallowest:
		return c.life.err
	case status.peerGoingAway && p.call != nil && p.depth == 0:
		return ErrGoingAway
	}
	return nil
}

func (c *Conn) checkSizeLocked(size int) error {
	if limit := c.messenger.config.MaxMessageSize; size > limit {
		return fmt.Errorf("msgr: %w: it has %d bytes, and the limit is %d", ErrTooLarge, size, limit)
	}
	if limit := c.status.peerLimit; limit != 0 && size > limit {
		return fmt.Errorf("msgr: %w: it has %d bytes, and the peer's limit is %d", ErrTooLarge, size, limit)
	}
	return nil
}

// admitLocked charges a one-way message to an account. It lets go of the lock while it waits.
func (c *Conn) admitLocked(ctx context.Context, p *posting) (outbox.Account, error) {
	if err := c.checkLocked(p); err != nil || p.own {
		return outbox.Uncharged, err
	}
	if limit := c.messenger.protocol.MaxMessage; p.plain > limit {
		return 0, fmt.Errorf("msgr: %w for the pool: it has %d bytes to copy, and the limit is %d", ErrTooLarge, p.plain, limit)
	}
	account := outbox.OneWay
	if p.priority >= PriorityHigh {
		if account = outbox.Urgent; c.outbox.Admit(account, p.size) {
			return account, nil
		}
	}
	if c.outbox.Admit(outbox.OneWay, p.size) {
		return outbox.OneWay, nil
	}
	if c.outbox.AdmitAlone(account, p.size) {
		return account, nil
	}
	if p.noWait {
		return 0, ErrQueueFull
	}
	who := caller()
	if who == application && depthOf(ctx) == 0 {
		return account, c.waitInLineLocked(ctx, account, p)
	}

	// A handler's message may be what the peer's handlers are waiting to send to us.
	switch {
	case c.outbox.Admit(outbox.Reserve, p.size):
		return outbox.Reserve, nil
	case who == onLoop || time.Now().Before(c.jammedUntil):
		return 0, ErrQueueFull
	}
	ctx, cancel := context.WithTimeoutCause(ctx, handlerPatience, ErrQueueFull)
	defer cancel()
	defer requestFrom(ctx, c).beginWait(nil).End()
	err := c.waitInLineLocked(ctx, outbox.Reserve, p)
	if errors.Is(err, ErrQueueFull) {
		c.jammedUntil = time.Now().Add(jamTime)
	}
	return outbox.Reserve, err
}

// waitInLineLocked waits for its turn at an account, and for room in it.
func (c *Conn) waitInLineLocked(ctx context.Context, account outbox.Account, p *posting) error {
	waiter := c.outbox.Enter(account, uint8(p.priority), p.size)
	defer c.outbox.Leave(waiter)
	for {
		if err := c.checkLocked(p); err != nil {
			return err
		}
		if c.outbox.Retry(waiter) {
			return nil
		}
		if ctx.Err() != nil {
			return causeOf(ctx)
		}
		c.mu.Unlock()
		c.driver.service.Post() // To ask for an acknowledgement.
		select {
		case <-waiter.Turn():
		case <-ctx.Done():
		}
		c.mu.Lock()
	}
}

// copyLocked queues a copy of a message that has been admitted. For a large one it lets go of the lock meanwhile.
func (c *Conn) copyLocked(m *Message, p *posting, account outbox.Account) error {
	var copied chunkpool.Buf
	if p.plain >= borrowFrom {
		c.copying++
		c.mu.Unlock()
	}
	if p.plain > inlineSize {
		copied = c.worker.allocate(p.plain)
		p.copyPlain(copied.Bytes()[:0], m)
	}
	if p.plain >= borrowFrom {
		if err := c.resumeAfterCopy(p); err != nil {
			copied.Release()
			c.outbox.Refund(account, room.One(p.size))
			return err
		}
	}
	e := c.outbox.Envelope()
	if copied.Len() > 0 {
		e.Tail.Append(copied)
	} else if p.plain > 0 {
		e.Head = p.copyPlain(e.Head, m)
	}
	p.shareBufs(e, m)
	if p.call != nil {
		p.call.ticket.Attach(e)
	}
	c.pushLocked(e, m, p, account)
	return nil
}

// resumeAfterCopy takes the lock again, and says if the message is not to be sent after all.
func (c *Conn) resumeAfterCopy(p *posting) error {
	c.mu.Lock()
	c.copying--
	if c.life.stage == stageClosing {
		c.driver.service.Post()
	}
	switch {
	case p.stream != nil && p.stream.ended && !p.kind.IsAnswer():
		return p.stream.failureLocked()
	case c.life.stage <= stageClosing && p.answers == nil: // A conn that has only begun to close still takes what it has admitted.
		return nil
	}
	return c.checkLocked(p)
}

// lendLocked queues a message that stays in its sender's memory.
func (c *Conn) lendLocked(m *Message, p *posting, ticket *proto.Ticket) {
	e := c.outbox.Envelope()
	ticket.Attach(e)
	p.lend(e, m)
	c.pushLocked(e, m, p, outbox.Uncharged)
}

func (c *Conn) pushLocked(e *proto.Envelope, m *Message, p *posting, account outbox.Account) {
	if p.call != nil {
		p.tid = c.mail.startCall(p.call, m, p)
		if down := c.status.outage.down; down != nil && m.FailFast {
			c.onLoopLocked(c.withdrawal(p.tid, down, wire.SignalCancel))
		}
	}
	p.address(e, m, account)
	c.outbox.Push(e)
	if p.kind.IsAnswer() {
		if p.answers.request.answered = true; p.stream != nil {
			p.stream.endLocked(nil, nil)
		}
	}
}
