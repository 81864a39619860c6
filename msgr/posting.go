package msgr

import (
	"errors"
	"fmt"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/outbox"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

const (
	// shareAbove is the size up to which copying a message costs less than counting references to it.
	shareAbove = 256
	// A request's slices are borrowed, and not copied, from borrowFrom. Anything else must then
	// wait for the link too. That costs more than a copy until waitFrom, which lets 256 KiB and a header by.
	borrowFrom = 16 * kib
	waitFrom   = 320 * kib
)

// A posting says what a message is being sent as.
type posting struct {
	kind     wire.Kind
	priority Priority // the message's own replaces it, unless it is a part of a stream
	depth    wire.Depth
	window   wire.FirstWindow
	// noWait is for TrySend, and own for what the messenger itself says, which needs no room.
	noWait, own bool
	tid         TID
	deadline    proto.Time // of its call, or zero

	answers *received // the message that it replies to, or whose stream it is a part of
	call    *call     // the call that it starts
	stream  *Stream   // the stream that it is a part of

	// These are set by describe. Front is what goes before the message's own, and plain is the size
	// of all but the Bufs.
	front       []byte
	size, plain int
}

// describe completes the posting for a message.
func (p *posting) describe(m *Message) error {
	if m.Metadata != nil {
		if err := p.addMetadata(m); err != nil {
			return err
		}
	}
	p.plain = len(p.front) + len(m.Front) + len(m.Middle) + len(m.Data)
	p.size = p.plain
	for i := range m.Bufs {
		p.size += m.Bufs[i].Len()
	}
	if m.Priority != 0 && p.stream == nil {
		p.priority = m.Priority
	} else if p.priority == 0 {
		p.priority = PriorityDefault
	}
	return nil
}

var errOneWayMetadata = errors.New("msgr: only calls, their answers and their streams carry metadata")

func (p *posting) addMetadata(m *Message) error {
	if !m.hasOwnMetadata() {
		return nil
	}
	size, values := wire.MeasureMetadata(m.Metadata)
	switch {
	case p.kind == wire.KindPlain:
		return errOneWayMetadata
	case size > MaxMetadata || values > MaxMetadataValues:
		return fmt.Errorf("msgr: %w: its metadata has %d bytes in %d values, and the limits are %d and %d",
			ErrTooLarge, size, values, MaxMetadata, MaxMetadataValues)
	}
	p.kind, p.front = p.kind|wire.WithMetadata, wire.AppendMetadata(make([]byte, 0, size), m.Metadata)
	return nil
}

// request returns the call of the peer's that the message belongs to, or nil.
func (p *posting) request() *request {
	if p.answers == nil || p.kind == wire.KindPlain {
		return nil
	}
	return p.answers.request
}

// address fills in all of an envelope but its payload. The fields are set one by one: a literal
// would be built on the stack and then copied, which stalls the processor.
func (p *posting) address(e *proto.Envelope, m *Message, account outbox.Account) {
	h := &e.Header
	h.Seq, h.TID, h.Kind, h.Level, h.Window = 0, uint64(p.tid), p.kind, wire.LevelOf(p.depth, uint8(p.priority)), p.window
	h.Type, h.Priority, h.Version, h.CompatVersion = uint16(m.Type), uint16(p.priority), m.Version, m.CompatVersion
	front := len(p.front) + len(m.Front)
	e.Lens[0], e.Lens[1], e.Lens[2] = uint32(front), uint32(len(m.Middle)), uint32(p.size-front-len(m.Middle))
	e.Account, e.Deadline = account, p.deadline
	if p.stream != nil {
		e.Stream = &p.stream.flow
	}
}

// copyPlain appends a copy of the message's slices to b.
func (p *posting) copyPlain(b []byte, m *Message) []byte {
	if p.plain == len(m.Data) {
		return append(b, m.Data...)
	}
	return append(append(append(append(b, p.front...), m.Front...), m.Middle...), m.Data...)
}

// shareBufs gives an envelope the message's Bufs.
func (p *posting) shareBufs(e *proto.Envelope, m *Message) {
	for _, buf := range m.Bufs {
		if p.size <= shareAbove {
			e.Head = append(e.Head, buf.Bytes()...)
		} else {
			e.Tail.AppendShared(buf)
		}
	}
}

// lend gives an envelope that has a ticket the message's own memory. Its slices so escape to the
// heap, which is why Send never comes here.
func (p *posting) lend(e *proto.Envelope, m *Message) {
	e.Head = append(e.Head, p.front...)
	for _, segment := range [...][]byte{m.Front, m.Middle, m.Data} {
		if e.Tail.Len() == 0 && len(segment) <= inlineSize {
			e.Head = append(e.Head, segment...)
		} else {
			e.Ticket.Lend(segment)
		}
	}
	for _, buf := range m.Bufs {
		if p.kind.Base() == wire.KindRequest && buf.IsLent() { // Call gives these back too.
			e.Ticket.Lend(buf.Bytes())
		} else {
			e.Tail.AppendShared(buf)
		}
	}
}
