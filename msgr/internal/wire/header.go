package wire

// A Seq numbers a session's messages in one direction, from 1.
type Seq uint64

// Kind is a message's part in a call. It travels in a field that Ceph reserves,
// and only with ExtCalls.
type Kind uint16

// The kinds of message.
const (
	KindPlain Kind = iota
	KindRequest
	KindReply
	KindError     // the front holds the text
	KindUnhandled // an error: nothing handles the request's type
)

// IsAnswer reports whether the message ends a call.
func (k Kind) IsAnswer() bool { return k >= KindReply }

// HeaderSize is the size of a message's first segment.
const HeaderSize = 41

// headerFlags are the two that Ceph always sets: complete, and no footer checksum.
const headerFlags = 3

// Header is the first segment of a message.
type Header struct {
	Seq, Ack      Seq
	TID           uint64
	Type          uint16
	Priority      uint16
	Version       uint16
	CompatVersion uint16
	Kind          Kind
}

// Put encodes the header at the start of b.
func (h *Header) Put(b []byte) {
	_ = b[HeaderSize-1]
	le.PutUint64(b, uint64(h.Seq))
	le.PutUint64(b[8:], h.TID)
	le.PutUint16(b[16:], h.Type)
	le.PutUint16(b[18:], h.Priority)
	le.PutUint16(b[20:], h.Version)
	le.PutUint32(b[22:], 0)
	le.PutUint16(b[26:], 0)
	le.PutUint64(b[28:], uint64(h.Ack))
	b[36] = headerFlags
	le.PutUint16(b[37:], h.CompatVersion)
	le.PutUint16(b[39:], uint16(h.Kind))
}

// Parse parses a message's first segment.
func (h *Header) Parse(b []byte) error {
	if len(b) < HeaderSize {
		return Malformed("a message's header has %d bytes, not %d", len(b), HeaderSize)
	}
	h.Seq = Seq(le.Uint64(b))
	h.TID = le.Uint64(b[8:])
	h.Type = le.Uint16(b[16:])
	h.Priority = le.Uint16(b[18:])
	h.Version = le.Uint16(b[20:])
	h.Ack = Seq(le.Uint64(b[28:]))
	h.CompatVersion = le.Uint16(b[37:])
	h.Kind = Kind(le.Uint16(b[39:]))
	return nil
}
