package wire

// A bundle is a frame that carries a run of small messages, which so share one
// preamble, and one checksum or seal. Its one segment is
//
//	the first message's Seq (8 bytes), an Ack (8), and one or more records
//
// and a record is
//
//	TID (8), Type (2), Version (2), CompatVersion (2), Priority (1), Kind (1),
//	the lengths of front, middle and data (2 each), the byte of Level and Window (1), zero (1),
//	Timeout (8), and then the bytes of front, middle and data
const (
	BundleHeaderSize = 16
	RecordHeaderSize = 32

	// MaxBundle bounds a bundle's segment, and MaxBundled the payload of a record.
	MaxBundle  = 16 << 10
	MaxBundled = 1 << 10
)

// StartBundle encodes the start of a bundle.
func StartBundle(b []byte, first, ack Seq) []byte {
	return le.AppendUint64(le.AppendUint64(b, uint64(first)), uint64(ack))
}

// PutRecord encodes the header of a record, in whole words.
func PutRecord(r *[RecordHeaderSize]byte, h *Header, lens *Lens) {
	le.PutUint64(r[:], h.TID)
	le.PutUint64(r[8:], uint64(h.Type)|uint64(h.Version)<<16|uint64(h.CompatVersion)<<32|uint64(uint8(h.Priority))<<48|uint64(h.Kind)<<56)
	le.PutUint64(r[16:], uint64(lens[0])|uint64(lens[1])<<16|uint64(lens[2])<<32|uint64(h.roomByte())<<48)
	le.PutUint64(r[24:], uint64(h.Timeout))
}

// A Bundle is what is left to read of a bundle's segment.
type Bundle struct {
	// Seq is the number of the next record.
	Seq, Ack Seq
	records  []byte
}

// Parse checks the whole of a bundle's segment. The records stay in b.
func (f *Bundle) Parse(b []byte, maxBundled int) error {
	if len(b) < BundleHeaderSize+RecordHeaderSize {
		return Malformed("a bundle of %d bytes holds no message", len(b))
	}
	for at := BundleHeaderSize; at < len(b); {
		if at > len(b)-RecordHeaderSize {
			return Malformed("a bundle ends within a message's header")
		}
		lens := le.Uint64(b[at+16:])
		size := int(uint16(lens)) + int(uint16(lens>>16)) + int(uint16(lens>>32))
		if at += RecordHeaderSize + size; size > maxBundled || at > len(b) {
			return Malformed("a bundle of %d bytes cannot hold a message of %d", len(b), size)
		}
	}
	f.Seq, f.Ack, f.records = Seq(le.Uint64(b)), Seq(le.Uint64(b[8:])), b[BundleHeaderSize:]
	return nil
}

// Left returns the size of the records that are left.
func (f *Bundle) Left() int { return len(f.records) }

// Next takes the next record.
func (f *Bundle) Next(h *Header) (front, middle, data []byte) {
	r := (*[RecordHeaderSize]byte)(f.records)
	h.Seq, h.Ack, h.TID = f.Seq, f.Ack, le.Uint64(r[:])
	h.Type, h.Version, h.CompatVersion = le.Uint16(r[8:]), le.Uint16(r[10:]), le.Uint16(r[12:])
	h.Priority, h.Kind, h.Timeout = uint16(r[14]), Kind(r[15]), Timeout(le.Uint64(r[24:]))&maxTimeout
	h.setRoomByte(r[22])

	b := f.records[RecordHeaderSize:]
	middleAt := int(le.Uint16(r[16:]))
	dataAt := middleAt + int(le.Uint16(r[18:]))
	end := dataAt + int(le.Uint16(r[20:]))
	f.Seq, f.records = f.Seq+1, b[end:]
	return b[:middleAt:middleAt], b[middleAt:dataAt:dataAt], b[dataAt:end:end]
}
