package stream

import (
	"io"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr"
)

const (
	// maxBatch bounds the bytes of one ReadInto.
	maxBatch = 1 << 20
	// bulkSteps bounds one ReadBulk's reads from a link. A link that has more says so again.
	bulkSteps = 8
)

// A reader serves the owner's reads, by pulling from the links.
type reader struct {
	stream *Stream

	post      chunkpool.Buf // the owner's buffer, which starts at postStart
	postStart uint64

	direct   *chunkpool.List // during a pull, where a link may put its bytes
	unfilled []byte          // during a Read, the rest of the owner's slice
	news     bool            // the owner is to be told
	err      error
}

// Read copies the next bytes into p.
func (s *Stream) Read(p []byte) (int, error) {
	r, unread := &s.reader, &s.receiver.unread
	r.unfilled = p
	r.pull(nil)
	n := len(p) - len(r.unfilled) + unread.Drain(r.unfilled)
	r.unfilled = nil
	s.store.account()
	if n == 0 && unread.Len() == 0 {
		return 0, r.whyNoBytes()
	}
	r.served()
	return n, nil
}

// ReadInto appends the next bytes to dst.
func (s *Stream) ReadInto(dst *chunkpool.List) error {
	r, before := &s.reader, dst.Len()
	if before == 0 {
		r.pull(dst)
	} else {
		r.pull(nil)
	}
	if unread := &s.receiver.unread; unread.Len() > 0 {
		move(unread, dst, min(unread.Len(), maxBatch))
	} else if dst.Len() == before {
		return r.whyNoBytes()
	}
	r.served()
	return nil
}

// ReadBulk fills dst with the next bytes, over as many calls as it takes.
func (s *Stream) ReadBulk(dst chunkpool.Buf) (filled int, err error) {
	if s.closed {
		return 0, errClosed
	}
	r := &s.reader
	if r.post.Len() == 0 && dst.Len() > 0 {
		r.post, r.postStart = dst.Share(), s.receiver.position()
		r.fillPost()
	}
	for _, p := range s.paths.up {
		for range bulkSteps {
			if !p.in.readable || !r.postOpen() || !p.in.step(unasked) || p.in.off >= r.postEnd() {
				break
			}
		}
	}
	if !r.postOpen() {
		r.unpost()
		r.served()
		return dst.Len(), nil
	}
	filled = int(s.receiver.next - r.postStart)
	if s.over || s.receiver.complete() {
		r.unpost()
	}
	s.receiver.offerWindow()
	return filled, r.whyNoBytes()
}

// pull reads links until there are bytes for the owner: unread, or in into, which is
// empty or nil.
func (r *reader) pull(into *chunkpool.List) {
	s := r.stream
	r.direct = into
	for _, p := range s.paths.up {
		if p.in.readable && !s.closed && s.receiver.unread.Len() == 0 && (into == nil || into.Len() == 0) {
			p.in.step(lending)
		}
	}
	r.direct = nil
}

func (r *reader) postEnd() uint64 { return r.postStart + uint64(r.post.Len()) }

// postOpen reports whether the owner's buffer has space left.
func (r *reader) postOpen() bool {
	return r.post.Len() > 0 && r.stream.receiver.position() < r.postEnd()
}

// fillPost copies what is unread into the owner's buffer.
func (r *reader) fillPost() {
	if from := &r.stream.receiver; r.postOpen() {
		from.unread.Drain(r.post.Bytes()[from.position()-r.postStart:])
	}
}

// slicePost returns the part of the owner's buffer where n bytes at start belong, if they
// do and no link is writing there.
func (r *reader) slicePost(start uint64, n int) (part chunkpool.Buf, ok bool) {
	if !r.postOpen() || start >= r.postEnd() {
		return part, false
	}
	end := min(start+uint64(n), r.postEnd())
	for _, p := range r.stream.paths.up {
		if in := &p.in; in.inPost && in.landingAt < end && start < in.landingAt+uint64(in.landing.Len()) {
			return part, false
		}
	}
	return r.post.Slice(int(start-r.postStart), int(end-r.postStart)).Share(), true
}

func (r *reader) unpost() {
	r.post.Release()
	r.post = chunkpool.Buf{}
}

func (r *reader) whyNoBytes() error {
	switch s := r.stream; {
	case s.receiver.complete() && !s.closed:
		return io.EOF
	case r.err != nil:
		return r.err
	case s.scarcity.clearing:
		s.scarcity.stopClearing()
	}
	return msgr.ErrWouldBlock
}

// served sees to it that an owner who left something behind is told again.
// The links do that for what they hold, except for one that we left unread.
func (r *reader) served() {
	s := r.stream
	if s.receiver.unread.Len() > 0 || s.over || s.receiver.complete() || s.paths.anyHeld() {
		r.tell()
	}
	s.receiver.offerWindow()
}

func (r *reader) tell() {
	r.news = true
	r.stream.driver.Wake()
}
