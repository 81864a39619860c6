package msgr

import (
	"cmp"
	"context"
	"maps"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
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
	// PriorityHigh and above is for control messages. They have room of their own at
	// both ends, so bulk that fills the queues does not hold them up.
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
	// FailFast, in a request on a lossless conn, makes its call or stream fail with CodeUnavailable
	// while the peer is down: once a dial has been refused, or two have failed. It still survives a reconnect.
	FailFast bool
	// TID is the sender's to set, except that Call and Reply set their own.
	TID TID

	// In a received message these are read-only. If they come to
	// Config.BulkSize or more, Data starts on a page boundary.
	Front, Middle, Data []byte
	// Bufs is more data to send, after Data, by reference. Sending takes
	// references of its own, so the caller still releases these, and must
	// never change their bytes again. It is nil in a received message.
	Bufs []chunkpool.Buf

	// Metadata is for calls, their answers and their streams. A received message's is
	// read-only, and stays behind if that message, or a copy of it, is sent on.
	Metadata Metadata
	// Into, in a request, is the place for the reply's data, which is then a prefix of it.
	// If that does not fit, Call fails with ErrTooLarge. For a plain slice, use [chunkpool.Lend].
	Into chunkpool.Buf

	in *received
}

func (m *Message) size() int {
	size := len(m.Front) + len(m.Middle) + len(m.Data)
	for i := range m.Bufs {
		size += m.Bufs[i].Len()
	}
	return size
}

func (m *Message) received() *received {
	in := m.in
	if in == nil || !in.lent && in.refs.Load() <= 0 {
		panic("msgr: the message was not received, or has been released; Retain it to use it after its dispatcher returns")
	}
	return in
}

// ShallowCopy returns a message to send in m's place, whose fields and metadata's keys can be changed.
// It shares m's payloads, and lacks any metadata that m was received with.
func (m *Message) ShallowCopy() *Message {
	copied := *m
	copied.Metadata = nil
	if m.hasOwnMetadata() {
		copied.Metadata = maps.Clone(m.Metadata)
	}
	return &copied
}

// Conn returns the conn that a received message came by.
func (m *Message) Conn() *Conn { return m.received().conn }

// IsCall reports whether the sender of a received message is known to be waiting
// in [Conn.Call]. A Ceph peer does not say.
func (m *Message) IsCall() bool {
	r := m.received().request
	return r != nil && r.isCall
}

// Retain keeps a received message valid after its dispatcher returns, until a
// matching Release. It may move the payload, so take slices of it afterwards.
// A retained message still counts against the receive throttles.
func (m *Message) Retain() {
	in := m.received()
	if in.lent {
		in.request.flags.Or(flagBegun)
		in.request.own()
		m.Front, m.Middle, m.Data = in.Front, in.Middle, in.Data
	}
	in.refs.Add(applicationRef)
	in.body.Claim()
}

// Release gives up a message that was retained. If it is a call that has had no reply, the call
// fails. A reply, or a stream's message, need not be released, but that lets its memory be used
// again. One Release too many panics, and so does any method of a message that has been released.
func (m *Message) Release() {
	in := m.received()
	if in.lent || !in.drop(applicationRef) {
		panic("msgr: Release of a message that was not retained, or was released already")
	}
}

// DataBuf returns a new reference to a received message's data, which the caller
// releases. Bulk data is not copied, so this is how to pass it on to another
// conn, in [Message.Bufs].
func (m *Message) DataBuf() chunkpool.Buf {
	part, ok := m.received().body.Find(m.Data)
	if !ok {
		return chunkpool.Lend(append([]byte(nil), m.Data...), nil)
	}
	part.Claim()
	return part.Share()
}

// Reply sends a message back, with this one's TID, and with its priority unless
// the reply has one. If the sender is in [Conn.Call], the first reply goes to
// it; any other goes to the sender's dispatcher. Reply fails with [ErrRemoteReset] if
// the peer has restarted since, since the reply would reach a process that never asked.
//
// Reply has finished with the reply and its slices when it returns. The reply to a call is dropped
// if the caller has given up. If it is large, or the queue is full, Reply waits for the link for as
// long as the call lives, except on the loop. Any other waits as [Conn.Send] does.
func (m *Message) Reply(ctx context.Context, reply *Message) error {
	in := m.received()
	if in.request.claim() {
		return in.request.reply(ctx, reply)
	}
	return in.conn.send(ctx, reply, &posting{tid: in.tid, answers: in, priority: m.Priority})
}

// Fail answers a call with an error, as returning one from its handler does. It is for a
// message that has been retained. If that is no call, or has had its answer, the error is logged.
func (m *Message) Fail(err error) {
	in, err := m.received(), cmp.Or(err, errNoReply)
	if in.request == nil {
		in.conn.logDispatchError(label(m.Type, in.conn.messenger.config.TypeNames[m.Type]), err)
		return
	}
	in.request.fail(err)
}

// Stream returns the handler's end of the stream that a request opens, or nil if it opens none.
// Using that nil fails with CodeInvalidArgument, so a handler need not check.
//
// The stream lasts until the call is answered: by [Message.Reply], by an error, or with an
// empty reply when the request is released.
func (m *Message) Stream() *Stream {
	r := m.received().request
	if r == nil || r.stream == nil {
		return nil
	}
	if !r.stream.accepted.Load() && r.stream.accepted.CompareAndSwap(false, true) {
		r.stream.accept()
	}
	return r.stream
}
