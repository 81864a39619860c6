package wire

// A bundle is a frame that carries a run of small messages, which so share one
// preamble, and one checksum or seal. Its one segment is
//
//	the first message's Seq (7 bytes), the Level of them all (1), an Ack (8), and one or more records
//
// and a record is
//
//	TID (8), Type (2), Version (2), CompatVersion (2), Priority (1), Kind (1),
//	the lengths of front, middle and data (2 each), and then their bytes
//
// If the level has timedBit, the records are followed by a Timeout for each (6), and
// their number (2).
const (
	BundleHeaderSize = 16
	RecordHeaderSize = 22

	// MaxBundle bounds a bundle's segment, and MaxBundled the payload of a record.
	MaxBundle  = 16 << 10
	MaxBundled = 1 << 10

	levelShift = 56
	timedBit   = 0x80
	countSize  = 2
)

// PutBundleHeader encodes the start of a bundle.
func PutBundleHeader(b []byte, first, ack Seq, level Level) {
	le.PutUint64(b, uint64(first)|uint64(level)<<levelShift)
	le.PutUint64(b[8:], uint64(ack))
}

// EndTimeouts finishes a bundle to which a timeout has been appended for each of its records.
func EndTimeouts(b []byte, records int) []byte {
	b[levelShift/8] |= timedBit
	return le.AppendUint16(b, uint16(records))
}

// A Bundle is a bundle's segment, parsed.
type Bundle struct {
	First, Ack Seq
	Level      Level
	Records    Records
	// Timeouts is empty, or has one for each record.
	Timeouts Timeouts
	// Load is that of all its messages.
	Load Load
	// Simple says that each is plain, or a request with neither timeout nor metadata.
	Simple bool
}

// Parse checks the whole of a bundle's segment. The records stay in b.
func (f *Bundle) Parse(b []byte) error {
	if len(b) < BundleHeaderSize+RecordHeaderSize {
		return Malformed("a bundle of %d bytes holds no message", len(b))
	}
	f.Timeouts = nil
	if b[levelShift/8]&timedBit != 0 {
		end := len(b) - countSize
		start := end - TimeoutSize*int(le.Uint16(b[end:]))
		if start == end || start < BundleHeaderSize {
			return Malformed("a bundle of %d bytes cannot hold %d timeouts", len(b), le.Uint16(b[end:]))
		}
		b, f.Timeouts = b[:start], b[start:end]
	}
	count, most := 0, KindPlain
	for at := BundleHeaderSize; at < len(b); count++ {
		if at > len(b)-RecordHeaderSize {
			return Malformed("a bundle ends within a message's header")
		}
		r := (*Record)(b[at : at+RecordHeaderSize])
		size := r.Size()
		if at += RecordHeaderSize + size; size > MaxBundled || at > len(b) {
			return Malformed("a bundle of %d bytes cannot hold a message of %d", len(b), size)
		}
		most = max(most, r.Kind())
	}
	if n := len(f.Timeouts); n > 0 && n != count*TimeoutSize {
		return Malformed("a bundle has %d messages and %d timeouts", count, n/TimeoutSize)
	}
	f.Level = Level(b[levelShift/8] &^ timedBit)
	f.First, f.Ack, f.Records = Seq(le.Uint64(b)&(1<<levelShift-1)), Seq(le.Uint64(b[8:])), b[BundleHeaderSize:]
	f.Load.Messages, f.Load.Bytes = uint64(count), uint64(len(f.Records)-count*RecordHeaderSize)
	f.Simple = most <= KindRequest && len(f.Timeouts) == 0
	return nil
}

// Records is a run of whole records.
type Records []byte

// First returns the header of the first record.
func (r Records) First() *Record { return (*Record)(r) }

// Rest returns the records after the first.
func (r Records) Rest() Records { return r[RecordHeaderSize+r.First().Size():] }

// Payload returns the segments of the record at an offset, and the next record's offset.
func (r Records) Payload(at int) (front, middle, data []byte, next int) {
	frontLen, middleLen, dataLen := r[at:].First().Lens()
	front, at = r.cut(at+RecordHeaderSize, frontLen)
	middle, at = r.cut(at, middleLen)
	data, at = r.cut(at, dataLen)
	return front, middle, data, at
}

func (r Records) cut(at, n int) (segment []byte, next int) {
	if n == 0 {
		return nil, at
	}
	return r[at : at+n : at+n], at + n
}

// A Record is the header of a message in a bundle.
type Record [RecordHeaderSize]byte

// SetIdentity encodes what a record says of its message.
func (r *Record) SetIdentity(tid uint64, kind Kind, priority uint8, messageType, version, compatVersion uint16) {
	le.PutUint64(r[:], tid)
	le.PutUint16(r[8:], messageType)
	le.PutUint16(r[10:], version)
	le.PutUint16(r[12:], compatVersion)
	r[14], r[15] = priority, uint8(kind)
}

// SetLens encodes the lengths of the segments that follow.
func (r *Record) SetLens(front, middle, data int) {
	le.PutUint16(r[16:], uint16(front))
	le.PutUint16(r[18:], uint16(middle))
	le.PutUint16(r[20:], uint16(data))
}

// Get fills in all of h but Seq, Ack, Level and Timeout.
func (r *Record) Get(h *Header) {
	h.TID, h.Type, h.Version, h.CompatVersion = le.Uint64(r[:]), r.Type(), le.Uint16(r[10:]), le.Uint16(r[12:])
	h.Priority, h.Kind = uint16(r.Priority()), r.Kind()
}

// TID returns the message's TID.
func (r *Record) TID() uint64 { return le.Uint64(r[:]) }

// Type returns the message's type.
func (r *Record) Type() uint16 { return le.Uint16(r[8:]) }

// Priority returns the message's priority.
func (r *Record) Priority() uint8 { return r[14] }

// Kind returns the message's part in a call.
func (r *Record) Kind() Kind { return Kind(r[15]) }

// Lens returns the lengths of the segments that follow.
func (r *Record) Lens() (front, middle, data int) {
	return int(le.Uint16(r[16:])), int(le.Uint16(r[18:])), int(le.Uint16(r[20:]))
}

// Size returns the size of the payload.
func (r *Record) Size() int {
	return int(le.Uint16(r[16:])) + int(le.Uint16(r[18:])) + int(le.Uint16(r[20:]))
}
