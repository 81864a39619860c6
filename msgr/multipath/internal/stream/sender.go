package stream

import (
	"fmt"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/multipath/internal/frame"
)

// A sender cuts our half of the stream into segments, and keeps each until the peer has it.
type sender struct {
	stream   *Stream
	segments segmentRing // they hold the bytes [freed, sent)
	covered  int         // so many of the oldest each have a copy on a usable path

	freed uint64
	acked uint64 // the peer has all before this
	sent  uint64
	limit uint64 // the end of the peer's window

	err     error
	blocked bool // a Write waits to be told to try again
	ended   bool // CloseWrite was called
	endSeen bool // and the peer has everything
}

// Write takes as much of src as the window and the paths have room for.
func (s *Stream) Write(src *chunkpool.List) error {
	w := &s.sender
	if w.err != nil {
		return w.err
	}
	for more := true; more && src.Len() > 0; {
		more = w.resend() && w.cut(src)
	}
	s.heartbeat.rouse()
	if src.Len() > 0 {
		w.blocked = true
		return msgr.ErrWouldBlock
	}
	return nil
}

// CloseWrite ends our half of the stream.
func (s *Stream) CloseWrite() error {
	w := &s.sender
	if w.ended {
		return nil
	}
	if w.err != nil {
		return w.err
	}
	w.ended, w.err = true, errWriteEnded
	s.paths.tellAll(frame.End)
	s.heartbeat.rouse()
	return nil
}

// unblock reports, once, that a Write that was blocked could get further.
func (w *sender) unblock() bool {
	writable := w.blocked && (w.err != nil || w.room() > 0 && w.stream.chooser.pick() != nil)
	w.blocked = w.blocked && !writable
	return writable
}

// room returns how many new bytes may be sent.
func (w *sender) room() int {
	if w.segments.len >= maxSegments || w.covered < w.segments.len {
		return 0
	}
	return int(min(w.limit, w.freed+uint64(w.stream.config.Window)) - w.sent)
}

// cut sends one new segment from the front of src, if it can.
func (w *sender) cut(src *chunkpool.List) bool {
	p, room := w.stream.chooser.pick(), w.room()
	if p == nil || room == 0 {
		return false
	}
	n := min(src.Len(), room, p.budget.stride(), maxSegment)
	if (w.segments.len+1)%(maxSegments/parts) == 0 {
		p.out.wantsAck = true
	}
	if !p.out.load(src, n, w.sent) {
		return false
	}
	// The books are kept while the bytes travel.
	err := p.link.Write(&p.out.queue)
	seg := w.segments.push()
	move(src, &seg.bytes, n)
	seg.start, seg.copies = w.sent, 0
	w.sent += uint64(n)
	w.covered++
	w.offered(seg, p, err)
	return true
}

// resend sends each segment that has no copy on a usable path, oldest first,
// and reports whether none is left.
func (w *sender) resend() bool { return w.covered == w.segments.len || w.resendSome() }

func (w *sender) resendSome() bool {
	s := w.stream
	for w.retire(); w.covered < w.segments.len; {
		seg := w.segments.at(w.covered)
		if seg.copies&s.chooser.cover != 0 {
			w.covered++
			continue
		}
		p := s.chooser.pick()
		if p == nil || !p.out.load(&seg.bytes, seg.bytes.Len(), seg.start) {
			return false
		}
		if from := s.paths.bySlot[seg.last]; from != nil {
			from.stats.FailedOver++
		}
		w.offered(seg, p, p.link.Write(&p.out.queue))
	}
	return true
}

// offered notes that p's link was offered seg, and said err.
func (w *sender) offered(seg *segment, p *Path, err error) {
	seg.copies, seg.last = seg.copies|p.slot.Set(), p.slot
	p.out.sent += uint32(seg.bytes.Len())
	p.stats.SentBytes += uint64(seg.bytes.Len())
	p.budget.sent()
	w.stream.chooser.picked(p)
	p.check(err)
}

// rescan has resend look at every segment again.
func (w *sender) rescan() {
	w.covered = 0
	w.stream.driver.Wake()
}

// forgetCopies notes that what p was given may not have arrived.
func (w *sender) forgetCopies(p *Path) {
	for i := range w.segments.len {
		w.segments.at(i).copies &^= p.slot.Set()
	}
	w.rescan()
}

// acknowledge takes in what every frame says about our half of the stream.
func (w *sender) acknowledge(p *Path, h *frame.Header) error {
	delivered := int(h.PathAck - p.out.acked)
	if h.Ack > w.sent || delivered > p.out.inFlight() {
		return fmt.Errorf("%w: it acknowledges bytes that were never sent", frame.ErrMalformed)
	}
	if p.health.told = true; delivered > 0 {
		p.out.acked, p.health.moved = h.PathAck, true
		p.budget.acked()
	}
	w.acked, w.limit = max(w.acked, h.Ack), max(w.limit, h.Ack+uint64(h.Window))
	if h.Flags&frame.EndSeen != 0 && w.ended && h.Ack == w.sent {
		w.endSeen = true
	}
	if s := w.stream; !s.settling || w.blocked || s.closed || p.out.due != 0 || w.covered < w.segments.len {
		s.driver.Wake()
	}
	return nil
}

// retire frees the segments that the peer has. It is left to Settle or Flush, so
// that a reply need not wait for it.
func (w *sender) retire() {
	for w.segments.len > 0 && w.segments.at(0).end() <= w.acked {
		w.freed = w.segments.at(0).end()
		w.segments.pop()
		w.covered = max(w.covered-1, 0)
	}
}

func (w *sender) dropUnacked() {
	w.acked = w.sent
	w.retire()
}
