package stream

import (
	"cmp"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr/multipath/internal/frame"
)

// spillSteps bounds one spill's reads from a link. A link that has more says so again.
const spillSteps = 64

// A motive is why a link is being read, which decides where bytes go.
type motive uint8

const (
	unasked  motive = iota // to hear the frames; bulk stays on the link
	lending                // the reader wants references to the next bytes
	spilling               // the reader has not come, so bytes move to the store
)

// An intake reads a link, and puts each payload where it belongs. Its headers are
// dealt with in intake_header.go.
type intake struct {
	path *Path

	head    [frame.HeaderSize]byte
	headLen int

	off, end uint64 // the rest of the segment that is arriving; equal between frames
	ackAtEnd bool
	shedding bool // there was no memory for this segment

	landing   chunkpool.Buf // posted to the link, for the bytes from landingAt
	landingAt uint64
	inPost    bool // landing is a slice of the reader's buffer

	received uint32 // payload bytes, modulo 2³²

	readable bool // the link may have bytes
	touched  bool // it has been read since it said so
	held     bool // we left it unread, so it will not say so again
}

func (in *intake) inPayload() bool { return in.off != in.end }
func (in *intake) posted() bool    { return in.landing.Len() > 0 }

// hold leaves the link unread, for the reader or else for Expire.
func (in *intake) hold() {
	in.held = true
	if s := in.path.stream; !s.store.starved || s.scarcity.clearing {
		s.delay()
	}
}

// spill reads a link that the reader has left, as far as memory allows.
func (in *intake) spill() {
	in.readUnasked(spilling, spillSteps)
	in.readable = in.held
}

func (in *intake) readUnasked(why motive, steps int) {
	s, r := in.path.stream, &in.path.stream.receiver
	before := r.next
	if s.closed {
		why = lending
	}
	for range steps {
		if s.store.starved && r.unread.Len() > 0 && !s.scarcity.clearing {
			in.hold()
			break
		}
		if !in.step(why) {
			break
		}
	}
	if s.closed {
		r.unread.Reset()
		r.offerWindow()
	} else if r.next != before {
		s.reader.tell()
	}
}

// step reads the link once, if there is somewhere to put the bytes. It reports
// whether the link gave all that was asked.
func (in *intake) step(why motive) bool {
	if in.inPayload() && !in.posted() && !in.prepare(why) {
		in.hold()
		return false
	}
	p, s := in.path, in.path.stream
	in.touched, in.held = true, false
	var err error
	switch {
	case in.posted():
		err = in.land()
	case !in.inPayload() && (s.reader.postOpen() || s.scarcity.frugal()):
		err = in.readHeader() // And no further: the payload may have a place waiting.
	case in.inPayload() && s.scarcity.frugal():
		err = in.readFrugally(why)
	default:
		err = in.borrow(why)
	}
	if err != nil {
		in.readable = false
		p.check(err)
	}
	return err == nil && p.link != nil
}

// survey looks at the next n bytes of the segment. It returns how many of them are alike,
// and whether those are needed or are to be dropped.
func (in *intake) survey(n int) (alike int, needed bool) {
	if n = min(n, int(in.end-in.off)); in.shedding {
		return n, false
	}
	return in.path.stream.reorder.survey(in.off, n)
}

// prepare finds a place for the rest of the segment, and posts it unless the
// bytes are to be lent or dropped. It reports false if they had better wait.
func (in *intake) prepare(why motive) bool {
	s := in.path.stream
	n, needed := in.survey(frame.MaxPayload)
	if !needed {
		return true
	}
	if part, ok := s.reader.slicePost(in.off, n); ok {
		in.landing, in.landingAt, in.inPost = part, in.off, true
		return true
	}
	inOrder := in.off == s.receiver.next
	if inOrder && why != spilling {
		return why == lending
	}
	if buf, ok := s.store.get(n); ok {
		in.landing, in.landingAt = buf, in.off
		return true
	}
	if (inOrder || s.receiver.unread.Len() > 0) && !s.scarcity.clearing {
		return false
	}
	in.shed() // The reader, or the writer, may be waiting for what is behind these.
	return true
}

// shed drops the rest of the segment. The sender still has it.
func (in *intake) shed() { in.shedding, in.path.stream.reorder.dropped = true, true }

// land lets the link fill the buffer that it has posted.
func (in *intake) land() error {
	s := in.path.stream
	filled, err := in.path.link.ReadBulk(in.landing)
	start, inPost := in.landingAt, in.inPost
	if n := filled - int(in.off-start); n > 0 {
		in.took(n)
	}
	var full chunkpool.Buf
	if err == nil {
		full = in.endLanding()
	}
	switch {
	case inPost && start <= s.receiver.next:
		full.Release()
		s.receiver.advance(in.off)
	case err == nil:
		s.reorder.keep(run{start: start, end: in.off, buf: full, inPost: inPost})
	}
	return err
}

// endLanding takes back the buffer that is posted, and hands it over.
func (in *intake) endLanding() chunkpool.Buf {
	buf := in.landing
	if !in.inPost {
		in.path.stream.store.filling -= buf.Len()
	}
	in.landing, in.inPost = chunkpool.Buf{}, false
	return buf
}

// readFrugally reads some of a payload without the pool's memory.
func (in *intake) readFrugally(why motive) error {
	s := in.path.stream
	n, needed := in.survey(frame.MaxPayload)
	into := s.reader.unfilled
	switch {
	case !needed || s.closed:
		into = s.scarcity.nowhere()
	case len(into) == 0:
		return in.borrow(why) // The reader takes all that is lent.
	}
	n, err := in.path.link.Read(into[:min(n, len(into))])
	if err != nil {
		return err
	}
	if in.took(n); needed {
		s.reader.unfilled = s.reader.unfilled[min(n, len(s.reader.unfilled)):]
		s.receiver.advance(s.receiver.next + uint64(n))
	}
	return nil
}

// borrow has the link lend its bytes. As a rule they are the next of the stream,
// behind one header at most, and then they stay in the reader's own list.
func (in *intake) borrow(why motive) error {
	p, s := in.path, in.path.stream
	parsing := &s.receiver.parsing
	lent := cmp.Or(s.reader.direct, parsing)
	if err := p.link.ReadInto(lent); err != nil {
		return err
	}
	p.health.heard = true
	if !in.inPayload() {
		in.parseHeader(lent)
	}
	if n := lent.Len(); lent != parsing && n > 0 {
		if in.off == s.receiver.next && in.end-in.off >= uint64(n) && !in.shedding && len(s.reorder.runs) == 0 {
			in.took(n)
			s.receiver.advance(in.off)
			return nil
		}
		move(lent, parsing, n)
	}
	for parsing.Len() > 0 {
		switch {
		case p.link == nil:
			parsing.Reset()
		case in.inPayload():
			in.takePayload(parsing, why)
		default:
			in.parseHeader(parsing)
		}
	}
	return nil
}

// takePayload deals with some of the payload at the front of lent.
func (in *intake) takePayload(lent *chunkpool.List, why motive) {
	s, start := in.path.stream, in.off
	n, needed := in.survey(lent.Len())
	in.took(n)
	if !needed {
		lent.Discard(n)
		return
	}
	// What has to wait is copied, since a few lent bytes can pin a large chunk.
	early := start != s.receiver.next
	if early || why == spilling {
		if buf, ok := s.store.get(n); ok {
			s.store.filling -= lent.Drain(buf.Bytes())
			s.reorder.keep(run{start: start, end: in.off, buf: buf})
			return
		}
	}
	if early {
		in.shed()
		lent.Discard(n)
		return
	}
	move(lent, &s.receiver.unread, n)
	s.receiver.advance(in.off)
}

// took counts n bytes of payload as read from the link.
func (in *intake) took(n int) {
	p := in.path
	in.off += uint64(n)
	in.received += uint32(n)
	p.stats.ReceivedBytes += uint64(n)
	p.health.heard = true
	if in.ackAtEnd && !in.inPayload() {
		p.out.tell(frame.Ack)
	} else {
		p.stream.delay()
	}
}
