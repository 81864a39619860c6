package rdma

import (
	"slices"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/fifo"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

// A batch is the requests of one post. A queue's sockets take turns with it.
type batch struct {
	sends    []verbs.Send
	segments []verbs.Segment
	inline   []byte
	reads    []verbs.Read
}

// sendQueue follows a queue pair's send queue. A card frees a send's place only
// when a completion at or after it has been polled, so we count the places.
type sendQueue struct {
	unretired fifo.Queue[sent]
	held      chunkpool.List // what they gather from, in order
	retired   uint32         // sends, ever
	// unsignalled counts the sends since the last that will complete, and
	// awaited says that one of them holds memory or is the FIN.
	unsignalled int
	awaited     bool
}

type sent struct {
	held int // bytes of sendQueue.held
	slot slot
}

// posted counts the sends, ever.
func (q *sendQueue) posted() uint32 { return q.retired + uint32(q.unretired.Len()) }

func (s *socket) hasRoom() bool { return s.unretired.Len() < s.sendDepth-readDepth }

func (s *socket) headerSize(k kind) int {
	if s.ceph {
		return 0
	}
	return k.headerSize()
}

// sendCopy stages a send in one buffer: the header, and then a copy of up to
// length bytes from src. It returns how many it took.
func (s *socket) sendCopy(h *header, src *chunkpool.List, length int) (n int, ok bool) {
	b, size := &s.queue.batch, s.headerSize(h.kind)
	var segments []verbs.Segment
	var record sent
	var space []byte
	if total := size + length; total <= s.maxInline {
		// Growing leaves earlier sends with the old array, which still holds them.
		b.inline = slices.Grow(b.inline, total)[:len(b.inline)+total]
		space = b.inline[len(b.inline)-total:]
	} else {
		segment, ok := s.scratch(total, &record)
		if !ok {
			return 0, false
		}
		b.segments = append(b.segments, segment)
		space, segments = segment.Bytes, b.segments[len(b.segments)-1:]
	}
	if length > 0 {
		n = src.Peek(space[size:])
		s.queue.discard(src, n)
	}
	s.stage(h, space, segments, record)
	return n, true
}

// gather stages a send of length bytes from src with no copy, if they are all in
// registered memory.
func (s *socket) gather(src *chunkpool.List, length int) bool {
	b := &s.queue.batch
	start := len(b.segments)
	if !s.ceph {
		b.segments = append(b.segments, verbs.Segment{})
	}
	ok := true
	for i, left := 0, length; left > 0 && ok; i++ {
		piece := src.Pieces()[i]
		var segment verbs.Segment
		segment, ok = s.queue.segment(piece.Slice(0, min(piece.Len(), left)))
		b.segments = append(b.segments, segment)
		left -= piece.Len()
	}
	var record sent
	if ok && !s.ceph {
		b.segments[start], ok = s.scratch(headerSize, &record)
	}
	if !ok {
		b.segments = b.segments[:start]
		return false
	}
	src.MoveTo(&s.held, length)
	record.held += length
	s.stage(&header{kind: kindBytes}, b.segments[start].Bytes, b.segments[start:], record)
	return true
}

// scratch returns registered memory that lasts as long as the send that record is
// for: n bytes of the pool, or else up to n of the window.
func (s *socket) scratch(n int, record *sent) (segment verbs.Segment, ok bool) {
	q := s.queue
	if _, err := q.scratch.Reserve(n); err == nil {
		q.scratch.Commit(&q.committed, n)
		space := q.committed.Pop()
		if segment, ok = q.segment(space); ok {
			s.held.Append(space)
			record.held = n
			return segment, true
		}
		space.Release()
	}
	if record.slot, ok = s.takeSlot(n); !ok {
		s.starve()
		return segment, false
	}
	return q.window.segment(record.slot), true
}

// stage writes a header to the start of space, and adds to the batch a send of the
// segments, or of space inline if there are none.
func (s *socket) stage(h *header, space []byte, segments []verbs.Segment, record sent) {
	if !s.ceph {
		s.flow.stamp(h)
		h.put(space)
	}
	*s.unretired.Add() = record
	send := extend(&s.queue.batch.sends)
	send.ID, send.Segments = requestID(sendRequest, s.posted()), segments
	if len(segments) == 0 {
		send.Inline = space
	}
	s.awaited = s.awaited || len(segments) > 0 || h.kind == kindFIN
	if s.unsignalled++; s.unsignalled >= s.sendDepth/4 {
		s.signal(send)
	}
}

func (s *socket) signal(send *verbs.Send) {
	send.Signalled, s.unsignalled, s.awaited = true, 0, false
}

// postSends posts the batch, as one list.
func (s *socket) postSends() {
	b := &s.queue.batch
	if len(b.sends) == 0 {
		return
	}
	if s.awaited {
		s.signal(&b.sends[len(b.sends)-1])
	}
	if _, err := s.qp.PostSends(b.sends); err != nil {
		s.failf("post a send: %w", err)
	}
	s.counts.sends.Add(uint64(len(b.sends)))
	b.sends, b.segments, b.inline = b.sends[:0], b.segments[:0], b.inline[:0]
}

// retire frees the sends until count of them, ever, have been.
func (s *socket) retire(count uint32) {
	held := 0
	for ; s.retired != count; s.retired++ {
		record := s.unretired.At(0)
		held += record.held
		s.returnSlot(record.slot)
		s.unretired.Drop()
	}
	s.queue.discard(&s.held, held)
}
