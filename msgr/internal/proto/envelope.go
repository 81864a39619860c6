package proto

import (
	"math"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/fairq"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// payloadSegments counts front, middle and data.
const payloadSegments = wire.MaxSegments - 1

// An Envelope is a message on its way out. The session only reads its payload, so that a replay
// encodes the same bytes again.
type Envelope struct {
	Node   fairq.Node[*Envelope]
	Header wire.Header
	// Lens are those of front, middle and data, whose bytes are Head and then Tail.
	Lens wire.Lens
	// Account is where the driver has charged it. The session does not look.
	Account uint8
	// replayed says that a link has failed with it unacknowledged.
	replayed bool
	Head     []byte
	Tail     chunkpool.List
	// Deadline is that of its call, or zero.
	Deadline Time
	// Stream is the flow of its stream, if it is a part of one.
	Stream *Flow
	// Ticket, unless it is nil, is how its sender can take it back.
	Ticket *Ticket

	// These are set while it waits in a flow.
	flow         *Flow
	position     position
	waitingSince Time
}

// Envelopes is a list of them.
type Envelopes = fairq.List[*Envelope]

// NewEnvelope returns an empty envelope.
func NewEnvelope() *Envelope {
	e := &Envelope{}
	e.Node.Item = e
	return e
}

// Size returns the size of the payload. It stays the same when that has been dropped.
func (e *Envelope) Size() int { return e.Lens.Size() }

func (e *Envelope) priority() uint8 { return uint8(min(e.Header.Priority, math.MaxUint8)) }

// perishable reports whether e's call can end with no word from the peer, and with no ticket to withdraw it by.
func (e *Envelope) perishable() bool {
	return e.Stream != nil || e.Deadline != 0 && e.Header.Kind.IsAnswer()
}

func (e *Envelope) expiredAnswer(now Time) bool {
	return e.Deadline != 0 && e.Deadline <= now && e.Header.Kind.IsAnswer()
}

// restoreLevel is for a message that starts again. A one-way message may have gone at the level of a nested call.
func (e *Envelope) restoreLevel() {
	if e.Header.Kind == wire.KindPlain {
		e.Header.Level = wire.LevelOf(0, e.priority())
	}
}

// Segments returns front, middle and data in a copy of the payload, which it
// appends to buf.
func (e *Envelope) Segments(buf []byte) (segments [payloadSegments][]byte) {
	start := len(buf)
	buf = e.appendPayload(buf)
	segments[0], segments[1], segments[2] = cut(buf[start:], e.Lens[0], e.Lens[1])
	return segments
}

func (e *Envelope) appendPayload(b []byte) []byte {
	b = append(b, e.Head...)
	for _, piece := range e.Tail.Pieces() {
		b = append(b, piece.Bytes()...)
	}
	return b
}

// Drop lets go of all that an envelope refers to, once the session has finished with it. It can
// then carry another message.
func (e *Envelope) Drop() {
	e.Head, e.replayed = e.Head[:0], false
	if e.Tail.Len() > 0 {
		e.Tail.Reset()
	}
	if e.Stream != nil {
		e.Stream = nil
	}
	if e.Ticket != nil {
		e.Ticket.detach()
	}
}
