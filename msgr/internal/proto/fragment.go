package proto

import (
	"slices"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/room"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// This file cuts a large message into fragments, between which other frames can go, and
// joins them again. Each is summed, sealed or compressed alone. The room for the whole
// message is taken at its start, so it arrives in one buffer, and always can be finished.

// maxTransfers bounds the messages that are partly across a link, each way.
const maxTransfers = 64

// An outgoing is the progress of a message that is being sent in fragments.
type outgoing struct {
	begun bool
	id    wire.TransferID
	sent  int
}

// takesWhole reports whether an envelope of the size may go now, in one frame.
func (l *Link) takesWhole(e *Envelope, size int) bool {
	return size <= l.pacer.wholeLimit && l.pacer.open() && (size < minLanding || !l.dataGoesApart(e))
}

func (l *Link) needsFragments(e *Envelope) bool {
	return e.bundled == 0 && (e.Size() > l.pacer.wholeLimit || l.dataGoesApart(e))
}

// dataGoesApart reports whether a message's data must share no frame with its front and
// middle, so that it can land in a buffer of the reader's.
func (l *Link) dataGoesApart(e *Envelope) bool {
	return e.Lens[2] >= minLanding && e.Lens[0]|e.Lens[1] != 0 && e.Header.Kind.InCall() && l.carriesPlainFragments()
}

func (l *Link) carriesPlainFragments() bool {
	return l.peer.Has(wire.ExtLevels) && l.dec.cipher == nil && l.dec.compressor == nil
}

// writeFragment writes the next fragment of a lane's first message.
func (s *Session) writeFragment(now Time, l *Link, ln *lane, level wire.Level) {
	e, t := ln.head(), &ln.transfer
	if !t.begun {
		l.lastTransfer++
		l.transfers++
		t.begun, t.id, e.Header.Level, e.Header.Timeout = true, l.lastTransfer, level, e.timeout(now, 0)
		l.grants.spend(level, e.Load())
		s.work.notes = (&wire.Begin{ID: t.id, Header: e.Header, Lens: e.Lens}).Append(s.work.notes[:0])
		l.enc.control(wire.TagBegin, s.work.notes)
	}
	from, n := t.sent, e.Size()-t.sent
	if dataAt := int(e.Lens[0] + e.Lens[1]); from < dataAt && l.dataGoesApart(e) {
		n = dataAt - from
	}
	if n > l.pacer.wholeLimit {
		n = l.pacer.fragment
	}
	f := s.work.startFragment(t.id, n)
	f.Loan = e.Loan
	head := min(len(e.Head), from+n) - min(len(e.Head), from)
	f.Head = e.Head[min(len(e.Head), from):][:head]
	e.Tail.ShareTo(&f.Tail, max(from-len(e.Head), 0), n-head)
	l.pacer.note(now, n, e.Header.Priority)

	t.sent += n
	if t.sent < e.Size() {
		s.queue.served(ln, n-typicalFragment)
	} else {
		l.transfers--
		s.number(s.queue.pop(ln))
		f.Header.Seq = e.Header.Seq
	}
	s.writeMessage(l, f)
	f.Head, f.Loan = nil, nil
	f.Tail.Reset()
}

// writeAbandoned ends each abandoned transfer with an empty fragment.
func (s *Session) writeAbandoned(l *Link) {
	for _, id := range l.abandoned {
		s.writeMessage(l, s.work.startFragment(id, 0))
	}
	l.transfers -= uint8(len(l.abandoned))
	l.abandoned = nil
}

// startFragment returns the envelope in which every fragment is given to the encoder.
func (w *Workspace) startFragment(id wire.TransferID, size int) *Envelope {
	f := &w.fragment
	f.Header, f.Lens = wire.Header{Kind: wire.KindFragment, TID: uint64(id)}, [...]uint32{0, 0, uint32(size)}
	return f
}

// An incoming is a message that is arriving in fragments.
type incoming struct {
	wire.Begin
	size, filled int
	// body is empty until the driver has provided it. It has slack after the payload.
	body chunkpool.Buf
	// landing, unless it is empty, takes the data, and then body only what comes before.
	landing chunkpool.Buf
}

// next returns the place for the payload's next n bytes, or false if they have no one place.
func (in *incoming) next(n int) (_ chunkpool.Buf, ok bool) {
	buf, at := in.body, in.filled
	if in.landing.Len() > 0 && at >= in.body.Len() {
		buf, at = in.landing, at-in.body.Len()
	}
	if at+n > buf.Len() {
		return chunkpool.Buf{}, false
	}
	return buf.Slice(at, at+n), true
}

var errDataNotApart = wire.Malformed("a fragment of a large answer has both data and what comes before it")

// sealedSlack is what a sealed fragment has beyond its payload. It is opened in place, and
// so overruns into the next fragment's part of the body, or at the end into the slack.
const sealedSlack = 2*wire.BlockSize + wire.SealSize

// receiveBegin takes room for a message, and leaves the link in need of its memory.
func (s *Session) receiveBegin(l *Link, segment []byte) error {
	var in incoming
	if err := in.Parse(segment); err != nil {
		return err
	}
	front, middle, data := int(in.Lens[0]), int(in.Lens[1]), int(in.Lens[2])
	in.size = front + middle + data
	switch {
	case in.size > s.config.MaxMessage:
		return l.dec.tooLarge(in.size)
	case in.size == 0 || len(l.arriving) >= maxTransfers || l.arrival(in.ID) != nil:
		return wire.Malformed("the peer begins a message that is empty, has begun already, or is one too many")
	}
	if err := s.admit(l, &in.Header, in.size); err != nil {
		return err
	}
	l.arriving = append(l.arriving, in)
	l.dec.need = l.dec.padding(front+middle, in.size) + in.size + l.slack()
	return nil
}

func (l *Link) slack() int {
	if l.dec.cipher != nil {
		return sealedSlack
	}
	return 0
}

// unprovided returns the message that has just begun, if it has no memory yet.
func (l *Link) unprovided() *incoming {
	if n := len(l.arriving); n > 0 && l.arriving[n-1].body.Len()+l.arriving[n-1].landing.Len() == 0 {
		return &l.arriving[n-1]
	}
	return nil
}

func (l *Link) arrival(id wire.TransferID) *incoming {
	for i := range l.arriving {
		if l.arriving[i].ID == id {
			return &l.arriving[i]
		}
	}
	return nil
}

// fragmentsMessage returns the message that the decoder's fragment belongs to, which has
// at least size bytes to come.
func (l *Link) fragmentsMessage(size int) (*incoming, error) {
	d := &l.dec
	in := l.arrival(wire.TransferID(d.message.Header.TID))
	if in == nil || size > in.size-in.filled || d.preamble.Lens[1]|d.preamble.Lens[2] != 0 {
		return nil, wire.Malformed("a fragment of %d bytes fits no message that has begun", size)
	}
	return in, nil
}

// placeFragment gives the decoder the fragment's own part of the body, and reports whether
// that is the memory that it needs. A compressed fragment first needs some of its own.
func (l *Link) placeFragment(size int) (placed bool, err error) {
	d := &l.dec
	in, err := l.fragmentsMessage(size)
	if err != nil || d.preamble.Compressed && d.stage == stageMemory {
		return false, err
	}
	place, ok := in.next(d.need)
	if !ok {
		return false, errDataNotApart
	}
	d.provide(place.Share())
	return true, nil
}

// receiveFragment adds the decoder's fragment to its message. After the last, it makes
// that the decoder's message, and reports true.
func (s *Session) receiveFragment(l *Link) (whole bool, err error) {
	m := &l.dec.message
	part := m.Segments[2]
	in, err := l.fragmentsMessage(len(part))
	if err != nil {
		return false, err
	}
	if m.Body.Len() == 0 { // It was small, and was taken where it lay.
		place, ok := in.next(len(part))
		if !ok {
			return false, errDataNotApart
		}
		copy(place.Bytes(), part)
	}
	l.dec.release()
	in.filled += len(part)
	if len(part) > 0 && in.filled < in.size {
		return false, nil
	}

	done := *in
	l.arriving = slices.DeleteFunc(l.arriving, func(other incoming) bool { return other.ID == done.ID })
	if done.filled < done.size || m.Header.Seq != s.inSeq+1 {
		s.abandonArrival(&done)
		if len(part) > 0 {
			err = wire.Malformed("message %d follows message %d", m.Header.Seq, s.inSeq)
		}
		return false, err
	}
	done.Header.Seq = m.Header.Seq
	m.Header, m.Body, m.Landed = done.Header, done.body.Slice(0, done.size-done.landing.Len()), done.landing
	m.Segments[0], m.Segments[1], m.Segments[2] = cut(m.Body.Bytes(), done.Lens[0], done.Lens[1])
	if m.Landed.Len() > 0 {
		m.Segments[2] = m.Landed.Bytes()
	}
	return true, nil
}

func (s *Session) abandonArrival(in *incoming) {
	in.body.Release()
	in.landing.Release()
	s.intake.Release(in.Header.Level, room.One(in.size))
}

// Arriving returns how much the messages that are partly here will come to.
func (s *Session) Arriving() (all room.Load) {
	if s.link != nil {
		for _, in := range s.link.arriving {
			all = all.Plus(room.One(in.size))
		}
	}
	return all
}
