package rdma

import (
	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

const (
	bounceSize = 256 << 10
	slotSize   = 8 << 10
	// socketSlots is the most that one socket may hold, since a stalled peer
	// keeps them.
	socketSlots = bounceSize / slotSize / 4
)

// A bounceBuffer is memory that a queue registers before it needs it. Data is
// copied through it when the memlock budget or the pool has run out.
type bounceBuffer struct {
	whole chunkpool.Buf
	key   verbs.Key
	free  []int // offsets
}

// A slot is part of the bounce buffer. The zero slot is none.
type slot struct{ offset, length int }

func newBounceBuffer(cache *chunkpool.Cache) (b bounceBuffer, err error) {
	for offset := 0; offset < bounceSize; offset += slotSize {
		b.free = append(b.free, offset)
	}
	b.whole, err = cache.GetUrgent(bounceSize)
	return b, err
}

// register must succeed before any slot is taken.
func (b *bounceBuffer) register(q *queue) error {
	segment, err := q.essentialSegment(b.whole)
	if err == nil {
		b.key = segment.Key
	}
	return err
}

// buf lends a slot's memory.
func (b *bounceBuffer) buf(s slot) chunkpool.Buf { return b.whole.Slice(s.offset, s.offset+s.length) }

func (b *bounceBuffer) segment(s slot) verbs.Segment {
	return verbs.Segment{Bytes: b.buf(s).Bytes(), Key: b.key}
}

// take gives a socket a slot of n bytes, or of as many as a slot has.
func (b *bounceBuffer) take(s *socket, n int) (slot, bool) {
	if len(b.free) == 0 || s.bounceSlots == socketSlots {
		return slot{}, false
	}
	s.bounceSlots++
	return slot{pop(&b.free), min(n, slotSize)}, true
}

// put takes a socket's slot back.
func (b *bounceBuffer) put(s *socket, slot slot) {
	if slot.length > 0 {
		s.bounceSlots--
		b.free = append(b.free, slot.offset)
	}
}
