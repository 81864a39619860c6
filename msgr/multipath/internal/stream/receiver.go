package stream

import (
	"errors"
	"fmt"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr/multipath/internal/frame"
)

// A receiver is where the peer's half of the stream has got to.
type receiver struct {
	stream     *Stream
	next       uint64         // all before this offset has arrived
	unread     chunkpool.List // the last of that, which the reader does not have yet
	advertised uint64         // the end of the window, as last sent
	final      uint64         // the stream's length, if hasFinal
	hasFinal   bool

	parsing chunkpool.List // lent by a link, during one read of it
}

// position returns the offset of the first byte that the reader does not have.
func (r *receiver) position() uint64 { return r.next - uint64(r.unread.Len()) }

func (r *receiver) windowEnd() uint64 { return r.position() + uint64(r.stream.config.Window) }

// complete reports whether all of the peer's stream has arrived.
func (r *receiver) complete() bool { return r.hasFinal && r.next >= r.final }

// admit checks that the peer may send a segment.
func (r *receiver) admit(start, end uint64) error {
	switch {
	case end < start || end > r.windowEnd():
		return fmt.Errorf("%w: a segment at %d overruns the window", frame.ErrMalformed, start)
	case r.hasFinal && end > r.final:
		return fmt.Errorf("%w: a segment at %d overruns the stream's end", frame.ErrMalformed, start)
	}
	return nil
}

// advance notes that all before an offset has arrived, and is with the reader or unread.
func (r *receiver) advance(to uint64) {
	s := r.stream
	r.next = max(r.next, to)
	if len(s.reorder.runs) > 0 {
		s.reorder.promote()
	}
	if s.reader.post.Len() > 0 {
		s.reader.fillPost()
		// These bytes are now the reader's to change, and the only way to take
		// a buffer back from a link is to abort it.
		for _, p := range s.paths.up {
			if p.in.inPost && p.in.off < r.next {
				p.drop(errOvertaken)
			}
		}
	}
	if r.complete() {
		s.paths.tellAll(frame.Ack)
	}
}

var errOvertaken = errors.New("stalled in the middle of the reader's buffer, and overtaken by another path")

func (r *receiver) endAt(final uint64) error {
	if final < r.next || r.hasFinal && final != r.final {
		return fmt.Errorf("%w: the stream cannot end at %d", frame.ErrMalformed, final)
	}
	r.final, r.hasFinal = final, true
	if r.complete() {
		r.stream.paths.tellAll(frame.Ack)
		r.stream.reader.tell()
	}
	return nil
}

// offerWindow tells the peer when the window has moved far and no frame has
// happened to say so.
func (r *receiver) offerWindow() {
	if s := r.stream; r.windowEnd()-r.advertised >= uint64(s.config.Window/2) {
		s.paths.tellAll(frame.Ack)
	}
}
