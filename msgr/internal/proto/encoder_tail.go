package proto

import (
	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// This file is the encoder's part for payloads that go by reference, in crc mode.

const (
	// copyBelow is the size under which copying a piece of payload beside its
	// frame is cheaper than giving the socket one more piece.
	copyBelow = 1024

	// A long payload is checksummed a stretch at a time, as the socket takes it.
	// So it does not hold up the loop, the peer starts on it at once, and the
	// socket finds each stretch in the cache. A stretch fills the output.
	stretch = 4 * outLimit

	cachedPart = 64 << 10
)

// tail is the progress of a payload. No other frame can be written until it ends.
type tail struct {
	rest chunkpool.List          // what is yet to join the output
	left [payloadSegments]uint32 // how much of each segment is yet to be summed
	sums [payloadSegments]wire.Checksum
	// copyLent says that its lent pieces must not reach the socket.
	copyLent bool
}

// add checksums the next bytes of the payload.
func (t *tail) add(b []byte) {
	for i := 0; len(b) > 0; i++ {
		if n := min(len(b), int(t.left[i])); n > 0 {
			t.sums[i], b = t.sums[i].Add(b[:n]), b[n:]
			t.left[i] -= uint32(n)
		}
	}
}

// midFrame reports whether continueTail has more to do.
func (e *encoder) midFrame() bool { return e.tail.rest.Len() > 0 }

// idle reports whether the socket has taken all that has been begun.
func (e *encoder) idle() bool { return e.size() == 0 && !e.midFrame() }

// startTail goes on with a frame that has been written up to the end of m.Head.
func (e *encoder) startTail(m *Envelope) {
	t := &e.tail
	t.left, t.sums = m.Lens, [...]wire.Checksum{wire.EmptyChecksum, wire.EmptyChecksum, wire.EmptyChecksum}
	t.copyLent = m.Ticket != nil && !e.socketCopies
	if !e.noChecksum {
		t.add(m.Head)
	}
	if m.Tail.Len() > stretch && !e.noChecksum {
		m.Tail.ShareTo(&t.rest, 0, m.Tail.Len())
		e.continueTail()
		return
	}
	for _, piece := range m.Tail.Pieces() {
		e.piece(piece)
	}
	e.endTail()
}

// continueTail writes one stretch.
func (e *encoder) continueTail() {
	rest := &e.tail.rest
	for room := stretch; room > 0 && rest.Len() > 0; {
		piece := rest.Pieces()[0]
		n := min(piece.Len(), room)
		e.piece(piece.Slice(0, n))
		rest.Discard(n)
		room -= n
	}
	if rest.Len() == 0 {
		e.endTail()
	}
}

func (e *encoder) piece(piece chunkpool.Buf) {
	if piece.Len() < copyBelow || e.tail.copyLent && piece.IsLent() {
		e.copyPiece(piece.Bytes())
		return
	}
	if !e.noChecksum {
		e.tail.add(piece.Bytes())
	}
	e.share(piece)
}

// copyPiece sums each part while its copy has left it in the cache.
func (e *encoder) copyPiece(src []byte) {
	for dst := e.extend(len(src)); len(src) > 0; {
		n := copy(dst, src[:min(len(src), cachedPart)])
		if !e.noChecksum {
			e.tail.add(src[:n])
		}
		dst, src = dst[n:], src[n:]
	}
}

func (e *encoder) endTail() {
	epilogue := (*[wire.EpilogueSize]byte)(e.extend(wire.EpilogueSize))
	*epilogue = e.blankEpilogue
	for i, n := range e.preamble.Lens[1:] {
		if n > 0 && !e.noChecksum {
			e.tail.sums[i].Put(epilogue[frontSumAt+i*wire.ChecksumSize:])
		}
	}
}
