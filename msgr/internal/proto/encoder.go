package proto

import (
	"encoding/binary"
	"slices"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// copyBelow is the size under which copying a piece of payload beside its frame
// is cheaper than giving the socket one more piece.
const copyBelow = 1024

// An encoder turns frames into bytes.
type encoder struct {
	out         chunkpool.List
	work        *Workspace
	cipher      *blockCipher // nil in crc mode
	compressor  *Compressor
	compressMin int
	noChecksum  bool
	bulkSize    int

	// Frames of one shape tend to follow each other, so the last preamble is
	// kept with its checksum.
	preamble      wire.Preamble
	preambleBytes [wire.PreambleSize]byte

	own    chunkpool.Buf // the reserved space, if it is not the workspace's
	header [wire.HeaderSize]byte
}

// reserve returns room for n bytes, which commit then appends to the output. If
// even the pool's reserve is spent it turns to the heap: the output is bounded,
// and a link that could not acknowledge might never see memory freed.
func (e *encoder) reserve(n int) []byte {
	var err error
	if n <= stagingSize/2 {
		var space []byte
		if space, err = e.work.writer.Reserve(n); err == nil {
			return space[:n]
		}
	} else {
		e.own, err = e.work.cache.GetUrgent(n)
	}
	if err != nil {
		e.own = chunkpool.Lend(make([]byte, n), nil)
	}
	return e.own.Bytes()
}

func (e *encoder) commit(n int) {
	if e.own.Len() == 0 {
		e.work.writer.Commit(&e.out, n)
		return
	}
	e.out.Append(e.marked(e.own))
	e.own = chunkpool.Buf{}
}

func (e *encoder) marked(b chunkpool.Buf) chunkpool.Buf {
	if b.Len() >= e.bulkSize {
		return b.AsBulk()
	}
	return b
}

func (e *encoder) raw(b []byte) { e.commit(copy(e.reserve(len(b)), b)) }

// noPayload is the payload of a control frame.
var noPayload Envelope

func (e *encoder) control(tag wire.Tag, segment []byte) {
	e.frame(tag, false, segment, &noPayload)
}

func (e *encoder) message(m *Envelope) {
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
	preamble := wire.Preamble{
		Tag: tag, Compressed: compressed,
		Lens: [...]uint32{uint32(len(first)), m.Lens[0], m.Lens[1], m.Lens[2]},
	}
	if preamble != e.preamble {
		e.preamble = preamble
		e.preamble.Put(e.preambleBytes[:])
	}
	if e.cipher != nil {
		e.sealed(first, m)
	} else {
		e.checksummed(first, m)
	}
}

// checksummed writes a frame in crc mode. Large pieces go by reference.
func (e *encoder) checksummed(first []byte, m *Envelope) {
	n := wire.PreambleSize + len(first) + len(m.Head)
	if len(first) > 0 {
		n += wire.ChecksumSize
	}
	packed := m.Tail.Len() < copyBelow && m.Size() > 0
	if packed {
		n += m.Tail.Len() + wire.EpilogueSize
	}
	b := e.reserve(n)
	*(*[wire.PreambleSize]byte)(b) = e.preambleBytes
	b = b[wire.PreambleSize:]
	if len(first) > 0 {
		binary.LittleEndian.PutUint32(b[copy(b, first):], wire.Checksum(0).Add(first).Wire())
		b = b[len(first)+wire.ChecksumSize:]
	}
	b = b[copy(b, m.Head):]
	if packed {
		e.putEpilogue(b[m.Tail.Peek(b[:m.Tail.Len()]):], m)
	}
	e.commit(n)
	if packed || m.Size() == 0 {
		return
	}
	for _, piece := range m.Tail.Pieces() {
		if piece.Len() < copyBelow {
			e.raw(piece.Bytes())
		} else {
			e.out.AppendShared(e.marked(piece))
		}
	}
	e.putEpilogue(e.reserve(wire.EpilogueSize), m)
	e.commit(wire.EpilogueSize)
}

func (e *encoder) putEpilogue(b []byte, m *Envelope) {
	clear(b[:wire.EpilogueSize])
	b[0] = wire.StatusComplete
	if e.noChecksum {
		return
	}
	r := m.reader()
	for i, n := range m.Lens[:e.preamble.Segments()-1] {
		var sum wire.Checksum
		for left := int(n); left > 0; {
			run := r.next(left)
			sum, left = sum.Add(run), left-len(run)
		}
		binary.LittleEndian.PutUint32(b[1+i*wire.ChecksumSize:], sum.Wire())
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
	b := e.reserve(openingSize + rest + body)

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
		r, at := m.reader(), 0
		for _, n := range m.Lens {
			for end := at + int(n); at < end; {
				at += copy(block[at:], r.next(end-at))
			}
			clear(block[at:wire.Padded(at)])
			at = wire.Padded(at)
		}
		clear(block[at:])
		block[at] = wire.StatusComplete
		e.cipher.seal(block)
	}
	e.commit(len(b))
}
