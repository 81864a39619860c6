package stream

import (
	"io"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/multipath/internal/frame"
)

const (
	// maxBatch bounds the bytes of one ReadInto.
	maxBatch = 1 << 20

	// Bounds on the reads from one link: for one ReadBulk, and for one spill.
	// A link that has more says so again.
	bulkSteps  = 8
	spillSteps = 64
)

// A motive is why a link is being read, which decides where bytes go.
type motive uint8

const (
	unasked  motive = iota // to hear the frames; bulk stays on the link
	lending                // the reader wants references to the next bytes
	spilling               // the reader has not come, so bytes move to the backlog
)

// receiver is the state of the peer's half of the stream.
type receiver struct {
	next       uint64         // all before this offset has arrived
	ready      chunkpool.List // the last of that, not yet read: the backlog
	advertised uint64         // the end of the window, as last sent
	final      uint64         // the stream's length, if hasFinal
	hasFinal   bool

	post      chunkpool.Buf // the reader's buffer, which starts at postStart
	postStart uint64

	in       chunkpool.List  // read from a link and being parsed
	direct   *chunkpool.List // during a pull, where a link may put its bytes
	unfilled []byte          // during a Read, the rest of the reader's slice
	motive   motive
	news     bool // the reader is to be told
	readErr  error

	reorder
	scarcity
}

// Read copies the next bytes into p.
func (s *Stream) Read(p []byte) (int, error) {
	s.unfilled = p
	s.pull(nil)
	n := len(p) - len(s.unfilled)
	n += s.ready.Drain(s.unfilled)
	s.unfilled = nil
	s.account()
	if n == 0 && s.ready.Len() == 0 {
		return 0, s.noBytes()
	}
	s.afterRead()
	return n, nil
}

// ReadInto appends the next bytes to dst.
func (s *Stream) ReadInto(dst *chunkpool.List) error {
	before := dst.Len()
	if before == 0 {
		s.pull(dst)
	} else {
		s.pull(nil)
	}
	if s.ready.Len() > 0 {
		move(&s.ready, dst, min(s.ready.Len(), maxBatch))
	} else if dst.Len() == before {
		return s.noBytes()
	}
	s.afterRead()
	return nil
}

// pull reads links until there are bytes for the reader, in the backlog or in
// into, which is empty or nil.
func (s *Stream) pull(into *chunkpool.List) {
	s.motive, s.direct = lending, into
	for _, p := range s.up {
		if p.readable && !s.closed && s.ready.Len() == 0 && (into == nil || into.Len() == 0) {
			s.step(p)
		}
	}
	s.motive, s.direct = unasked, nil
}

// ReadBulk fills dst with the next bytes, over as many calls as it takes.
func (s *Stream) ReadBulk(dst chunkpool.Buf) (filled int, err error) {
	if s.closed {
		return 0, errClosed
	}
	if s.post.Len() == 0 && dst.Len() > 0 {
		s.post, s.postStart = dst.Share(), s.position()
		s.fillPost()
	}
	for _, p := range s.up {
		for range bulkSteps {
			if !p.readable || !s.postOpen() || !s.step(p) || p.off >= s.postEnd() {
				break
			}
		}
	}
	if !s.postOpen() {
		s.unpost()
		s.afterRead()
		return dst.Len(), nil
	}
	filled = int(s.next - s.postStart)
	if s.over || s.complete() {
		s.unpost()
	}
	s.offerWindow()
	return filled, s.noBytes()
}

// position returns the offset of the first byte that the reader does not have.
func (s *Stream) position() uint64 { return s.next - uint64(s.ready.Len()) }

func (s *Stream) windowEnd() uint64 { return s.position() + uint64(s.config.Window) }

func (s *Stream) postEnd() uint64 { return s.postStart + uint64(s.post.Len()) }

// postOpen reports whether the reader's buffer has space left.
func (s *Stream) postOpen() bool { return s.post.Len() > 0 && s.position() < s.postEnd() }

// fillPost copies the backlog into the reader's buffer.
func (s *Stream) fillPost() {
	if s.postOpen() {
		s.ready.Drain(s.post.Bytes()[s.position()-s.postStart:])
	}
}

func (s *Stream) unpost() {
	s.post.Release()
	s.post = chunkpool.Buf{}
}

// complete reports whether all of the peer's stream has arrived.
func (s *Stream) complete() bool { return s.hasFinal && s.next >= s.final }

// noBytes says why there is nothing to read.
func (s *Stream) noBytes() error {
	switch {
	case s.complete() && !s.closed:
		return io.EOF
	case s.readErr != nil:
		return s.readErr
	case s.clearing:
		s.stopClearing()
	}
	return msgr.ErrWouldBlock
}

// afterRead sees to it that a reader who left something behind is told again.
// The links do that for what they hold, except for one that we left unread.
func (s *Stream) afterRead() {
	more := s.ready.Len() > 0 || s.over || s.complete()
	for _, p := range s.up {
		more = more || p.held
	}
	if more {
		s.tellReader()
	}
	s.offerWindow()
}

// offerWindow tells the peer when the window has moved far and no frame has
// happened to say so.
func (s *Stream) offerWindow() {
	if s.windowEnd()-s.advertised >= uint64(s.config.Window/2) {
		s.oweAll(frame.Ack)
	}
}

func (s *Stream) tellReader() {
	s.news = true
	s.driver.Wake()
}

// Arrived says that p's link is readable. The driver then tells the reader, who
// may pull from the link, and calls Settle.
func (s *Stream) Arrived(p *Path) { p.readable, p.touched, s.settling = true, false, true }

// Settle reads p's link if the reader did not.
func (s *Stream) Settle(p *Path) {
	switch {
	case p.link == nil || p.touched:
	case s.ready.Len() > 0:
		s.hold(p)
	default:
		s.readUnasked(p, unasked, 1)
	}
	p.readable, s.settling = p.held, false
	if s.ready.Len() > 0 {
		s.account()
	}
	if s.retire(); s.writerWaits {
		s.driver.Wake()
	}
}

// hold leaves p's link unread, for the reader or else for Expire.
func (s *Stream) hold(p *Path) {
	p.held = true
	if !s.starved || s.clearing {
		s.delay()
	}
}

// spill reads a link that the reader has left, as far as memory allows.
func (s *Stream) spill(p *Path) {
	s.readUnasked(p, spilling, spillSteps)
	p.readable = p.held
}

func (s *Stream) readUnasked(p *Path, why motive, steps int) {
	before := s.next
	if s.motive = why; s.closed {
		s.motive = lending
	}
	for range steps {
		if s.starved && s.ready.Len() > 0 && !s.clearing {
			s.hold(p)
			break
		}
		if !s.step(p) {
			break
		}
	}
	s.motive = unasked
	if s.closed {
		s.ready.Reset()
		s.offerWindow()
	} else if s.next != before {
		s.tellReader()
	}
}
