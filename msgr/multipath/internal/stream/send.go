package stream

import (
	"fmt"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/multipath/internal/frame"
)

// Up to maxInline bytes of a payload are copied behind its header, which costs
// less than a second reference and a second piece for the link.
const maxInline = 480

// sender is the state of our half of the stream.
type sender struct {
	segments segmentRing // they hold the bytes [freed, sent)
	covered  int         // so many of the oldest each have a copy on a usable path

	freed uint64
	acked uint64 // the peer has all before this
	sent  uint64
	limit uint64 // the end of the peer's window

	writeErr    error
	writerWaits bool
	ended       bool // CloseWrite was called
	endSeen     bool // and the peer has everything
}

// Write takes as much of src as the window and the paths have room for.
func (s *Stream) Write(src *chunkpool.List) error {
	if s.writeErr != nil {
		return s.writeErr
	}
	for src.Len() > 0 {
		if !s.resend() || !s.cut(src) {
			s.writerWaits = true
			s.rouse()
			return msgr.ErrWouldBlock
		}
	}
	s.rouse()
	return nil
}

// room returns how many new bytes may be sent.
func (s *Stream) room() int {
	if s.segments.len >= maxSegments || s.covered < s.segments.len {
		return 0
	}
	return int(min(s.limit, s.freed+uint64(s.config.Window)) - s.sent)
}

// cut sends one new segment from the front of src, if it can.
func (s *Stream) cut(src *chunkpool.List) bool {
	p, room := s.pick(), s.room()
	if p == nil || room == 0 {
		return false
	}
	n := min(src.Len(), room, s.stride(p), maxSegment)
	if (s.segments.len+1)%(maxSegments/parts) == 0 {
		p.solicit = true
	}
	if !s.load(p, src, n, s.sent) {
		return false
	}
	// The books are kept while the bytes travel.
	err := p.link.Write(&p.out)
	seg := s.segments.push()
	move(src, &seg.bytes, n)
	seg.start, seg.copies = s.sent, 0
	s.sent += uint64(n)
	s.covered++
	s.carry(p, seg, err)
	return true
}

// resend sends each segment that has no copy on a usable path, oldest first,
// and reports whether none is left.
func (s *Stream) resend() bool { return s.covered == s.segments.len || s.resendSome() }

func (s *Stream) resendSome() bool {
	for s.retire(); s.covered < s.segments.len; {
		seg := s.segments.at(s.covered)
		if seg.copies&s.cover != 0 {
			s.covered++
			continue
		}
		p := s.pick()
		if p == nil || !s.load(p, &seg.bytes, seg.bytes.Len(), seg.start) {
			return false
		}
		if from := s.paths[seg.last]; from != nil {
			from.stats.FailedOver++
		}
		s.carry(p, seg, p.link.Write(&p.out))
	}
	return true
}

// rescan has resend look at every segment again.
func (s *Stream) rescan() {
	s.covered = 0
	s.driver.Wake()
}

// forgetCopies notes that what p was given may not have arrived.
func (s *Stream) forgetCopies(p *Path) {
	for i := range s.segments.len {
		s.segments.at(i).copies &^= p.slot.Set()
	}
	s.rescan()
}

// load queues on p a frame with the first n bytes of src, which belong at offset
// in the stream.
func (s *Stream) load(p *Path, src *chunkpool.List, n int, offset uint64) bool {
	inline := n
	if n > maxInline {
		if inline = src.Pieces()[0].Len(); inline > maxInline {
			inline = 0
		}
	}
	space := s.reserve(frame.HeaderSize + inline)
	if space == nil {
		return false
	}
	if p.unasked += n; p.unasked >= s.stride(p) {
		p.solicit = true
	}
	s.stamp(p, space, frame.Data, offset, n)
	src.Peek(space[frame.HeaderSize:][:inline])
	s.memory.Headers.Commit(&p.out, frame.HeaderSize+inline)
	if n > inline {
		src.ShareTo(&p.out, inline, n-inline)
	}
	return true
}

// carry notes that p's link was offered seg, and said err.
func (s *Stream) carry(p *Path, seg *segment, err error) {
	seg.copies, seg.last = seg.copies|p.slot.Set(), p.slot
	p.sent += uint32(seg.bytes.Len())
	p.stats.SentBytes += uint64(seg.bytes.Len())
	s.debit(p)
	s.picked(p)
	if err != nil {
		s.refused(p, err)
	}
}

// push offers p's queue to its link.
func (s *Stream) push(p *Path) {
	if err := p.link.Write(&p.out); err != nil {
		s.refused(p, err)
	}
}

// Drained says that p's link can take more.
func (s *Stream) Drained(p *Path) {
	if p.out.Len() > 0 {
		s.push(p)
		s.driver.Wake()
	}
}

// acknowledge takes in what every frame says about our half of the stream.
func (s *Stream) acknowledge(p *Path, h *frame.Header) error {
	delivered := int(h.PathAck - p.acked)
	if h.Ack > s.sent || delivered > p.inFlight() {
		return fmt.Errorf("%w: it acknowledges bytes that were never sent", frame.ErrMalformed)
	}
	if p.told = true; delivered > 0 {
		p.acked, p.moved = h.PathAck, true
		s.credit(p)
	}
	s.acked, s.limit = max(s.acked, h.Ack), max(s.limit, h.Ack+uint64(h.Window))
	if h.Flags&frame.EndSeen != 0 && s.ended && h.Ack == s.sent {
		s.endSeen = true
	}
	if !s.settling || s.writerWaits || s.closed || p.owed != 0 || s.covered < s.segments.len {
		s.driver.Wake()
	}
	return nil
}

// retire frees the segments that the peer has. It is left to Settle or Flush, so
// that a reply need not wait for it.
func (s *Stream) retire() {
	for s.segments.len > 0 && s.segments.at(0).end() <= s.acked {
		s.freed = s.segments.at(0).end()
		s.segments.pop()
		s.covered = max(s.covered-1, 0)
	}
}

func (s *Stream) dropUnacked() {
	s.acked = s.sent
	s.retire()
}
