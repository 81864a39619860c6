package proto

import (
	"slices"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// This file is the decoder's part for payloads that get a buffer of their own:
// large ones, and compressed ones.

// padding returns how far into a buffer a bulk payload must start for its data
// to begin on a page.
func (d *decoder) padding(dataOffset, size int) int {
	if size < d.bulkSize || dataOffset == size {
		return 0
	}
	return -dataOffset & (chunkpool.PageSize - 1)
}

// provide takes over a buffer of d.need bytes.
func (d *decoder) provide(b chunkpool.Buf) {
	if d.stage == stageMemoryToExpand {
		d.message.Body, d.stage = b, stageExpand
		return
	}
	d.body, d.filled, d.stage = b.Slice(b.Len()-d.bodySize, b.Len()), 0, stageBody
	d.sums = [...]wire.Checksum{wire.EmptyChecksum, wire.EmptyChecksum, wire.EmptyChecksum}
}

func (d *decoder) readBody() decoded {
	n := copy(d.body.Bytes()[d.filled:], d.input.in)
	d.input.in = d.input.in[n:]
	d.advance(n)
	if d.filled < d.bodySize {
		return decodedNothing
	}
	d.stage = stageEpilogue
	return decodedPart
}

// advance notes n more bytes in the body, and checksums them while they are
// still in the CPU's cache.
func (d *decoder) advance(n int) {
	from, to := d.filled, d.filled+n
	d.filled = to
	if d.cipher != nil || d.noChecksum {
		return
	}
	body, start := d.body.Bytes(), 0
	for i, n := range d.preamble.Lens[1:] {
		end := start + int(n)
		if lo, hi := max(from, start), min(to, end); lo < hi {
			d.sums[i] = d.sums[i].Add(body[lo:hi])
		}
		start = end
	}
}

func (d *decoder) readEpilogue() (decoded, error) {
	body := d.body.Bytes()
	if d.cipher != nil {
		plain, err := d.cipher.open(body[:0], body)
		if err != nil {
			return decodedNothing, err
		}
		return d.finishSealed(plain)
	}
	epilogue, ok := d.input.take(wire.EpilogueSize)
	if !ok {
		return decodedNothing, nil
	}
	d.split(body)
	return d.finishChecksummed(epilogue)
}

func (d *decoder) expandedLen(segment []byte) (int, error) {
	if len(segment) == 0 {
		return 0, nil
	}
	n, err := d.compressor.Codec.ExpandedLen(segment)
	if err != nil {
		return 0, wire.Malformed("bad compressed segment: %w", err)
	}
	if n <= 0 || n > chunkpool.MaxSize {
		return 0, wire.Malformed("a compressed segment claims to expand to %d bytes", n)
	}
	return n, nil
}

// expandInto fills all of dst, or fails. Pool memory is not cleared between uses,
// so a byte that it left alone would be another conn's.
func (d *decoder) expandInto(dst, segment []byte) error {
	if len(dst) == 0 {
		return nil
	}
	if err := d.compressor.Codec.Expand(dst, segment); err != nil {
		return wire.Malformed("bad compressed segment: %w", err)
	}
	return nil
}

func (d *decoder) expandFirst(segment []byte) ([]byte, error) {
	n, err := d.expandedLen(segment)
	if err != nil {
		return nil, err
	}
	if n > maxFirstSegment {
		return nil, wire.Malformed("a %v frame expands to %d bytes, and the limit is %d", d.preamble.Tag, n, maxFirstSegment)
	}
	d.work.opened = slices.Grow(d.work.opened[:0], n)[:n]
	return d.work.opened, d.expandInto(d.work.opened, segment)
}

// measureExpansion checks what a payload claims to expand to, before any memory
// is spent on it.
func (d *decoder) measureExpansion() (err error) {
	size := 0
	for i, segment := range &d.message.Segments {
		if d.expanded[i], err = d.expandedLen(segment); err != nil {
			return err
		}
		size += d.expanded[i]
	}
	if size > d.maxMessage {
		return d.tooLarge(size)
	}
	d.stage, d.need = stageMemoryToExpand, d.padding(d.expanded[0]+d.expanded[1], size)+size
	return nil
}

// expand may run long after the payload arrived, since it waits for memory. So it
// takes the compressed segments afresh from body, the one reference that it holds.
func (d *decoder) expand() (decoded, error) {
	d.split(d.body.Bytes())
	m := &d.message
	m.Body = m.Body.Slice(d.need-d.expanded[0]-d.expanded[1]-d.expanded[2], d.need)
	b := m.Body.Bytes()
	for i, n := range d.expanded {
		if err := d.expandInto(b[:n:n], m.Segments[i]); err != nil {
			return decodedNothing, err
		}
		m.Segments[i], b = b[:n:n], b[n:]
	}
	d.body.Release()
	d.body, d.stage = chunkpool.Buf{}, stagePreamble
	return decodedFrame, nil
}

func (d *decoder) waitsForMemory() bool {
	return d.stage == stageMemory || d.stage == stageMemoryToExpand
}

// needsScratch reports whether the memory that is needed is only for a payload's compressed form.
func (d *decoder) needsScratch() bool { return d.preamble.Compressed && d.stage == stageMemory }

// neededFor returns the size of the payload that the decoder needs memory for.
func (d *decoder) neededFor() int {
	if d.stage == stageMemoryToExpand {
		return d.expanded[0] + d.expanded[1] + d.expanded[2]
	}
	return int(d.preamble.Lens[1]) + int(d.preamble.Lens[2]) + int(d.preamble.Lens[3])
}
