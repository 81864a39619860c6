package msgr

import (
	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/room"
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
	// read-only, and stays behind if that very message is sent on.
	Metadata Metadata
	// Into, in a request, is the place for the reply's data, which is then a prefix of it.
	// If that does not fit, Call fails with ErrTooLarge. For a plain slice, use [chunkpool.Lend].
	Into chunkpool.Buf

	in *inbound
}

func (m *Message) size() int {
	size := len(m.Front) + len(m.Middle) + len(m.Data)
	for i := range m.Bufs {
		size += m.Bufs[i].Len()
	}
	return size
}

func (m *Message) received() *inbound {
	in := m.in
	if in == nil || !in.lent && in.refs.Load() <= 0 {
		panic("msgr: the message was not received, or has been released; Retain it to use it after its dispatcher returns")
	}
	return in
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
	if in.lent {
		in.hold(in.Front, in.Middle, in.Data)
		in.conn.driver.noteHeld(in.level, room.One(in.size()))
		m.Front, m.Middle, m.Data = in.Front, in.Middle, in.Data
	}
	in.refs.Add(applicationRef)
	in.body.Claim()
}

// Release gives up a message that was retained, or that Call returned. If it is
// a call that has had no reply, the call fails. One Release too many panics, and so
// does any method of a message that has been released.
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
