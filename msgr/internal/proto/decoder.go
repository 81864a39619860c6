package proto

import (
	"fmt"
	"slices"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// maxFirstSegment bounds every frame but a message's payload. It has room for
// 64 KiB of certificates.
const maxFirstSegment = 65 << 10

// A stage is the part of a frame that the decoder is waiting for.
//
//	preamble → first ─┬──────────────────────────────────────────────→ frame
//	                  ├→ small ──────────────────────────────────────→ frame
//	                  └→ memory → body → epilogue ─┬─────────────────→ frame
//	                                               └→ memory → expand → frame
type stage uint8

const (
	stagePreamble stage = iota
	stageFirst
	stageSmall
	stageMemory
	stageBody
	stageEpilogue
	stageMemoryToExpand
	stageExpand
)

// decoded is what a call to the decoder came to.
type decoded uint8

const (
	decodedNothing decoded = iota // it needs more bytes
	decodedNeed                   // it needs memory
	decodedFrame
	decodedAborted // the sender has withdrawn a frame halfway
	decodedPart    // it can go on
)

// A decoder turns bytes into frames.
type decoder struct {
	input      gatherer
	work       *Workspace
	cipher     *blockCipher // nil in crc mode
	compressor *Compressor
	noChecksum bool // payloads' checksums are ignored
	unsummed   bool // first segments have none either, as the peer's HELLO has shown
	bulkSize   int
	maxMessage int // negative until the session is open

	stage         stage
	preamble      wire.Preamble
	preambleBytes [wire.PreambleSize]byte // what preamble was parsed from
	wholeSize     int                     // the frame's size, if it can be taken whole

	control []byte   // a control frame's segment
	message Incoming // or the message
	// bundle has the records that are left, in bundleBytes. That is a copy of their segment, since
	// the driver may pause within it.
	bundle      wire.Bundle
	bundleBytes []byte

	// The payload on the wire is bodySize bytes, with data at dataOffset.
	bodySize, dataOffset int
	counted              int // its segments, less any empty ones at the end
	need                 int
	body                 chunkpool.Buf
	landing              bool // body is the place that Receiver.Land was given
	discarding           bool // nobody wants what is in body
	filled               int
	sums                 [payloadSegments]wire.Checksum
	expanded             [payloadSegments]int
}

// next decodes as far as it can, and at most one frame.
func (d *decoder) next() (result decoded, err error) {
	for result = decodedPart; result == decodedPart && err == nil; {
		switch d.stage {
		case stagePreamble:
			result, err = d.readPreamble()
		case stageFirst:
			result, err = d.readFirst()
		case stageSmall:
			result, err = d.readSmall()
		case stageMemory, stageMemoryToExpand:
			result = decodedNeed
		case stageBody:
			result = d.readBody()
		case stageEpilogue:
			result, err = d.readEpilogue()
		case stageExpand:
			result, err = d.expand()
		}
	}
	return result, err
}

func (d *decoder) readPreamble() (decoded, error) {
	size := wire.PreambleSize
	if d.cipher != nil {
		size = openingSize
	}
	b, ok := d.input.take(size)
	if !ok {
		return decodedNothing, nil
	}
	if d.cipher != nil {
		var err error
		if b, err = d.cipher.open(d.cipher.opening[:0], b); err != nil {
			return decodedNothing, err
		}
	}
	d.stage = stageFirst
	// The same bytes as last time have been checked already.
	if d.preamble.Tag != 0 && wire.SamePreamble(b, &d.preambleBytes) {
		return decodedPart, nil
	}
	d.preambleBytes, d.wholeSize = [wire.PreambleSize]byte(b), 0
	if err := d.preamble.Parse(b); err != nil {
		return decodedNothing, err
	}
	return decodedPart, d.checkPreamble()
}

func (d *decoder) checkPreamble() error {
	p := &d.preamble
	front, middle, data := int(p.Lens[1]), int(p.Lens[2]), int(p.Lens[3])
	switch size := front + middle + data; {
	case p.Lens[0] > maxFirstSegment:
		return wire.Malformed("a %v frame claims %d bytes, and the limit is %d", p.Tag, p.Lens[0], maxFirstSegment)
	case p.Tag == wire.TagBundle && (p.Lens[0] > wire.MaxBundle || p.Compressed):
		return wire.Malformed("a bundle is compressed, or is longer than %d bytes", wire.MaxBundle)
	case p.Tag == wire.TagMessage && d.maxMessage < 0:
		return wire.Malformed("a message came before the end of the handshake")
	case p.Tag == wire.TagMessage && size > d.maxMessage:
		return d.tooLarge(size)
	case p.Compressed && d.compressor == nil:
		return wire.Malformed("a frame is compressed, and compression was not agreed")
	}
	d.bodySize, d.dataOffset, d.counted = front+middle+data, front+middle, p.Segments()-1
	switch {
	case d.cipher != nil:
		_, d.bodySize = sealedLayout(p)
		d.dataOffset = wire.Padded(front) + wire.Padded(middle)
	case p.Tag == wire.TagMessage && !p.Compressed && p.Lens[0] == wire.HeaderSize && d.bodySize > 0 && d.bodySize < d.bulkSize:
		d.wholeSize = minWhole + d.bodySize
	case p.Tag == wire.TagBundle && p.Lens[0] > 0:
		d.wholeSize = wire.PreambleSize + int(p.Lens[0]) + wire.ChecksumSize
	}
	return nil
}

func (d *decoder) tooLarge(size int) error {
	return fmt.Errorf("%w: the peer sent one of %d bytes, and the limit is %d", ErrTooLarge, size, d.maxMessage)
}

func (d *decoder) readFirst() (decoded, error) {
	first, ok, err := d.takeFirst()
	if ok && err == nil && d.preamble.Compressed && len(first) > 0 {
		first, err = d.expandFirst(first)
	}
	if !ok || err != nil {
		return decodedNothing, err
	}
	if d.preamble.Tag == wire.TagBundle && (d.cipher == nil || len(first) <= wire.InlineSize) {
		d.bundleBytes = append(d.bundleBytes[:0], first...)
		first = d.bundleBytes
	}
	if d.preamble.Tag != wire.TagMessage {
		d.control, d.stage = first, stagePreamble
		return decodedFrame, nil
	}
	if err := d.message.Header.Parse(first); err != nil {
		return decodedNothing, err
	}
	switch {
	case d.bodySize == 0:
		d.message.Segments, d.stage = [payloadSegments][]byte{}, stagePreamble
		return decodedFrame, nil
	case d.bodySize < d.bulkSize && !d.preamble.Compressed:
		d.stage = stageSmall
	default:
		d.stage, d.need = stageMemory, d.padding(d.dataOffset, d.bodySize)+d.bodySize
	}
	return decodedPart, nil
}

func (d *decoder) takeFirst() (first []byte, ok bool, err error) {
	n := int(d.preamble.Lens[0])
	if d.cipher != nil {
		inline := d.cipher.opening[wire.PreambleSize:]
		if n <= len(inline) {
			return inline[:n], true, nil
		}
		rest, _ := sealedLayout(&d.preamble)
		if first, ok = d.input.take(rest); !ok {
			return nil, false, nil
		}
		into := slices.Clip(inline)
		if d.preamble.Tag == wire.TagBundle {
			d.bundleBytes = append(slices.Grow(d.bundleBytes[:0], len(inline)+rest), inline...)
			into = d.bundleBytes
		}
		if first, err = d.cipher.open(into, first); err != nil {
			return nil, false, err
		}
		return first[:n], true, nil
	}
	if n == 0 {
		return nil, true, nil
	}
	if first, ok = d.input.take(n + wire.ChecksumSize); !ok {
		return nil, false, nil
	}
	if !wire.Sum(first[:n]).Matches(first[n:]) {
		err = d.wrongFirstSum(first[n:])
	}
	return first[:n], err == nil, err
}

// wrongFirstSum lets a checksum of zero pass, if the peer has sent no other. The
// link decides at the HELLO whether to go on with such a peer.
func (d *decoder) wrongFirstSum(sum []byte) error {
	if !wire.Checksum(0).Matches(sum) || !d.unsummed && d.preamble.Tag != wire.TagHello {
		return wire.Malformed("%w on a %v frame", wire.ErrChecksum, d.preamble.Tag)
	}
	d.unsummed = true
	return nil
}

// readSmall takes a payload where it lies.
func (d *decoder) readSmall() (decoded, error) {
	if d.cipher != nil {
		b, ok := d.input.take(d.bodySize)
		if !ok {
			return decodedNothing, nil
		}
		plain, err := d.cipher.open(d.work.opened[:0], b)
		if err != nil {
			return decodedNothing, err
		}
		d.work.opened = plain
		return d.finishSealed(plain)
	}
	b, ok := d.input.take(d.bodySize + wire.EpilogueSize)
	if !ok {
		return decodedNothing, nil
	}
	for i := range d.sums {
		n := d.preamble.Lens[1+i]
		d.message.Segments[i], d.sums[i] = b[:n:n], wire.EmptyChecksum
		if n > 0 && !d.noChecksum {
			d.sums[i] = wire.Sum(b[:n])
		}
		b = b[n:]
	}
	return d.finishChecksummed(b)
}

// split finds front, middle and data in the payload.
func (d *decoder) split(b []byte) {
	for i, n := range d.preamble.Lens[1:] {
		d.message.Segments[i] = b[:n:n]
		if d.cipher != nil {
			n = uint32(wire.Padded(int(n)))
		}
		b = b[n:]
	}
}

var segmentNames = [payloadSegments]string{"front", "middle", "data"}

func (d *decoder) finishChecksummed(epilogue []byte) (decoded, error) {
	aborted, err := wire.ParseStatus(epilogue[0])
	if err != nil {
		return decodedNothing, err
	}
	if !aborted && !d.noChecksum {
		for i, sum := range d.sums[:d.counted] {
			if !sum.Matches(epilogue[1+i*wire.ChecksumSize:]) {
				return decodedNothing, wire.Malformed("%w on a message's %s", wire.ErrChecksum, segmentNames[i])
			}
		}
	}
	return d.finish(aborted)
}

func (d *decoder) finishSealed(plain []byte) (decoded, error) {
	d.split(plain)
	aborted, err := wire.ParseStatus(plain[len(plain)-wire.BlockSize])
	if err != nil {
		return decodedNothing, err
	}
	return d.finish(aborted)
}

func (d *decoder) finish(aborted bool) (decoded, error) {
	d.stage = stagePreamble
	if aborted {
		d.release()
		return decodedAborted, nil
	}
	if d.preamble.Compressed {
		return decodedPart, d.measureExpansion()
	}
	if d.landing {
		d.message.Landed, d.body, d.landing = d.body, chunkpool.Buf{}, false
	} else {
		d.message.Body, d.body = d.body, chunkpool.Buf{}
	}
	return decodedFrame, nil
}

// release gives back the buffers of a frame that will not be delivered.
func (d *decoder) release() {
	d.body.Release()
	d.message.Release()
	d.body, d.landing, d.discarding = chunkpool.Buf{}, false, false
}

// nextBundled makes the next record the decoder's message.
func (d *decoder) nextBundled() {
	m := &d.message
	m.Segments[0], m.Segments[1], m.Segments[2] = d.bundle.Next(&m.Header)
}

// shrink drops the large buffers that are not in use. Within a frame they all may be.
func (d *decoder) shrink() {
	if !d.between() {
		return
	}
	d.input.shrink()
	if d.bundle.Left() == 0 && cap(d.bundleBytes) > keptCapacity {
		d.bundleBytes, d.bundle, d.control, d.message.Segments = nil, wire.Bundle{}, nil, [payloadSegments][]byte{}
	}
}
