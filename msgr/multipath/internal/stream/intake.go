package stream

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr/multipath/internal/frame"
)

var errOvertaken = errors.New("stalled in the middle of the reader's buffer, and overtaken by another path")

// intake is where a link's incoming bytes have got to.
type intake struct {
	head    [frame.HeaderSize]byte
	headLen int

	off, end uint64 // the rest of the segment that is arriving; equal between frames
	ackAtEnd bool
	shedding bool // there was no memory for this segment

	landing   chunkpool.Buf // posted to the link, for the bytes from landingAt
	landingAt uint64
	inPost    bool // landing is a slice of the reader's buffer

	received, reported uint32 // payload bytes, modulo 2³²

	readable bool // the link may have bytes
	touched  bool // it has been read since it said so
	held     bool // we left it unread, so it will not say so again
}

// step reads p's link once, if there is somewhere to put the bytes. It reports
// whether the link gave all that was asked.
func (s *Stream) step(p *Path) bool {
	if p.off != p.end && !p.posted() && !s.prepare(p) {
		s.hold(p)
		return false
	}
	p.touched, p.held = true, false
	var err error
	switch {
	case p.posted():
		err = s.land(p)
	case p.off == p.end && (s.postOpen() || s.frugal()):
		// Read no further than the header: the payload may have a place waiting.
		var n int
		if n, err = p.link.Read(p.head[p.headLen:]); err == nil {
			p.heard = true
			s.extendHeader(p, n)
		}
	case p.off != p.end && s.frugal():
		err = s.readFrugally(p)
	default:
		err = s.borrow(p)
	}
	if err != nil {
		p.readable = false
		s.refused(p, err)
	}
	return err == nil && p.link != nil
}

// prepare finds a place for the rest of p's segment, and posts it unless the
// bytes are to be lent or dropped. It reports false if they had better wait.
func (s *Stream) prepare(p *Path) bool {
	n, needed := s.survey(p, int(p.end-p.off))
	if !needed || s.claim(p, n) {
		return true
	}
	inOrder := p.off == s.next
	if inOrder && s.motive != spilling {
		return s.motive == lending
	}
	if buf, ok := s.store(n); ok {
		p.landing, p.landingAt = buf, p.off
		return true
	}
	if (inOrder || s.ready.Len() > 0) && !s.clearing {
		return false
	}
	s.shed(p) // The reader, or the writer, may be waiting for what is behind these.
	return true
}

// claim gives p the slice of the reader's buffer where its next n bytes belong,
// if they do and no other link is writing there.
func (s *Stream) claim(p *Path, n int) bool {
	if !s.postOpen() || p.off >= s.postEnd() {
		return false
	}
	end := min(p.off+uint64(n), s.postEnd())
	for _, q := range s.up {
		if q.inPost && q.landingAt < end && p.off < q.landingAt+uint64(q.landing.Len()) {
			return false
		}
	}
	p.landing = s.post.Slice(int(p.off-s.postStart), int(end-s.postStart)).Share()
	p.landingAt, p.inPost = p.off, true
	return true
}

// land lets p's link fill the buffer that it has posted.
func (s *Stream) land(p *Path) error {
	filled, err := p.link.ReadBulk(p.landing)
	start, inPost := p.landingAt, p.inPost
	if n := filled - int(p.off-start); n > 0 {
		p.heard = true
		s.took(p, n)
	}
	var full chunkpool.Buf
	if err == nil {
		full = s.endLanding(p)
	}
	switch {
	case inPost && start <= s.next:
		full.Release()
		s.next = max(s.next, p.off)
		s.advance()
	case err == nil:
		s.keep(run{start: start, end: p.off, buf: full, inPost: inPost})
	}
	return err
}

// endLanding takes back the buffer that p has posted, and hands it over.
func (s *Stream) endLanding(p *Path) chunkpool.Buf {
	buf := p.landing
	if !p.inPost {
		s.landingBytes -= buf.Len()
	}
	p.landing, p.inPost = chunkpool.Buf{}, false
	return buf
}

// borrow has p's link lend its bytes. As a rule they are the next of the stream,
// behind one header at most, and then they stay in the reader's own list.
func (s *Stream) borrow(p *Path) error {
	in := cmp.Or(s.direct, &s.in)
	if err := p.link.ReadInto(in); err != nil {
		return err
	}
	p.heard = true
	if p.off == p.end {
		s.parseHeader(p, in)
	}
	n := in.Len()
	if in == s.direct && n > 0 && p.off == s.next && p.end-p.off >= uint64(n) && !p.shedding && len(s.early) == 0 {
		s.took(p, n)
		s.next += uint64(n)
		s.advance()
		return nil
	}
	if in != &s.in {
		move(in, &s.in, n)
	}
	for s.in.Len() > 0 {
		switch {
		case p.link == nil:
			s.in.Reset()
		case p.off == p.end:
			s.parseHeader(p, &s.in)
		default:
			s.takePayload(p)
		}
	}
	return nil
}

// parseHeader consumes as much of a header as in has.
func (s *Stream) parseHeader(p *Path, in *chunkpool.List) {
	if first := in.Pieces()[0].Bytes(); p.headLen == 0 && len(first) >= frame.HeaderSize {
		s.takeHeader(p, (*[frame.HeaderSize]byte)(first))
		in.Discard(frame.HeaderSize)
	} else {
		s.extendHeader(p, in.Drain(p.head[p.headLen:]))
	}
}

func (s *Stream) extendHeader(p *Path, n int) {
	if p.headLen += n; p.headLen == frame.HeaderSize {
		p.headLen = 0
		s.takeHeader(p, &p.head)
	}
}

func (s *Stream) takeHeader(p *Path, raw *[frame.HeaderSize]byte) {
	if err := s.hear(p, raw); err != nil {
		s.Drop(p.slot, err)
	}
}

func (s *Stream) beginSegment(p *Path, h *frame.Header) error {
	end := h.Value + uint64(h.Length)
	switch {
	case end < h.Value || end > s.windowEnd():
		return fmt.Errorf("%w: a segment at %d overruns the window", frame.ErrMalformed, h.Value)
	case s.hasFinal && end > s.final:
		return fmt.Errorf("%w: a segment at %d overruns the stream's end", frame.ErrMalformed, h.Value)
	}
	p.off, p.end, p.ackAtEnd, p.shedding = h.Value, end, h.Flags&frame.AckNow != 0, false
	s.rouse()
	return nil
}

// takePayload deals with some of the payload at the front of s.in.
func (s *Stream) takePayload(p *Path) {
	start := p.off
	n, needed := s.survey(p, min(s.in.Len(), int(p.end-p.off)))
	s.took(p, n)
	if !needed {
		s.in.Discard(n)
		return
	}
	// What has to wait is copied, since a few lent bytes can pin a large chunk.
	if start != s.next || s.motive == spilling {
		if buf, ok := s.store(n); ok {
			s.landingBytes -= s.in.Drain(buf.Bytes())
			s.keep(run{start: start, end: p.off, buf: buf})
			return
		}
	}
	if start != s.next {
		s.shed(p)
		s.in.Discard(n)
		return
	}
	move(&s.in, &s.ready, n)
	s.next += uint64(n)
	s.advance()
}

// took counts n bytes of payload as read from p's link.
func (s *Stream) took(p *Path, n int) {
	p.off += uint64(n)
	p.received += uint32(n)
	p.stats.ReceivedBytes += uint64(n)
	if p.ackAtEnd && p.off == p.end {
		s.owe(p, frame.Ack)
	} else {
		s.delay()
	}
}

// advance follows up a move of s.next.
func (s *Stream) advance() {
	if len(s.early) > 0 {
		s.promote()
	}
	if s.post.Len() > 0 {
		s.fillPost()
		// These bytes are now the reader's to change, and the only way to take
		// a buffer back from a link is to abort it.
		for _, q := range s.up {
			if q.inPost && q.off < s.next {
				s.Drop(q.slot, errOvertaken)
			}
		}
	}
	if s.complete() {
		s.oweAll(frame.Ack)
	}
}

func (s *Stream) endAt(final uint64) error {
	if final < s.next || s.hasFinal && final != s.final {
		return fmt.Errorf("%w: the stream cannot end at %d", frame.ErrMalformed, final)
	}
	s.final, s.hasFinal = final, true
	if s.complete() {
		s.oweAll(frame.Ack)
		s.tellReader()
	}
	return nil
}
