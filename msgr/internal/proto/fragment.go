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

func (l *Link) needsFragments(e *Envelope) bool {
	return e.bundled == 0 && e.Size() > l.pacer.wholeLimit
}

// writeFragment writes the next fragment of a lane's first message.
func (s *Session) writeFragment(now Time, l *Link, ln *lane, level wire.Level) {
	e, t := ln.head(), &ln.transfer
	if !t.begun {
		l.lastTransfer++
		l.transfers++
		t.begun, t.id, e.Header.Level = true, l.lastTransfer, level
		l.grants.spend(level, e.Load())
		s.work.notes = (&wire.Begin{ID: t.id, Header: e.Header, Lens: e.Lens}).Append(s.work.notes[:0])
		l.enc.control(wire.TagBegin, s.work.notes)
	}
	from, n := t.sent, e.Size()-t.sent
	if n > l.pacer.wholeLimit {
		n = l.pacer.fragment
	}
	f := s.work.startFragment(t.id, n)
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
	f.Head = nil
	f.Tail.Reset()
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
}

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
	if n := len(l.arriving); n > 0 && l.arriving[n-1].body.Len() == 0 {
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
	d.provide(in.body.Slice(in.filled, in.filled+d.need).Share())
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
		copy(in.body.Bytes()[in.filled:], part)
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
	m.Header, m.Body = done.Header, done.body.Slice(0, done.size)
	m.Segments[0], m.Segments[1], m.Segments[2] = cut(m.Body.Bytes(), done.Lens[0], done.Lens[1])
	return true, nil
}

func (s *Session) abandonArrival(in *incoming) {
	in.body.Release()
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
