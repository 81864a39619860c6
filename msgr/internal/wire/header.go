package wire

// A Seq numbers a session's messages in one direction, from 1.
type Seq uint64

// HeaderSize is the size of a message's first segment.
const HeaderSize = 41

// headerFlags are the two that Ceph always sets: complete, and no footer checksum.
const headerFlags = 3

// Header is the first segment of a message.
type Header struct {
	Seq, Ack      Seq
	TID           uint64
	Timeout       Timeout // of a call; Ceph uses its bytes for other things
	Type          uint16
	Priority      uint16
	Version       uint16
	CompatVersion uint16
	Kind          Kind
	Level         Level
	Window        FirstWindow // of a request that opens a stream
}

// Lens are the lengths of a message's front, middle and data.
type Lens [MaxSegments - 1]uint32

// Size returns their sum.
func (l *Lens) Size() int { return int(l[0]) + int(l[1]) + int(l[2]) }

// Level and Window share a byte.
func (h *Header) roomByte() byte     { return byte(h.Level) | byte(h.Window)<<4 }
func (h *Header) setRoomByte(b byte) { h.Level, h.Window = Level(b&0xf), FirstWindow(b>>4) }

// Put encodes the header at the start of b. It writes whole words, because the
// checksum reads them back at once, and a load that spans stores stalls.
func (h *Header) Put(b []byte) {
	_ = b[HeaderSize-1]
	le.PutUint64(b, uint64(h.Seq))
	le.PutUint64(b[8:], h.TID)
	le.PutUint64(b[16:], uint64(h.Type)|uint64(h.Priority)<<16|uint64(h.Version)<<32|uint64(h.Timeout)<<48)
	le.PutUint64(b[24:], uint64(h.Timeout)>>16|uint64(h.Ack)<<32)
	le.PutUint64(b[32:], uint64(h.Ack)>>32|headerFlags<<32|uint64(h.CompatVersion)<<40|uint64(h.Kind)<<56)
	b[40] = h.roomByte()
}

// Parse parses a message's first segment.
func (h *Header) Parse(b []byte) error {
	if len(b) < HeaderSize {
		return Malformed("a message's header has %d bytes, not %d", len(b), HeaderSize)
	}
	h.Get((*[HeaderSize]byte)(b))
	return nil
}

// Get is Parse for a segment that is known to be long enough.
func (h *Header) Get(b *[HeaderSize]byte) {
	h.Seq = Seq(le.Uint64(b[:]))
	h.TID = le.Uint64(b[8:])
	h.Type = le.Uint16(b[16:])
	h.Priority = le.Uint16(b[18:])
	h.Version = le.Uint16(b[20:])
	h.Timeout = Timeout(le.Uint64(b[20:]) >> 16)
	h.Ack = Seq(le.Uint64(b[28:]))
	h.CompatVersion = le.Uint16(b[37:])
	h.Kind = Kind(b[39])
	h.setRoomByte(b[40])
}
