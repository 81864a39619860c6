package proto

import (
	"slices"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// copyBelow is the size under which copying a piece of payload beside its frame
// is cheaper than giving the socket one more piece.
const copyBelow = 1024

// An encoder turns frames into bytes.
type encoder struct {
	output
	cipher      *blockCipher // nil in crc mode
	compressor  *Compressor
	compressMin int
	noChecksum  bool

	// Frames of one shape tend to follow each other, so the last preamble is
	// kept with its checksum.
	preamble      wire.Preamble
	preambleBytes [wire.PreambleSize]byte
	counted       int // its payload's segments, less any empty ones at the end

	header [wire.HeaderSize]byte
}

// noPayload is the payload of a control frame.
var noPayload Envelope

func (e *encoder) control(tag wire.Tag, segment []byte) {
	e.frame(tag, false, segment, &noPayload)
}

func (e *encoder) message(m *Envelope) {
	if e.cipher == nil && e.compressor == nil {
		// The usual case writes the header where it belongs.
		e.shape(wire.TagMessage, false, wire.HeaderSize, m)
		b := e.startChecksummed(wire.HeaderSize, m)
		m.Header.Put(b)
		e.finishChecksummed(b, wire.HeaderSize, m)
		return
	}
	m.Header.Put(e.header[:])
	if e.compressor == nil || m.Size() < e.compressMin || !e.compressed(m) {
		e.frame(wire.TagMessage, false, e.header[:], m)
	}
}

// compressed sends m with each segment compressed, unless that saves nothing.
func (e *encoder) compressed(m *Envelope) bool {
	codec := e.compressor.Codec
	w := e.work
	defer w.shrink()
	w.plain = slices.Grow(w.plain[:0], m.Size())
	w.packed = codec.Compress(w.packed[:0], e.header[:])
	header := len(w.packed)
	var packed Envelope
	for i, segment := range m.Segments(w.plain) {
		if start := len(w.packed); len(segment) > 0 {
			w.packed = codec.Compress(w.packed, segment)
			packed.Lens[i] = uint32(len(w.packed) - start)
		}
	}
	if packed.Head = w.packed[header:]; len(w.packed) >= wire.HeaderSize+m.Size() || len(packed.Head) > m.Size() {
		return false
	}
	e.frame(wire.TagMessage, true, w.packed[:header], &packed)
	return true
}

func (e *encoder) frame(tag wire.Tag, compressed bool, first []byte, m *Envelope) {
	if e.shape(tag, compressed, len(first), m); e.cipher != nil {
		e.sealed(first, m)
		return
	}
	b := e.startChecksummed(len(first), m)
	e.finishChecksummed(b, copy(b, first), m)
}

// shape makes the preamble for a frame.
func (e *encoder) shape(tag wire.Tag, compressed bool, first int, m *Envelope) {
	p := &e.preamble
	if p.Tag != tag || p.Compressed != compressed || p.Lens[0] != uint32(first) ||
		p.Lens[1] != m.Lens[0] || p.Lens[2] != m.Lens[1] || p.Lens[3] != m.Lens[2] {
		*p = wire.Preamble{Tag: tag, Compressed: compressed, Lens: [...]uint32{uint32(first), m.Lens[0], m.Lens[1], m.Lens[2]}}
		p.Put(e.preambleBytes[:])
		e.counted = p.Segments() - 1
	}
}

// startChecksummed writes the preamble of a frame in crc mode, and returns the
// room that follows it, which starts with the first segment's.
func (e *encoder) startChecksummed(first int, m *Envelope) []byte {
	n := wire.PreambleSize + first + len(m.Head)
	if first > 0 {
		n += wire.ChecksumSize
	}
	if e.counted > 0 && m.Tail.Len() == 0 {
		n += wire.EpilogueSize
	}
	b := e.room(n)
	*(*[wire.PreambleSize]byte)(b) = e.preambleBytes
	return b[wire.PreambleSize:]
}

// finishChecksummed writes the rest of the frame. Large pieces go by reference.
func (e *encoder) finishChecksummed(b []byte, first int, m *Envelope) {
	if first > 0 {
		wire.Sum(b[:first]).Put(b[first:])
		b = b[first+wire.ChecksumSize:]
	}
	if e.counted == 0 {
		return
	}
	if b = b[copy(b, m.Head):]; m.Tail.Len() > 0 {
		for _, piece := range m.Tail.Pieces() {
			if piece.Len() < copyBelow {
				e.write(piece.Bytes())
			} else {
				e.share(piece)
			}
		}
		b = e.room(wire.EpilogueSize)
	}

	*(*[wire.EpilogueSize]byte)(b) = [wire.EpilogueSize]byte{wire.StatusComplete}
	if e.noChecksum {
		return
	}
	run, rest := m.Head, m.Tail.Pieces()
	for i, n := range m.Lens[:e.counted] {
		sum := wire.EmptyChecksum
		for left := int(n); left > 0; {
			if len(run) == 0 {
				run, rest = rest[0].Bytes(), rest[1:]
			}
			part := min(left, len(run))
			sum, run, left = sum.Add(run[:part]), run[part:], left-part
		}
		sum.Put(b[1+i*wire.ChecksumSize:])
	}
}

// sealedLayout gives the sizes on the wire of a secure frame's second and third
// blocks, either of which may be absent.
func sealedLayout(p *wire.Preamble) (rest, body int) {
	if n := int(p.Lens[0]); n > wire.InlineSize {
		rest = wire.Padded(n) - wire.InlineSize + wire.SealSize
	}
	for _, n := range p.Lens[1:] {
		body += wire.Padded(int(n))
	}
	if body > 0 {
		body += wire.BlockSize + wire.SealSize
	}
	return rest, body
}

const openingSize = wire.PreambleSize + wire.InlineSize + wire.SealSize

// sealed writes a frame in secure mode. It copies the payload, since GCM works
// on one run of bytes and the original must stay as it is.
func (e *encoder) sealed(first []byte, m *Envelope) {
	rest, body := sealedLayout(&e.preamble)
	b := e.room(openingSize + rest + body)

	opening := b[:openingSize]
	clear(opening)
	copy(opening, e.preambleBytes[:])
	inline := copy(opening[wire.PreambleSize:][:wire.InlineSize], first)
	e.cipher.seal(opening)

	if block := b[openingSize:][:rest]; rest > 0 {
		clear(block[copy(block, first[inline:]):])
		e.cipher.seal(block)
	}
	if block := b[openingSize+rest:]; body > 0 {
		run, pieces, at := m.Head, m.Tail.Pieces(), 0
		for _, n := range m.Lens {
			for end := at + int(n); at < end; {
				if len(run) == 0 {
					run, pieces = pieces[0].Bytes(), pieces[1:]
				}
				part := copy(block[at:end], run)
				run, at = run[part:], at+part
			}
			clear(block[at:wire.Padded(at)])
			at = wire.Padded(at)
		}
		clear(block[at:])
		block[at] = wire.StatusComplete
		e.cipher.seal(block)
	}
}
