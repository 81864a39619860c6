package msgr

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/fairq"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

type (
	// A MessageType says what a message is. Its values are the application's.
	MessageType uint16
	// A TID is a transaction id, which ties a reply to its request.
	TID uint64
	// A Priority sets a message's share of a conn, against other priorities:
	// 16 steps up doubles it. None starves.
	Priority uint8
)

// Ceph's priorities.
const (
	PriorityLow     Priority = 64
	PriorityDefault Priority = 127
	// PriorityHigh and above is for control messages. They can use the send
	// queue's reserve, so bulk that fills the queue does not hold them up.
	PriorityHigh    Priority = 196
	PriorityHighest Priority = 255
)

// A Message has up to three payloads. By convention Front is the operation, and
// Data the bytes that it moves.
type Message struct {
	Type MessageType
	// Version is that of the payload's encoding, and CompatVersion the oldest
	// that can read it.
	Version, CompatVersion uint16
	// Priority is PriorityDefault if it is zero.
	Priority Priority
	// TID is the sender's to set, except that Call and Reply set their own.
	TID TID

	// In a received message these are read-only. If they come to
	// Config.BulkSize or more, Data starts on a page boundary.
	Front, Middle, Data []byte
	// Bufs is more data to send, after Data, by reference. Sending takes
	// references of its own, so the caller still releases these, and must
	// never change their bytes again. It is nil in a received message.
	Bufs []chunkpool.Buf

	in *inbound
}

// inlineSize is the largest payload that is kept in the Go heap, beside its
// message, and so pins no chunk.
const inlineSize = 1024

// An inbound is a received message with its bookkeeping, or else an event, on
// its way to the application.
type inbound struct {
	Message
	node   fairq.Node[*inbound]
	event  *queuedEvent
	conn   *Conn
	target Dispatcher
	fast   bool
	epoch  epoch
	kind   wire.Kind
	tid    TID
	size   int

	// owned is false while the payload lies in the socket's buffers.
	owned bool
	// counted says that the throttles hold it.
	counted  bool
	refs     atomic.Int32
	answered atomic.Bool
	body     chunkpool.Buf
	inline   []byte
}

var inbounds = sync.Pool{New: func() any {
	in := &inbound{}
	in.node.Item = in
	return in
}}

func newInbound() *inbound { return inbounds.Get().(*inbound) }

func (in *inbound) fill(c *Conn, m *proto.Incoming, size int) {
	in.conn, in.epoch = c, c.loopEpoch
	in.Front, in.Middle, in.Data = m.Segments[0], m.Segments[1], m.Segments[2]
	if in.describe(&m.Header, size); m.Body.Len() > 0 {
		in.body, m.Body = m.Body, chunkpool.Buf{}
		in.own()
	}
}

func (in *inbound) describe(h *wire.Header, size int) {
	in.Type, in.Version, in.CompatVersion = MessageType(h.Type), h.Version, h.CompatVersion
	in.Priority, in.TID = Priority(min(h.Priority, uint16(PriorityHighest))), TID(h.TID)
	in.Bufs, in.in, in.kind, in.tid, in.size = nil, in, h.Kind, TID(h.TID), size
	if h.Kind == wire.KindRequest {
		in.answered.Store(false)
		in.conn.unanswered.Add(1)
	}
}

// own makes the payload the message's own, so that it can outlast the read.
func (in *inbound) own() {
	if in.owned {
		return
	}
	in.owned = true
	in.refs.Store(1)
	if in.body.Len() > 0 {
		return
	}
	var b []byte
	size := len(in.Front) + len(in.Middle) + len(in.Data)
	if size <= inlineSize {
		if cap(in.inline) < size {
			in.inline = make([]byte, 0, min(2*size, inlineSize))
		}
		b = in.inline[:size]
	} else if body, err := in.conn.worker.cache.Get(size); err == nil {
		in.body, b = body, body.Bytes()
	} else {
		b = make([]byte, size) // It is smaller than bulk, and the throttles bound how many.
	}
	// Data goes first, where it is best aligned.
	for _, segment := range [...]*[]byte{&in.Data, &in.Front, &in.Middle} {
		n := copy(b, *segment)
		*segment, b = b[:n:n], b[n:]
	}
}

// hold makes the message outlast the read, and count against the throttles.
func (in *inbound) hold() {
	if in.own(); !in.counted {
		in.counted = true
		in.conn.messenger.receiveBudget.take(one(in.size))
	}
}

func (in *inbound) release() {
	switch refs := in.refs.Add(-1); {
	case refs > 0:
		return
	case refs < 0:
		panic("msgr: a message was released twice")
	}
	in.answerWith(errNoReply)
	if c := in.conn; in.counted {
		c.messenger.receiveBudget.give(one(in.size))
		c.noteReleased(in.epoch, in.size)
	}
	in.body.Release()
	in.Message = Message{in: in}
	in.body, in.conn, in.target, in.owned, in.counted = chunkpool.Buf{}, nil, nil, false, false
	inbounds.Put(in)
}

// claimAnswer reports whether the caller is the one to answer a call.
func (in *inbound) claimAnswer() bool {
	return in.kind == wire.KindRequest && in.answered.CompareAndSwap(false, true)
}

// answerWith fails the peer's call, unless it has been answered.
func (in *inbound) answerWith(cause error) (told bool) {
	if !in.claimAnswer() {
		return false
	}
	text, kind := cause.Error(), wire.KindError
	if errors.Is(cause, ErrUnhandled) {
		kind = wire.KindUnhandled
	}
	answer := Message{Type: in.Type, Priority: in.Priority, Front: []byte(text[:min(len(text), maxRemoteError)])}
	// If this fails the session is over, and that fails the call.
	_ = in.conn.submit(context.Background(), &answer, &order{kind: kind, tid: in.tid, answers: in})
	in.conn.noteAnswered()
	return true
}

func (m *Message) received() *inbound {
	if m.in == nil || m.in.conn == nil {
		panic("msgr: the message was not received, or has been released")
	}
	return m.in
}

// Conn returns the conn that a received message came by.
func (m *Message) Conn() *Conn { return m.received().conn }

// IsCall reports whether the sender of a received message is known to be waiting
// in [Conn.Call]. A Ceph peer does not say.
func (m *Message) IsCall() bool { return m.received().kind == wire.KindRequest }

// Retain keeps a received message valid after its dispatcher returns, until a
// matching Release. It may move the payload, so take slices of it afterwards.
// A retained message still counts against the receive throttles.
func (m *Message) Retain() {
	in := m.received()
	if !in.owned {
		in.hold()
		m.Front, m.Middle, m.Data = in.Front, in.Middle, in.Data
	}
	in.refs.Add(1)
}

// Release gives up a message that was retained, or that Call returned. If it is
// a call that has had no reply, the call fails.
func (m *Message) Release() {
	if in := m.received(); in.owned {
		in.release()
		return
	}
	panic("msgr: Release of a message that was not retained")
}

// DataBuf returns a new reference to a received message's data, which the caller
// releases. Bulk data is not copied, so this is how to pass it on to another
// conn, in [Message.Bufs].
func (m *Message) DataBuf() chunkpool.Buf {
	if part, ok := m.received().body.Find(m.Data); ok {
		return part.Share()
	}
	return chunkpool.Lend(append([]byte(nil), m.Data...), nil)
}

// Reply sends a message back, with this one's TID, and with its priority unless
// the reply has one. If the sender is in [Conn.Call], the first reply goes to
// it; any other goes to the sender's dispatcher. Reply waits as [Conn.Send]
// does. It fails with [ErrRemoteReset] if the peer has restarted since, since
// the reply would reach a process that never asked.
func (m *Message) Reply(ctx context.Context, reply *Message) error {
	in := m.received()
	o := order{tid: in.tid, answers: in, priority: m.Priority}
	if !in.claimAnswer() {
		return in.conn.submit(ctx, reply, &o)
	}
	o.kind = wire.KindReply
	if err := in.conn.submit(ctx, reply, &o); err != nil {
		in.answered.Store(false)
		return err
	}
	in.conn.noteAnswered()
	return nil
}
