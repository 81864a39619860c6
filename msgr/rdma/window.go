package rdma

import (
	"fmt"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

const (
	windowSize = 256 << 10
	slotSize   = 8 << 10
	// socketSlots is the most that one socket may hold, since a stalled peer
	// keeps them.
	socketSlots = windowSize / slotSize / 4
)

// A window is memory that a queue registers before it needs it. Data is copied
// through it when the memlock budget or the pool has run out.
type window struct {
	whole chunkpool.Buf
	key   verbs.Key
	free  []int // offsets
}

// A slot is part of the window. The zero slot is none.
type slot struct{ offset, length int }

func (w *window) open(q *queue) (err error) {
	if w.whole, err = q.worker.cache.GetUrgent(windowSize); err != nil {
		return fmt.Errorf("get a send window: %w", err)
	}
	segment, err := q.register(w.whole)
	w.key = segment.Key
	for offset := 0; offset < windowSize; offset += slotSize {
		w.free = append(w.free, offset)
	}
	return err
}

// buf lends a slot's memory.
func (w *window) buf(s slot) chunkpool.Buf { return w.whole.Slice(s.offset, s.offset+s.length) }

func (w *window) segment(s slot) verbs.Segment {
	return verbs.Segment{Bytes: w.buf(s).Bytes(), Key: w.key}
}

// takeSlot returns a slot of n bytes, or of as many as a slot has.
func (s *socket) takeSlot(n int) (slot, bool) {
	w := &s.queue.window
	if len(w.free) == 0 || s.slots == socketSlots {
		return slot{}, false
	}
	s.slots++
	return slot{pop(&w.free), min(n, slotSize)}, true
}

func (s *socket) returnSlot(slot slot) {
	if w := &s.queue.window; slot.length > 0 {
		s.slots--
		w.free = append(w.free, slot.offset)
	}
}
