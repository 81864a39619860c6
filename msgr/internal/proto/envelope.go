package proto

import (
	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/fairq"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/room"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// payloadSegments counts front, middle and data.
const payloadSegments = wire.MaxSegments - 1

// An Envelope is a message on its way out, or a bundle of them. The session only
// reads its payload, so that a replay encodes the same bytes again.
type Envelope struct {
	Node   fairq.Node[*Envelope]
	Header wire.Header
	// Lens are those of front, middle and data, whose bytes are Head and then Tail.
	Lens [payloadSegments]uint32
	Head []byte
	Tail chunkpool.List
	// Level is the room that it is to take at the peer, and Account where the driver has
	// charged it here.
	Level, Account wire.Level
	// Deadlines are those of its calls, in order. Zero is none, and so is a missing one.
	Deadlines []Time
	// Loan, unless it is nil, says that the lent pieces of Tail may be wanted back at any moment.
	Loan *Loan
	// spent says that the session will not read its payload again.
	spent bool

	// These are set while it waits in a lane.
	place        place
	waitingSince Time

	// A bundle's Head is its whole segment, of which overhead bytes are not
	// payload, and its Header.Seq is that of its last message.
	bundled, overhead int
}

// NewEnvelope returns an empty envelope.
func NewEnvelope() *Envelope {
	e := &Envelope{}
	e.Node.Item = e
	return e
}

// StartMessage makes e, which has no Tail, an envelope for one message.
func (e *Envelope) StartMessage() {
	e.Head, e.Deadlines, e.bundled, e.overhead = e.Head[:0], e.Deadlines[:0], 0, 0
	e.spent = false
}

// SetDeadline gives a deadline to the last message.
func (e *Envelope) SetDeadline(deadline Time) {
	for len(e.Deadlines) < e.Count()-1 {
		e.Deadlines = append(e.Deadlines, 0)
	}
	e.Deadlines = append(e.Deadlines, deadline)
}

// timeout returns the time that message i has left.
func (e *Envelope) timeout(now Time, i int) wire.Timeout {
	if i >= len(e.Deadlines) || e.Deadlines[i] == 0 {
		return 0
	}
	return wire.TimeoutOf(e.Deadlines[i] - now)
}

// Size returns the size of the payload, or of them all.
func (e *Envelope) Size() int { return len(e.Head) + e.Tail.Len() - e.overhead }

// Load returns the room that e takes, which is the same after its Tail has been reset.
func (e *Envelope) Load() room.Load {
	if e.bundled > 0 {
		return room.Load{Bytes: len(e.Head) - e.overhead, Messages: e.bundled}
	}
	return room.One(int(e.Lens[0]) + int(e.Lens[1]) + int(e.Lens[2]))
}

// Count returns the number of messages.
func (e *Envelope) Count() int { return max(e.bundled, 1) }

// Segments returns front, middle and data in a copy of the payload, which it
// appends to buf.
func (e *Envelope) Segments(buf []byte) (segments [payloadSegments][]byte) {
	start := len(buf)
	buf = append(buf, e.Head...)
	for _, piece := range e.Tail.Pieces() {
		buf = append(buf, piece.Bytes()...)
	}
	for i, n := range e.Lens {
		segments[i] = buf[start : start+int(n) : start+int(n)]
		start += int(n)
	}
	return segments
}

// Incoming is a message that has arrived. Its slices are good until the link is
// next called, unless they lie in Body and the driver takes that.
type Incoming struct {
	Header   wire.Header
	Segments [payloadSegments][]byte
	// Body is the buffer that the driver provided for it, if it did.
	Body chunkpool.Buf
	// Landed is the place that the driver gave to [Link.Land], if the data is there.
	Landed chunkpool.Buf
}

// Size returns the size of the payload.
func (m *Incoming) Size() int { return len(m.Segments[0]) + len(m.Segments[1]) + len(m.Segments[2]) }

// A Workspace is the memory that all the links of one loop share.
type Workspace struct {
	cache  *chunkpool.Cache
	writer *chunkpool.Writer
	// opened holds a small frame that has been decrypted or a header that has
	// been expanded; plain and packed a message that is being compressed.
	opened, plain, packed []byte
	// notes holds a Room or Begin frame, and fragment a fragment, while they are encoded.
	notes    []byte
	fragment Envelope
}

// keptScratch is the most that a workspace keeps for compression.
const keptScratch = 8 << 20

func (w *Workspace) shrink() {
	if cap(w.plain) > keptScratch || cap(w.packed) > keptScratch {
		w.plain, w.packed = nil, nil
	}
}

// stagingSize is the chunk in which small frames are packed.
const stagingSize = 64 << 10

// NewWorkspace returns a workspace that draws on cache.
func NewWorkspace(cache *chunkpool.Cache) *Workspace {
	return &Workspace{cache: cache, writer: cache.NewWriter(stagingSize)}
}

// Release gives back the workspace's chunk.
func (w *Workspace) Release() { w.writer.Release() }
