package msgr

import (
	"sync/atomic"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/dispatch"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/room"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// inlineSize is the largest payload that is kept in the Go heap, and so pins no chunk.
const inlineSize = 1024

// An inbound is a received message with its bookkeeping, or else an event, on its way to
// the application. A message is in one of three states:
//
//	lent ──Retain──→ owned ──the last reference goes──→ released
//
// A lent one lies in the socket's buffers while a fast dispatcher runs, and then its
// inbound carries the next. Any other is owned from the start. An inbound that has been
// owned is never used again, so a stale handle to it can reach no other message.
type inbound struct {
	Message
	item   dispatch.Item[*inbound] // its place in the dispatch queue, or in its stream
	event  *queuedEvent
	conn   *Conn
	target Dispatcher
	// pool is where it is to run, if it waits behind an event for a concurrent dispatcher.
	pool *concurrent
	// body holds the payload, unless that is in the heap or the socket's buffers.
	body  chunkpool.Buf
	tid   TID
	epoch epoch
	kind  wire.Kind
	// level is the room that it takes, and depth how deeply it is nested.
	level wire.Level
	depth wire.Depth

	lent bool
	// counted says that it keeps its room until it is released.
	counted bool
	// isReply says that Call has returned it.
	isReply bool
	// concurrent says that it has been given to a concurrent dispatcher.
	concurrent bool
	// refs adds up an owned message's references, each of the weight below.
	refs     atomic.Int32
	answered atomic.Bool
	// since is when it came to be held. For begunAs, see noteBegun.
	since   proto.Time
	begunAs atomic.Uint32

	// The rest is for a call of the peer's. Its deadline is zero if it has none, and its
	// context is nil until something needs it.
	caller   atomic.Uint32 // a callerState
	deadline proto.Time
	context  atomic.Pointer[callContext]
	metadata Metadata
	stream   *Stream
}

// The weights differ, so that a Release cannot take the dispatcher's reference.
const (
	dispatcherRef  = 1
	applicationRef = 2
)

// inbounds hands out a loop's inbounds and small payloads. It takes them from slabs, so
// that few messages allocate, and leaves the slabs to the garbage collector.
type inbounds struct {
	structs []inbound
	bytes   []byte
}

const (
	slabInbounds = 12 // which just fit one of the allocator's size classes
	slabBytes    = 4 * kib
)

func (s *inbounds) next() *inbound {
	if len(s.structs) == 0 {
		s.structs = make([]inbound, slabInbounds)
	}
	in := &s.structs[0]
	s.structs = s.structs[1:]
	in.in, in.item.Value = in, in
	return in
}

// payload returns up to inlineSize bytes, aligned to a word.
func (s *inbounds) payload(n int) []byte {
	const word = 8
	if len(s.bytes) < n {
		s.bytes = make([]byte, slabBytes)
	}
	b := s.bytes[:n:n]
	s.bytes = s.bytes[(n+word-1)&^(word-1):]
	return b
}

func priorityOf(h *wire.Header) Priority { return Priority(min(h.Priority, uint16(PriorityHighest))) }

func (in *inbound) size() int { return int(in.item.Size) }

// fill takes over a message that the link has offered.
func (in *inbound) fill(d *driver, m *proto.Incoming) {
	in.place(d, m.Header.Level)
	in.Front, in.Middle, in.Data = m.Segments[0], m.Segments[1], m.Segments[2]
	in.describe(&m.Header, m.Size())
	if m.Header.Timeout != 0 && in.kind == wire.KindRequest {
		in.deadline = d.worker.now() + m.Header.Timeout.Duration()
	}
	if m.Body.Len() > 0 {
		in.body, m.Body = m.Body, chunkpool.Buf{}
	}
}

// setMetadata takes the metadata off the front. It still counts in the message's size.
func (in *inbound) setMetadata(md Metadata) {
	if md != nil {
		in.Metadata, in.metadata, in.Front = md, md, wire.SkipMetadata(in.Front)
	}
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
	in.Bufs, in.in, in.kind, in.tid, in.item.Size = nil, in, h.Kind, TID(h.TID), uint32(size)
	if in.Metadata != nil { // The last fast dispatcher has set it.
		in.Metadata = nil
	}
	if h.Kind == wire.KindRequest {
		in.answered.Store(false)
		in.conn.theirs.Start(in.depth)
	}
}

// own lets the message outlast the read, with its first reference. Call it on the loop.
func (in *inbound) own(ref int32) {
	in.lent = false
	in.refs.Store(ref)
	if in.body.Len() > 0 {
		return
	}
	w, size := in.conn.worker, len(in.Front)+len(in.Middle)+len(in.Data)
	var b []byte
	if size <= inlineSize && !w.debugging {
		b = w.inbounds.payload(size)
	} else {
		in.body = w.allocate(max(size, 1)) // A Debug pool watches even an empty message.
		b = in.body.Bytes()
	}
	// Data goes first, where it is best aligned.
	in.Data, b = moveTo(b, in.Data)
	in.Front, b = moveTo(b, in.Front)
	in.Middle, _ = moveTo(b, in.Middle)
}

// moveTo copies a segment to the start of b, and returns the copy and the rest of b.
func moveTo(b, segment []byte) (moved, rest []byte) {
	n := len(segment)
	if n == 0 {
		return nil, b
	}
	copy(b, segment)
	return b[:n:n], b[n:]
}

// hold makes the message the dispatcher's own, until which it keeps its room.
func (in *inbound) hold() {
	in.own(dispatcherRef)
	in.count()
	w := in.conn.worker
	w.held.add(in, w.now())
	if in.kind == wire.KindRequest {
		in.conn.driver.servedCalls().Add(servedCall{in})
	}
}

func (in *inbound) count() {
	in.counted = true
	in.conn.driver.holding.Add(in.level)
	in.conn.messenger.held.Add(room.One(in.size()))
}

// holdReply makes the message a caller's own. It gives up its room at once, unless the
// replies that have not been released fill half of the pool.
func (in *inbound) holdReply() {
	in.own(applicationRef)
	in.isReply = true
	if in.body.Len() == 0 {
		return
	}
	w, m := in.conn.worker, in.conn.messenger
	w.held.add(in, w.now())
	if m.replies.Load().Bytes > m.replyLimit {
		in.count()
	}
	m.replies.Add(room.Load{Bytes: in.size()})
}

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
