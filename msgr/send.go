package msgr

import (
	"context"
	"errors"
	"fmt"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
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

// maxSpareEnvelopes bounds what a conn keeps for its next messages. It lets go of
// them whenever its timer finds it quiet.
const maxSpareEnvelopes = 1024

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
	plain := len(m.Front) + len(m.Middle) + len(m.Data)
	size := plain
	for i := range m.Bufs {
		size += m.Bufs[i].Len()
	}

	c.mu.Lock()
	var e *proto.Envelope
	if plain <= inlineSize && c.admitsAtOnce(size, o) {
		c.queued[ordinary].add(one(size))
		c.messenger.sendBudget.take(one(size))
		e = c.spareEnvelope()
		e.Account = ordinary
	} else {
		var err error
		if e, err = c.prepare(ctx, m, o, size); err != nil {
			c.mu.Unlock()
			return err
		}
	}

	// The fields are set one by one. A literal would be built on the stack and
	// then copied, which stalls the processor.
	h := &e.Header
	h.Seq, h.TID, h.Kind, h.Priority = 0, uint64(o.tid), o.kind, uint16(o.priorityOf(m))
	h.Type, h.Version, h.CompatVersion = uint16(m.Type), m.Version, m.CompatVersion
	e.Lens[0], e.Lens[1], e.Lens[2] = uint32(len(m.Front)), uint32(len(m.Middle)), uint32(size-len(m.Front)-len(m.Middle))
	if e.Head = e.Head[:0]; plain > 0 && plain <= inlineSize {
		appendAny(&e.Head, m.Front)
		appendAny(&e.Head, m.Middle)
		appendAny(&e.Head, m.Data)
	}
	for i := range m.Bufs {
		if size <= shareAbove {
			e.Head = append(e.Head, m.Bufs[i].Bytes()...)
		} else {
			e.Tail.AppendShared(m.Bufs[i])
		}
	}
	if o.call != nil {
		h.TID = uint64(c.register(o.call))
	}
	c.inbox.push(e, size)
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

// prepare returns an envelope for a message that may have to wait, or whose slices
// are too long to lie beside it. The caller holds the lock, which may be released
// meanwhile.
func (c *Conn) prepare(ctx context.Context, m *Message, o *order, size int) (*proto.Envelope, error) {
	account, err := c.admit(ctx, size, o.priorityOf(m), o)
	var copied chunkpool.Buf
	if err == nil && len(m.Front)+len(m.Middle)+len(m.Data) > inlineSize {
		copied, err = c.copyPayload(ctx, m, o, account, size)
	}
	if err != nil {
		return nil, err
	}
	e := c.spareEnvelope()
	e.Account = account
	e.Tail.Append(copied)
	return e, nil
}

// spareEnvelope returns an envelope with no Tail. The caller holds the lock.
func (c *Conn) spareEnvelope() *proto.Envelope {
	if n := c.spare.Pop(); n != nil {
		c.spares--
		return n.Item
	}
	return proto.NewEnvelope()
}

// appendAny is append that makes no call for nothing.
func appendAny(dst *[]byte, src []byte) {
	if len(src) > 0 {
		*dst = append(*dst, src...)
	}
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
