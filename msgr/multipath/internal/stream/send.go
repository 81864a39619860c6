package stream

import (
	"fmt"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/multipath/internal/frame"
)

const (
	// maxSegments bounds the unacknowledged segments, however short they are.
	maxSegments = 4096

	// A payload up to maxInline is copied behind its header, which costs less
	// than a second reference and a second piece for the link.
	maxInline = 480
)

// sender is the state of our half of the stream.
type sender struct {
	unacked  chunkpool.List // the bytes [acked, sent)
	acked    uint64
	sent     uint64
	limit    uint64    // the end of the peer's window
	segments []segment // segments[oldest:] are unacknowledged
	oldest   int
	covered  int // segments[oldest:covered] each have a copy on a usable path

	writeErr    error
	writerWaits bool
	ended       bool // CloseWrite was called
	endSeen     bool // and the peer has everything
}

type segment struct {
	end    uint64
	copies frame.Slots // the paths whose present links were given it
	last   frame.Slot  // the latest of them
}

// Write takes as much of src as the window and the paths have room for.
func (s *Stream) Write(src *chunkpool.List) error {
	if s.writeErr != nil {
		return s.writeErr
	}
	s.rouse()
	for src.Len() > 0 {
		if !s.resend() || !s.cut(src) {
			s.writerWaits = true
			return msgr.ErrWouldBlock
		}
	}
	return nil
}

// room returns how many new bytes may be sent.
func (s *Stream) room() int {
	if len(s.segments)-s.oldest >= maxSegments || s.covered < len(s.segments) {
		return 0
	}
	return int(min(s.limit, s.acked+uint64(s.config.Window)) - s.sent)
}

// cut sends one new segment from the front of src, if it can.
func (s *Stream) cut(src *chunkpool.List) bool {
	p, room := s.pick(), s.room()
	if p == nil || room == 0 {
		return false
	}
	n := min(src.Len(), room, s.stride(p), maxSegment)
	if (len(s.segments)-s.oldest)%(maxSegments/parts) == maxSegments/parts-1 {
		p.solicit = true
	}
	if !s.load(p, src, 0, n, s.sent) {
		return false
	}
	src.MoveTo(&s.unacked, n)
	s.sent += uint64(n)
	s.segments = append(s.segments, segment{end: s.sent, copies: p.slot.Set(), last: p.slot})
	s.covered++
	s.push(p)
	return true
}

// resend sends each segment that has no copy on a usable path, oldest first,
// and reports whether none is left.
func (s *Stream) resend() bool {
	return s.covered == len(s.segments) || s.resendSome()
}

func (s *Stream) resendSome() bool {
	for s.covered < len(s.segments) {
		seg := &s.segments[s.covered]
		if seg.copies&s.cover != 0 {
			s.covered++
			continue
		}
		start := s.acked
		if s.covered > s.oldest {
			start = s.segments[s.covered-1].end
		}
		p := s.pick()
		if p == nil || !s.load(p, &s.unacked, int(start-s.acked), int(seg.end-start), start) {
			return false
		}
		if from := s.paths[seg.last]; from != nil {
			from.stats.FailedOver++
		}
		seg.copies, seg.last = seg.copies|p.slot.Set(), p.slot
		s.push(p)
	}
	return true
}

// rescan has resend look at every segment again.
func (s *Stream) rescan() {
	s.covered = s.oldest
	s.driver.Wake()
}

// forgetCopies notes that what p was given may not have arrived.
func (s *Stream) forgetCopies(p *Path) {
	for i := s.oldest; i < len(s.segments); i++ {
		s.segments[i].copies &^= p.slot.Set()
	}
	s.rescan()
}

// load queues on p a frame with the n bytes at from in src, which belong at
// offset in the stream.
func (s *Stream) load(p *Path, src *chunkpool.List, from, n int, offset uint64) bool {
	inline := 0
	if n <= maxInline && from == 0 {
		inline = n
	}
	space := s.reserve(frame.HeaderSize + inline)
	if space == nil {
		return false
	}
	if p.unasked += n; p.unasked >= s.stride(p) {
		p.solicit = true
	}
	s.stamp(p, space, frame.Data, offset, n)
	src.Peek(space[frame.HeaderSize : frame.HeaderSize+inline])
	s.memory.Headers.Commit(&p.out, frame.HeaderSize+inline)
	if inline == 0 {
		src.ShareTo(&p.out, from, n)
	}
	p.sent += uint32(n)
	p.stats.SentBytes += uint64(n)
	s.debit(p)
	s.picked(p)
	return true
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
	if delivered > 0 {
		p.acked, p.moved = h.PathAck, true
		s.credit(p)
	}
	p.told = true
	if h.Ack > s.acked && !s.parting {
		s.retire(h.Ack)
	}
	s.limit = max(s.limit, h.Ack+uint64(h.Window))
	if h.Flags&frame.EndSeen != 0 && s.ended && h.Ack == s.sent {
		s.endSeen = true
	}
	if s.writerWaits || s.closed || p.owed != 0 || s.covered < len(s.segments) {
		s.driver.Wake()
	}
	return nil
}

// retire frees the stream up to ack.
func (s *Stream) retire(ack uint64) {
	s.unacked.Discard(int(ack - s.acked))
	s.acked = ack
	for s.oldest < len(s.segments) && s.segments[s.oldest].end <= ack {
		s.oldest++
	}
	s.covered = max(s.covered, s.oldest)
	if live := s.segments[s.oldest:]; len(live) <= s.oldest {
		s.segments = s.segments[:copy(s.segments, live)]
		s.oldest, s.covered = 0, s.covered-s.oldest
	}
}

func (s *Stream) dropUnacked() {
	s.unacked.Reset()
	s.segments, s.oldest, s.covered = nil, 0, 0
}
