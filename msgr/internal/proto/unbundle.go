package proto

import (
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/room"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// An unbundler is a received bundle, on its way to the driver.
type unbundler struct {
	// held is a copy of the segment, since the driver may pause within it.
	held []byte
	// bundle has the records that are left, and the number of the first of them.
	bundle wire.Bundle
	// cleared says that the session has no objection to any of them.
	cleared bool
}

func (s *Session) receiveBundle(l *Link) error {
	b := &l.dec.bundle
	if err := b.Parse(l.dec.control); err != nil {
		return err
	}
	l.dec.cleared = b.First == s.inSeq+1 && b.Simple && s.clearBundle(l, b)
	if b.Ack > s.acked {
		return s.acknowledged(b.Ack)
	}
	return nil
}

// nextBundled makes the next record the decoder's message.
func (d *decoder) nextBundled() {
	m, b := &d.message, &d.bundle
	b.Records.First().Get(&m.Header)
	m.Header.Seq, m.Header.Ack, m.Header.Level, m.Header.Timeout = b.First, b.Ack, b.Level, b.Timeouts.Pop()
	var next int
	m.Segments[0], m.Segments[1], m.Segments[2], next = b.Records.Payload(0)
	b.First, b.Records = b.First+1, b.Records[next:]
}

// Unread returns how many bytes the link has taken whose messages it has yet to
// offer.
func (l *Link) Unread() int { return len(l.dec.bundle.Records) }

// Run returns the messages that Receive would offer next, if they are bundled and
// simple. A driver may take them as they lie, which is faster, and
// then call [Link.Took].
func (l *Link) Run() wire.Records {
	if !l.dec.cleared || l.phase != phaseOpen {
		return nil
	}
	return l.dec.bundle.Records
}

// RunLevel returns the level of the messages of [Link.Run].
func (l *Link) RunLevel() wire.Level { return l.dec.bundle.Level }

// Took says that the driver has taken the first messages of [Link.Run].
func (l *Link) Took(now Time, taken room.Load) {
	b, s := &l.dec.bundle, l.session
	b.First += wire.Seq(taken.Messages)
	b.Records = b.Records[taken.Bytes+taken.Messages*wire.RecordHeaderSize:]
	s.intake.Take(b.Level, taken)
	s.credit.received = s.credit.received.Plus(taken)
	s.advance(now, b.First-1, taken.Bytes)
}

// shrink drops the large buffers that are not in use. Within a frame they all may be.
func (d *decoder) shrink() {
	if !d.between() {
		return
	}
	d.gatherer.shrink()
	if len(d.bundle.Records) == 0 && cap(d.held) > keptCapacity {
		d.unbundler, d.control, d.message.Segments = unbundler{}, nil, [payloadSegments][]byte{}
	}
}
