package msgr

import (
	"cmp"
	"context"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/outbox"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/room"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// sendOptions say what a message is being sent as.
type sendOptions struct {
	kind     wire.Kind
	level    wire.Level
	priority Priority // submit replaces it with the message's own, if that has one
	noWait   bool
	// own marks what the messenger itself says of a call, which never waits.
	own bool
	// stream is set for a stream's message or answer, which keeps the stream's priority.
	stream *Stream
	// refusal marks the answer to a call that came too late, which even a drained conn takes.
	refusal  bool
	tid      TID
	deadline proto.Time // of the call, or zero
	since    proto.Time // when the call began to wait for room, or zero
	answers  *inbound   // the message that this one replies to
	call     *call      // the call that it starts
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
//
// If the conn's loop is asleep, the caller's goroutine does the writing. So it may call a
// [Compressor], the logger, and the callback of [chunkpool.Lend]. It never runs a
// dispatcher, OnEvent, Authorize or Trace.
func (c *Conn) Send(ctx context.Context, m *Message) error {
	return c.submit(ctx, m, &sendOptions{tid: m.TID})
}

// TrySend is Send that never waits: it returns [ErrQueueFull] instead, and leaves
// the reserve alone unless the priority is high. It suits a caller that serves
// many peers and can repeat itself, such as a consensus loop.
func (c *Conn) TrySend(m *Message) error {
	return c.submit(context.Background(), m, &sendOptions{tid: m.TID, noWait: true})
}

func (c *Conn) submit(ctx context.Context, m *Message, o *sendOptions) error {
	if ctx.Err() != nil {
		return causeOf(ctx)
	}
	if m.Metadata != nil {
		encoded, err := m.encodeMetadata(&o.kind)
		if err = cmp.Or(err, c.checkPeerTakes(o)); err != nil {
			return err
		}
		m = &encoded
	}
	size := m.size()
	if m.Priority != 0 && o.stream == nil {
		o.priority = m.Priority
	} else if o.priority == 0 {
		o.priority = PriorityDefault
	}
	if o.priority >= PriorityHigh && o.level == wire.LevelOrdinary {
		o.level = wire.LevelControl
	}

	c.mu.Lock()
	if size > c.status.bundleLimit || !c.takesAnyLocked(o) || !c.bundleLocked(m, o, size) {
		if err := c.encloseLocked(ctx, m, o, size); err != nil {
			c.mu.Unlock()
			return err
		}
	}
	c.mu.Unlock()

	if o.call == nil && !c.driver.settling.Load() {
		c.driver.service.RunOrPost()
	}
	return nil
}

func (c *Conn) startCallLocked(t MessageType, o *sendOptions) {
	o.tid = TID(c.ours.Start(o.call, o.level.Depth()))
	o.call.tid, o.call.priority = o.tid, o.priority
	o.call.messageType, o.call.since, o.call.deadline = t, o.since, o.deadline
	if s := o.call.stream; s != nil {
		s.tid, s.priority = o.tid, o.priority
		o.call.since = cmp.Or(o.since, c.messenger.now())
	}
}

// bundleLocked packs a small message beside the last, if there is room at once.
func (c *Conn) bundleLocked(m *Message, o *sendOptions, size int) (queued bool) {
	e := c.outbox.Join(o.level, uint8(o.priority), o.kind, size)
	if e == nil {
		if !c.outbox.AdmitAtOnce(o.level, size) {
			return false
		}
		e = c.outbox.Bundle(o.level, uint8(o.priority), o.kind, size)
	}
	if o.call != nil {
		c.startCallLocked(m.Type, o)
	}
	record := e.Add()
	if o.deadline != 0 {
		e.SetDeadline(o.deadline)
	}
	record.SetIdentity(uint64(o.tid), o.kind, uint8(o.priority), uint16(m.Type), m.Version, m.CompatVersion)
	record.SetLens(len(m.Front), len(m.Middle), size-len(m.Front)-len(m.Middle))
	appendAny(&e.Head, m.Front)
	appendAny(&e.Head, m.Middle)
	appendAny(&e.Head, m.Data)
	for i := range m.Bufs {
		e.Head = append(e.Head, m.Bufs[i].Bytes()...)
	}
	return true
}

// appendAny is append that makes no call for nothing.
func appendAny(dst *[]byte, src []byte) {
	if len(src) > 0 {
		*dst = append(*dst, src...)
	}
}

// encloseLocked queues a message in an envelope of its own, once there is room. It may let
// go of the lock meanwhile.
func (c *Conn) encloseLocked(ctx context.Context, m *Message, o *sendOptions, size int) (err error) {
	plain := len(m.Front) + len(m.Middle) + len(m.Data)
	account := o.level
	if size > c.status.sizeLimit || !c.takesAnyLocked(o) || !c.outbox.AdmitAtOnce(account, size) {
		if account, err = c.admitListedLocked(ctx, m.Type, outbox.Size{Total: size, Copied: plain}, o); err != nil {
			return err
		}
	}
	var e *proto.Envelope
	switch {
	case o.call != nil && o.call.borrowed:
		e = c.outbox.Envelope()
		o.call.borrow(e, m)
	case plain > inlineSize:
		copied, err := c.copyPayloadLocked(m, o)
		if err != nil {
			c.outbox.Refund(account, room.One(size))
			return err
		}
		e = c.outbox.Envelope()
		e.Tail.Append(copied)
		shareBufs(e, m, size)
	default:
		e = c.outbox.Envelope()
		if plain > 0 {
			e.Head = append(append(append(e.Head, m.Front...), m.Middle...), m.Data...)
		}
		shareBufs(e, m, size)
	}
	if o.call != nil {
		c.startCallLocked(m.Type, o)
		if o.deadline != 0 {
			e.SetDeadline(o.deadline)
		}
	}

	// The fields are set one by one. A literal would be built on the stack and
	// then copied, which stalls the processor.
	h := &e.Header
	h.Seq, h.TID, h.Kind, e.Level, e.Account = 0, uint64(o.tid), o.kind, o.level, account
	h.Type, h.Priority, h.Version, h.CompatVersion = uint16(m.Type), uint16(o.priority), m.Version, m.CompatVersion
	e.Lens[0], e.Lens[1], e.Lens[2] = uint32(len(m.Front)), uint32(len(m.Middle)), uint32(size-len(m.Front)-len(m.Middle))
	c.outbox.Push(e)
	return nil
}

func shareBufs(e *proto.Envelope, m *Message, size int) {
	for _, buf := range m.Bufs {
		if size <= shareAbove {
			e.Head = append(e.Head, buf.Bytes()...)
		} else {
			e.Tail.AppendShared(buf)
		}
	}
}

// copyPayloadLocked copies a large message's slices. That happens once the message has
// been admitted, so that waiting senders hold no memory, and outside the lock.
func (c *Conn) copyPayloadLocked(m *Message, o *sendOptions) (chunkpool.Buf, error) {
	c.copying++
	c.mu.Unlock()
	buf := c.worker.allocate(len(m.Front) + len(m.Middle) + len(m.Data))
	b := buf.Bytes()
	for _, segment := range [...][]byte{m.Front, m.Middle, m.Data} {
		b = b[copy(b, segment):]
	}
	c.mu.Lock()
	c.copying--
	if c.life.stage == stageClosing {
		c.driver.service.Post()
	}
	// A conn that has only begun to close still takes what it has admitted.
	if c.life.stage <= stageClosing && o.answers == nil {
		return buf, nil
	}
	err := c.refusalLocked(o)
	if err != nil {
		buf.Release()
	}
	return buf, err
}
