package msgr

import (
	"sync/atomic"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/heapbuf"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// inlineSize is the largest payload that is copied beside its record, and so needs no buffer.
const inlineSize = 1024

// A received is a message that has arrived, with what it takes to release it. By itself it is a
// reply or a stream's message, which is its reader's own. Anything for a dispatcher is a part of
// a [request].
//
// It is never used again once it has had a reference, so a stale handle can reach no other message.
type received struct {
	Message
	conn *Conn
	// request is the one that it is a part of, or nil.
	request *request
	// body holds the payload, unless that is small, or lies in the socket's buffers.
	body chunkpool.Buf

	// These are as it arrived, since the application may change the Message.
	metadata    Metadata
	tid         TID
	size        uint32
	epoch       epoch
	messageType MessageType
	level       wire.Level

	// lent says that it has no references: it lies in the socket's buffers while a fast handler runs, and
	// its record then carries the next message.
	lent bool
	// refs adds up its references, each of the weight below.
	refs atomic.Int32
}

// The weights differ, so that a Release cannot take the handler's reference.
const (
	handlerRef     = 1
	applicationRef = 2
)

func priorityOf(h *wire.Header) Priority { return Priority(min(h.Priority, uint16(PriorityHighest))) }

// fill takes over a message that the link has offered. Its payload stays where it lies.
func (in *received) fill(d *driver, m *proto.Incoming, md Metadata) {
	h := &m.Header
	in.Type, in.Version, in.CompatVersion = MessageType(h.Type), h.Version, h.CompatVersion
	in.Priority, in.TID = priorityOf(h), TID(h.TID)
	in.Front, in.Middle, in.Data = m.Segments[0], m.Segments[1], m.Segments[2]
	in.in, in.conn, in.tid, in.size, in.epoch = in, d.conn, TID(h.TID), uint32(m.Size()), d.epoch
	in.messageType, in.level = in.Type, h.Level
	if md != nil {
		in.Metadata, in.metadata, in.Front = md, md, wire.SkipMetadata(in.Front)
	}
	if m.Body.Len() > 0 {
		in.body, m.Body = m.Body, chunkpool.Buf{}
	}
}

// own lets the message outlast the read, with its first reference. Unless its payload is in
// body, that is copied: to a buffer from allocate, if it is larger than small.
func (in *received) own(ref int32, small int, allocate func(n int) chunkpool.Buf) {
	in.lent = false
	in.refs.Store(ref)
	if in.body.Len() > 0 {
		return
	}
	var b []byte
	if size := len(in.Front) + len(in.Middle) + len(in.Data); size <= small {
		b = make([]byte, size)
	} else {
		in.body = allocate(max(size, 1))
		b = in.body.Bytes()
	}
	// Data goes first, where it is best aligned.
	moveTo(&in.Middle, moveTo(&in.Front, moveTo(&in.Data, b)))
}

// moveTo copies a segment to the start of b, and returns the rest of b.
func moveTo(segment *[]byte, b []byte) (rest []byte) {
	n := copy(b, *segment)
	if *segment = nil; n > 0 {
		*segment = b[:n:n]
	}
	return b[n:]
}

// newReply makes a reply, or a stream's message, its reader's own. That is all in the Go heap, so
// one that is never released is only garbage. Data that has landed stays where it is.
func newReply(d *driver, m *proto.Incoming, md Metadata) *received {
	in := &received{}
	in.fill(d, m, md)
	if m.Landed.Len() == 0 {
		in.own(applicationRef, inlineSize, heapbuf.Get)
	} else {
		in.refs.Store(applicationRef)
	}
	return in
}

// tryRetain takes one more of the application's references, unless the last has gone.
func (in *received) tryRetain() bool {
	for refs := in.refs.Load(); refs > 0; refs = in.refs.Load() {
		if in.refs.CompareAndSwap(refs, refs+applicationRef) {
			return true
		}
	}
	return false
}

// drop gives up a reference, and reports whether there was one to give up.
func (in *received) drop(ref int32) bool {
	refs := in.refs.Add(-ref)
	switch {
	case refs < 0:
		in.refs.Add(ref)
		return false
	case refs > 0:
	case in.request != nil:
		in.request.release()
	default:
		in.free()
	}
	return true
}

func (in *received) free() {
	in.Front, in.Middle, in.Data = nil, nil, nil
	in.body.Release()
}
