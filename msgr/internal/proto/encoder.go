package proto

import (
	"slices"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// An encoder turns frames into bytes.
type encoder struct {
	output
	cipher      *blockCipher // nil in crc mode
	compressor  *Compressor
	compressMin int
	noChecksum  bool
	// socketCopies says that the socket may be given borrowed memory.
	socketCopies bool

	// Frames of one shape tend to follow each other, so the last preamble is
	// kept with its checksum.
	preamble      wire.Preamble
	preambleBytes [wire.PreambleSize]byte
	blankEpilogue [wire.EpilogueSize]byte // has the checksums of empty segments

	header [wire.HeaderSize]byte
	tail   tail
}

// noPayload is the payload of a control frame.
var noPayload Envelope

func (e *encoder) control(tag wire.Tag, segment []byte) {
	e.frame(tag, false, segment, &noPayload)
}

// bundle is control for a bundle, in one pass if it can.
func (e *encoder) bundle(segment []byte) {
	if e.cipher != nil {
		e.control(wire.TagBundle, segment)
		return
	}
	if e.preamble.Tag != wire.TagBundle || int(e.preamble.Lens[0]) != len(segment) {
		e.shape(wire.TagBundle, false, len(segment), &noPayload)
	}
	b := e.extend(wire.PreambleSize + len(segment) + wire.ChecksumSize)
	*(*[wire.PreambleSize]byte)(b) = e.preambleBytes
	wire.Sum(segment).Put(b[wire.PreambleSize+copy(b[wire.PreambleSize:], segment):])
}

// message writes the usual frame itself, in one pass: one in crc mode, with a payload
// that is not to be compressed.
func (e *encoder) message(m *Envelope) {
	if size := m.Size(); e.cipher != nil || size == 0 || e.compressor != nil && size >= e.compressMin {
		e.anyMessage(m)
		return
	}
	if p := &e.preamble; p.Compressed || p.Lens[1] != m.Lens[0] || p.Lens[2] != m.Lens[1] || p.Lens[3] != m.Lens[2] {
		e.shape(wire.TagMessage, false, wire.HeaderSize, m)
	}
	size := payloadAt + len(m.Head)
	if m.Tail.Len() == 0 {
		size += wire.EpilogueSize
	}
	b := e.extend(size)
	start := (*[payloadAt]byte)(b)
	*(*[wire.PreambleSize]byte)(start[:]) = e.preambleBytes
	m.Header.Put(start[headerAt:])
	wire.Sum(start[headerAt:headerSumAt]).Put(start[headerSumAt:])
	copy(b[payloadAt:], m.Head)
	if m.Tail.Len() > 0 {
		e.startTail(m)
		return
	}
	e.finish((*[wire.EpilogueSize]byte)(b[len(b)-wire.EpilogueSize:]), m)
}

func (e *encoder) anyMessage(m *Envelope) {
	m.Header.Put(e.header[:])
	if e.compressor == nil || m.Size() < e.compressMin || !e.compressed(m) {
		e.frame(wire.TagMessage, false, e.header[:], m)
	}
}

// finish writes the epilogue of a message that is all Head.
func (e *encoder) finish(epilogue *[wire.EpilogueSize]byte, m *Envelope) {
	if *epilogue = e.blankEpilogue; e.noChecksum {
		return
	}
	frontEnd, middleEnd := int(m.Lens[0]), int(m.Lens[0])+int(m.Lens[1])
	if m.Lens[0] > 0 {
		wire.Sum(m.Head[:frontEnd]).Put(epilogue[frontSumAt:])
	}
	if m.Lens[1] > 0 {
		wire.Sum(m.Head[frontEnd:middleEnd]).Put(epilogue[middleSumAt:])
	}
	if m.Lens[2] > 0 {
		wire.Sum(m.Head[middleEnd:]).Put(epilogue[dataSumAt:])
	}
}

// compressed sends m with each segment compressed, unless that saves nothing.
func (e *encoder) compressed(m *Envelope) bool {
	codec := e.compressor.Codec
	w := e.work
	defer w.shrink()
	w.unpacked = slices.Grow(w.unpacked[:0], m.Size())
	w.packed = codec.Compress(w.packed[:0], e.header[:])
	header := len(w.packed)
	var packed Envelope
	for i, segment := range m.Segments(w.unpacked) {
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
	e.write(e.preambleBytes[:])
	if len(first) > 0 {
		e.write(first)
		wire.Sum(first).Put(e.extend(wire.ChecksumSize))
	}
	switch e.write(m.Head); {
	case m.Tail.Len() > 0:
		e.startTail(m)
	case len(m.Head) > 0:
		e.finish((*[wire.EpilogueSize]byte)(e.extend(wire.EpilogueSize)), m)
	}
}

// shape makes the preamble for a frame.
func (e *encoder) shape(tag wire.Tag, compressed bool, first int, m *Envelope) {
	p := wire.Preamble{Tag: tag, Compressed: compressed, Lens: [...]uint32{uint32(first), m.Lens[0], m.Lens[1], m.Lens[2]}}
	if p == e.preamble {
		return
	}
	e.preamble = p
	p.Put(e.preambleBytes[:])
	e.blankEpilogue = [wire.EpilogueSize]byte{wire.StatusComplete}
	for i := 0; i < p.Segments()-1 && !e.noChecksum; i++ {
		wire.EmptyChecksum.Put(e.blankEpilogue[frontSumAt+i*wire.ChecksumSize:])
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
	b := e.extend(openingSize + rest + body)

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
