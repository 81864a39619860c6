package rdma

import (
	"errors"
	"slices"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/fifo"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

// A batch is the requests of one post. A queue's sockets take turns with it.
type batch struct {
	sends    []verbs.Send
	segments []verbs.Segment
	inline   []byte
	reads    []verbs.Read
}

// A sendQueue builds sends, and follows a queue pair's send queue. A card frees a
// send's place only when a completion at or after it has been polled, so we count
// the places. Of depth, readDepth are kept for READs.
type sendQueue struct {
	socket     *socket
	depth      int
	maxInline  int
	headerSize int // of a send that is not a run

	unretired fifo.Queue[sent]
	held      chunkpool.List // what they gather from, in order
	retired   uint32         // sends, ever
	// forWindows is the places that binds and invalidations have or will need.
	forWindows int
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

// completed reports whether the first count sends, ever, have been retired.
func (q *sendQueue) completed(count uint32) bool { return int(q.posted()-count) >= q.unretired.Len() }

func (q *sendQueue) hasRoom(places int) bool {
	return q.unretired.Len()+q.forWindows+places <= q.depth-readDepth
}

// headerSegments is how many segments of a gathered send its header takes.
func (q *sendQueue) headerSegments() int { return min(q.headerSize, 1) }

// sendHeader stages a send that is a header alone, and reports whether it could.
func (q *sendQueue) sendHeader(k kind) bool {
	if !q.hasRoom(1) {
		return false
	}
	var record sent
	space, segments, ok := q.reserve(q.headerSize, &record)
	if ok {
		q.stage(k, run{}, space, segments, record)
		q.socket.counts.controlSends.Add(1)
	}
	return ok
}

// sendRun stages the offer of a run, and reports whether it could.
func (q *sendQueue) sendRun(r run) bool {
	var record sent
	space, segments, ok := q.reserve(runHeaderSize, &record)
	if ok {
		q.stage(kindRun, r, space, segments, record)
	}
	return ok
}

// sendCopy stages a send in one buffer: the header, and then a copy of up to
// length bytes from src. It returns how many it took.
func (q *sendQueue) sendCopy(src *chunkpool.List, length int) (n int, ok bool) {
	var record sent
	space, segments, ok := q.reserve(q.headerSize+length, &record)
	if !ok {
		return 0, false
	}
	n = src.Peek(space[q.headerSize:])
	q.socket.queue.discard(src, n)
	q.stage(kindBytes, run{}, space, segments, record)
	return n, true
}

// sendGathered stages a send of length bytes from src with no copy. It fails if
// they are not all in registered memory, with errWait if they soon may be.
func (q *sendQueue) sendGathered(src *chunkpool.List, length int) (err error) {
	s, b := q.socket, &q.socket.queue.batch
	start := len(b.segments)
	if q.headerSize > 0 {
		b.segments = append(b.segments, verbs.Segment{})
	}
	for i, left := 0, length; left > 0 && err == nil; i++ {
		piece := src.Pieces()[i]
		var segment verbs.Segment
		segment, err = s.queue.segment(piece.Slice(0, min(piece.Len(), left)), optional)
		b.segments = append(b.segments, segment)
		left -= piece.Len()
	}
	var record sent
	if err == nil && q.headerSize > 0 {
		b.segments[start], err = q.scratch(q.headerSize, &record)
	}
	if err != nil {
		if errors.Is(err, errWait) {
			s.retryLater()
		}
		b.segments = b.segments[:start]
		return err
	}
	src.MoveTo(&q.held, length)
	record.held += length
	q.stage(kindBytes, run{}, b.segments[start].Bytes, b.segments[start:], record)
	return nil
}

// reserve returns space to build a send of up to n bytes in, and the segment that
// it is, unless it goes inline.
func (q *sendQueue) reserve(n int, record *sent) (space []byte, segments []verbs.Segment, ok bool) {
	b := &q.socket.queue.batch
	if n <= q.maxInline {
		// Growing leaves earlier sends with the old array, which still holds them.
		b.inline = slices.Grow(b.inline, n)[:len(b.inline)+n]
		return b.inline[len(b.inline)-n:], nil, true
	}
	segment, err := q.scratch(n, record)
	if err != nil {
		q.socket.retryLater()
		return nil, nil, false
	}
	b.segments = append(b.segments, segment)
	return segment.Bytes, b.segments[len(b.segments)-1:], true
}

// scratch returns registered memory that lasts as long as the send that record is
// for: n bytes of the pool, or else up to n of the bounce buffer, or else errWait.
func (q *sendQueue) scratch(n int, record *sent) (verbs.Segment, error) {
	shared := q.socket.queue
	if _, err := shared.scratch.Reserve(n); err == nil {
		shared.scratch.Commit(&shared.committed, n)
		space := shared.committed.Pop()
		segment, err := shared.segment(space, optional)
		if err == nil {
			q.held.Append(space)
			record.held = n
			return segment, nil
		}
		space.Release()
	}
	slot, ok := shared.bounce.take(q.socket, n)
	if !ok {
		return verbs.Segment{}, errWait
	}
	record.slot = slot
	return shared.bounce.segment(slot), nil
}

// stage writes a header to the start of space, and adds to the batch a send of the
// segments, or of space inline if there are none.
func (q *sendQueue) stage(k kind, r run, space []byte, segments []verbs.Segment, record sent) {
	q.socket.dialect.stamp(k, r, space)
	*q.unretired.Add() = record
	send := extend(&q.socket.queue.batch.sends)
	send.ID, send.Segments = requestID(sendRequest, q.posted()), segments
	if len(segments) == 0 {
		send.Inline = space
	}
	q.awaited = q.awaited || len(segments) > 0 || k == kindFIN
	q.unsignalled++
	if q.unsignalled >= q.depth/4 {
		q.signal(send)
	}
}

func (q *sendQueue) signal(send *verbs.Send) {
	send.Signalled, q.unsignalled, q.awaited = true, 0, false
}

// post posts the batch, as one list.
func (q *sendQueue) post() {
	s, b := q.socket, &q.socket.queue.batch
	if len(b.sends) == 0 {
		return
	}
	if q.awaited {
		q.signal(&b.sends[len(b.sends)-1])
	}
	if _, err := s.qp.PostSends(b.sends); err != nil {
		s.failf("post a send: %w", err)
	}
	s.counts.sends.Add(uint64(len(b.sends)))
	b.sends, b.segments, b.inline = b.sends[:0], b.segments[:0], b.inline[:0]
}

// retire frees the sends until count of them, ever, have been.
func (q *sendQueue) retire(count uint32) {
	s, held := q.socket, 0
	for ; q.retired != count; q.retired++ {
		record := q.unretired.At(0)
		held += record.held
		s.queue.bounce.put(s, record.slot)
		q.unretired.Drop()
	}
	s.queue.discard(&q.held, held)
}
