package msgr

import (
	"context"
	"errors"
	"fmt"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// An order says what a message is being sent as.
type order struct {
	kind     wire.Kind
	tid      TID
	priority Priority // if the message has none
	answers  *inbound // the message that this one replies to
	call     *call    // the call that it starts
	noWait   bool
}

// shareAbove is the size up to which copying a message costs less than counting
// references to it.
const shareAbove = 256

// Send queues a message. It has finished with m and its slices when it returns;
// nil means queued, not delivered, and an error means not queued.
//
// While the queue is full, Send waits until there is room or ctx ends. From a
// dispatcher it first uses the queue's reserve, and then returns
// [ErrQueueFull]: at once on the loop, and after a second at most off it.
func (c *Conn) Send(ctx context.Context, m *Message) error {
	return c.submit(ctx, m, &order{tid: m.TID})
}

// TrySend is Send that never waits: it returns [ErrQueueFull] instead, and leaves
// the reserve alone unless the priority is high. It suits a caller that serves
// many peers and can repeat itself, such as a consensus loop.
func (c *Conn) TrySend(m *Message) error {
	return c.submit(context.Background(), m, &order{tid: m.TID, noWait: true})
}

func (c *Conn) submit(ctx context.Context, m *Message, o *order) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	size := len(m.Front) + len(m.Middle) + len(m.Data)
	for i := range m.Bufs {
		size += m.Bufs[i].Len()
	}

	c.mu.Lock()
	if size <= c.bundleLimit && c.admitsAtOnce(size, o) {
		c.bundle(m, o, size)
	} else if err := c.enclose(ctx, m, o, size); err != nil {
		c.mu.Unlock()
		return err
	}
	c.mu.Unlock()

	if o.call == nil && !c.settling.Load() {
		c.service.RunOrPost()
	}
	return nil
}

func (o *order) priorityOf(m *Message) Priority {
	switch {
	case m.Priority != 0:
		return m.Priority
	case o.priority != 0:
		return o.priority
	}
	return PriorityDefault
}

// bundle packs a small message beside the last, if it can. The caller holds the lock.
func (c *Conn) bundle(m *Message, o *order, size int) {
	c.queued[ordinary].add(one(size))
	c.messenger.sendBudget.take(one(size))
	c.inbox.load.add(one(size))
	if o.call != nil {
		o.tid = c.register(o.call)
	}
	priority, e := uint8(o.priorityOf(m)), c.inbox.last
	if e == nil || !e.Takes(priority, o.kind) {
		e = c.spares.take()
		e.StartBundle(priority, o.kind)
		e.Account = ordinary
		c.inbox.push(e)
	}

	record := e.Add()
	record.SetIdentity(uint64(o.tid), o.kind, priority, uint16(m.Type), m.Version, m.CompatVersion)
	record.SetLens(len(m.Front), len(m.Middle), size-len(m.Front)-len(m.Middle))
	appendAny(&e.Head, m.Front)
	appendAny(&e.Head, m.Middle)
	appendAny(&e.Head, m.Data)
	for i := range m.Bufs {
		e.Head = append(e.Head, m.Bufs[i].Bytes()...)
	}
}

// appendAny is append that makes no call for nothing.
func appendAny(dst *[]byte, src []byte) {
	if len(src) > 0 {
		*dst = append(*dst, src...)
	}
}

// enclose queues a message in an envelope of its own, once there is room. The caller
// holds the lock, which may be released meanwhile.
func (c *Conn) enclose(ctx context.Context, m *Message, o *order, size int) error {
	priority, plain := o.priorityOf(m), len(m.Front)+len(m.Middle)+len(m.Data)
	account, err := c.admit(ctx, size, priority, o)
	var copied chunkpool.Buf
	if err == nil && plain > inlineSize {
		copied, err = c.copyPayload(ctx, m, o, account, size)
	}
	if err != nil {
		return err
	}
	if o.call != nil {
		o.tid = c.register(o.call)
	}

	// The fields are set one by one. A literal would be built on the stack and
	// then copied, which stalls the processor.
	e := c.spares.take()
	e.StartMessage()
	h := &e.Header
	h.Seq, h.TID, h.Kind, e.Account = 0, uint64(o.tid), o.kind, account
	h.Type, h.Priority, h.Version, h.CompatVersion = uint16(m.Type), uint16(priority), m.Version, m.CompatVersion
	e.Lens[0], e.Lens[1], e.Lens[2] = uint32(len(m.Front)), uint32(len(m.Middle)), uint32(size-len(m.Front)-len(m.Middle))
	if plain > inlineSize {
		e.Tail.Append(copied)
	} else if plain > 0 {
		e.Head = append(append(append(e.Head, m.Front...), m.Middle...), m.Data...)
	}
	for _, buf := range m.Bufs {
		if size <= shareAbove {
			e.Head = append(e.Head, buf.Bytes()...)
		} else {
			e.Tail.AppendShared(buf)
		}
	}
	c.inbox.load.add(one(size))
	c.inbox.push(e)
	return nil
}

// copyPayload copies a large message's slices into the pool. That waits until
// the message has its place in the queue, so that waiting senders hold no
// memory, and happens outside the lock, which the caller holds.
func (c *Conn) copyPayload(ctx context.Context, m *Message, o *order, account uint8, size int) (chunkpool.Buf, error) {
	c.copying++
	c.mu.Unlock()
	buf, err := c.allocate(ctx, len(m.Front)+len(m.Middle)+len(m.Data), o)
	if err == nil {
		b := buf.Bytes()
		for _, segment := range [...][]byte{m.Front, m.Middle, m.Data} {
			b = b[copy(b, segment):]
		}
	}
	c.mu.Lock()
	if c.copying--; c.closing {
		c.service.Post()
	}
	// A conn that has only begun to close still takes what it has admitted.
	if err == nil && (c.sealed || c.down != nil || o.answers != nil) {
		err = c.refusal(o)
	}
	if err != nil {
		var freed accounts
		freed[account] = one(size)
		c.refund(&freed)
		c.mu.Unlock()
		c.refundBudgets(&freed)
		buf.Release()
		c.mu.Lock()
	}
	return buf, err
}

func (c *Conn) allocate(ctx context.Context, n int, o *order) (chunkpool.Buf, error) {
	buf, err := c.worker.cache.Get(n)
	switch {
	case errors.Is(err, chunkpool.ErrTooLarge):
		return buf, fmt.Errorf("msgr: %w for the pool: %w", ErrTooLarge, err)
	case errors.Is(err, chunkpool.ErrClosed):
		return buf, errMessengerClosed
	case !errors.Is(err, chunkpool.ErrExhausted):
		return buf, err
	}
	who := caller()
	if who == fastDispatcher || o.noWait {
		return buf, fmt.Errorf("%w: %w", ErrQueueFull, err)
	}
	// Waiting for memory ends with the conn, as waiting for room does.
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(c.ctx, func() { cancel(c.Err()) })()
	if who == queuedDispatcher {
		var stop context.CancelFunc
		ctx, stop = context.WithTimeoutCause(ctx, dispatcherPatience, ErrQueueFull)
		defer stop()
	}
	return c.messenger.pool.Wait(ctx, n)
}
