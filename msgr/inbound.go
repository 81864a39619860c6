package msgr

import (
	"sync/atomic"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/room"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// inlineSize is the largest payload that is kept in the Go heap, and so pins no chunk.
const inlineSize = 1024

// An inbound is a received message with its bookkeeping. It is in one of three states:
//
//	lent ──Retain──→ owned ──the last reference goes──→ released
//
// A lent one lies in the socket's buffers while a fast dispatcher runs, and then its
// inbound carries the next. Any other is owned from the start. An inbound that has been
// owned is never used again, so a stale handle to it can reach no other message.
type inbound struct {
	Message
	conn *Conn
	// body holds the payload, unless that is in the heap or the socket's buffers.
	body chunkpool.Buf
	// These are as it arrived, since the application may change the Message.
	tid         TID
	bytes       uint32
	epoch       epoch
	messageType MessageType
	kind        wire.Kind
	// level is the room that it takes, and depth how deeply it is nested.
	level wire.Level
	depth wire.Depth

	lent bool
	// counted says that it keeps its room until it is released.
	counted bool
	// isReply says that Call has returned it.
	isReply bool
	// refs adds up an owned message's references, each of the weight below.
	refs atomic.Int32
	// concurrent says that it has been given to a concurrent dispatcher.
	concurrent bool
	// since is when it came to be held.
	since proto.Time

	// The rest is for a call of the peer's. Its deadline is zero if it has none, and its
	// context is nil until something needs it.
	begun, answered atomic.Bool
	caller          atomic.Uint32 // a callerState
	deadline        proto.Time
	context         atomic.Pointer[callContext]
	metadata        Metadata
	stream          *Stream
}

// The weights differ, so that a Release cannot take the dispatcher's reference.
const (
	dispatcherRef  = 1
	applicationRef = 2
)

func priorityOf(h *wire.Header) Priority { return Priority(min(h.Priority, uint16(PriorityHighest))) }

func (in *inbound) size() int { return int(in.bytes) }

// fill takes over a message that the link has offered, all but its segments.
func (in *inbound) fill(d *driver, m *proto.Incoming) {
	in.place(d, m.Header.Level)
	in.describe(&m.Header, m.Size())
	if m.Header.Timeout != 0 && in.kind == wire.KindRequest {
		in.deadline = d.worker.now() + m.Header.Timeout.Duration()
	}
	if m.Body.Len() > 0 {
		in.body, m.Body = m.Body, chunkpool.Buf{}
	}
}

// takeMetadata returns the front without the metadata, which still counts in the message's size.
func (in *inbound) takeMetadata(md Metadata, front []byte) []byte {
	if md == nil {
		return front
	}
	in.Metadata, in.metadata = md, md
	return wire.SkipMetadata(front)
}

// place says by which conn the message has come, and at what level.
func (in *inbound) place(d *driver, level wire.Level) {
	in.conn, in.epoch, in.level, in.depth = d.conn, d.epoch, level, 0
	if level != wire.LevelOrdinary {
		in.nest()
	}
}

// nest takes the depth from the level, if that is the sender's word and not our own choice.
func (in *inbound) nest() {
	if c := in.conn; in.level.Depth() > 0 && c.driver.session.Peer().Has(wire.ExtLevels) {
		in.depth = in.level.Depth()
		c.dispatch.prepareContext(in.level)
	}
}

func (in *inbound) describe(h *wire.Header, size int) {
	in.Type, in.Version, in.CompatVersion = MessageType(h.Type), h.Version, h.CompatVersion
	in.Priority, in.TID = priorityOf(h), TID(h.TID)
	in.in, in.kind, in.tid, in.bytes, in.messageType = in, h.Kind, TID(h.TID), uint32(size), MessageType(h.Type)
	if h.Kind == wire.KindRequest {
		in.conn.theirs.Start(in.depth)
	}
}

// point gives a lent inbound its next payload, and clears what the last dispatcher has left.
func (in *inbound) point(front, middle, data []byte) {
	in.Front, in.Middle, in.Data = front, middle, data
	if in.Bufs != nil || in.Metadata != nil {
		in.Bufs, in.Metadata = nil, nil
	}
	if in.answered.Load() {
		in.answered.Store(false)
	}
}

// own lets the message outlast the read, with its first reference. Unless its payload is in
// body, that is copied. Call it on the loop.
func (in *inbound) own(ref int32, front, middle, data []byte) {
	w, size := in.conn.worker, len(front)+len(middle)+len(data)
	in.lent, in.since = false, w.now()
	in.refs.Store(ref)
	var b []byte
	switch {
	case in.body.Len() > 0:
		in.Front, in.Middle, in.Data = front, middle, data
		return
	case size <= inlineSize && !w.debugging:
		b = w.slabs.payload(size)
	default:
		in.body = w.allocate(max(size, 1)) // A Debug pool watches even an empty message.
		b = in.body.Bytes()
	}
	// Data goes first, where it is best aligned.
	b = moveTo(&in.Data, b, data)
	b = moveTo(&in.Front, b, front)
	moveTo(&in.Middle, b, middle)
}

// moveTo copies a segment to the start of b, makes that the field, and returns the rest of b.
// While the collector marks, each pointer that is written costs more than a small copy does. So
// an empty segment's field is left alone.
func moveTo(field *[]byte, b, segment []byte) (rest []byte) {
	n := len(segment)
	if n > 0 {
		*field = b[:n:n]
		copy(b, segment)
	}
	return b[n:]
}

// hold makes the message the dispatcher's own, until which it keeps its room. The caller
// counts that room, with noteHeld.
func (in *inbound) hold(front, middle, data []byte) {
	in.own(dispatcherRef, front, middle, data)
	in.counted = true
	if in.kind == wire.KindRequest {
		in.conn.driver.servedCalls().Add(servedCall{in})
	}
}

// holdReply makes the message a caller's own. It gives up its room at once, unless the
// replies that have not been released fill half of the pool.
func (in *inbound) holdReply(front, middle, data []byte) {
	in.own(applicationRef, front, middle, data)
	in.isReply = true
	if in.body.Len() == 0 {
		return
	}
	m := in.conn.messenger
	if m.replies.Load().Bytes > m.replyLimit {
		in.counted = true
		in.conn.driver.noteHeld(in.level, room.One(in.size()))
	}
	m.replies.Add(room.Load{Bytes: in.size()})
}

// takesRoom tells the loop whether the message is held, and has room or pool memory.
func (in *inbound) takesRoom() bool { return in.refs.Load() > 0 && (in.counted || in.body.Len() > 0) }

// drop gives up a reference, and reports whether there was one to give up.
func (in *inbound) drop(ref int32) bool {
	refs := in.refs.Add(-ref)
	if refs < 0 {
		in.refs.Add(ref)
		return false
	}
	if refs == 0 {
		in.release()
	}
	return true
}

func (in *inbound) release() {
	if in.kind == wire.KindRequest {
		in.endCall()
	}
	if in.isReply && in.body.Len() > 0 {
		in.conn.messenger.replies.Subtract(room.Load{Bytes: in.size()})
	}
	in.Front, in.Middle, in.Data = nil, nil, nil
	in.body.Release()
	if in.counted {
		in.conn.noteReleased(in)
	}
}
