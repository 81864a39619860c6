package stream

import (
	"fmt"
	"time"

	"github.com/asyncmsgr/asyncmsgr/msgr/multipath/internal/frame"
)

// kinds is a set of frames that carry no payload. Each tells the state at the
// time that it is sent, so however often one is owed, it is sent once, and a
// blocked link's queue does not grow.
type kinds uint16

func kindsOf(k frame.Kind) kinds { return 1 << k }

// timed are the frames that measure a round trip.
const timed kinds = 1<<frame.Ping | 1<<frame.Pong

func (s *Stream) owe(p *Path, k frame.Kind) {
	if p.link != nil {
		p.owed |= kindsOf(k)
		s.driver.Wake()
	}
}

func (s *Stream) oweAll(k frame.Kind) {
	for _, p := range s.up {
		s.owe(p, k)
	}
}

// pay sends the frames that p owes, in one write.
func (s *Stream) pay(p *Path) {
	if p.owed == 0 || p.out.Len() > 0 {
		return
	}
	var withheld kinds
	if !s.quiet(p) {
		withheld = timed
	}
	// Any frame serves as an Ack, so that comes last.
	for _, k := range [...]frame.Kind{frame.Announce, frame.Ping, frame.Pong, frame.Resend, frame.End, frame.Close, frame.Ack} {
		if p.owed&^withheld&kindsOf(k) == 0 {
			continue
		}
		space := s.reserve(frame.HeaderSize)
		if space == nil {
			break
		}
		s.stamp(p, space, k, s.value(p, k), 0)
		s.memory.Headers.Commit(&p.out, frame.HeaderSize)
	}
	if p.owed&timed == 0 {
		p.draining = false
	}
	if p.out.Len() > 0 {
		s.push(p)
	}
}

// value returns the Value of a frame that is about to leave.
func (s *Stream) value(p *Path, k frame.Kind) uint64 {
	switch k {
	case frame.Ping:
		p.pinging, p.pingSent = true, s.driver.Now()
	case frame.Pong:
		return uint64(s.driver.Now() - p.pingCame)
	case frame.Announce:
		return s.settings.Value()
	case frame.End:
		return s.sent
	default:
	}
	return 0
}

// reserve returns space for a frame. If even the pool's reserve has run out, it
// returns nil, and the next heartbeat tries again.
func (s *Stream) reserve(n int) []byte {
	space, err := s.memory.Headers.Reserve(n)
	if err != nil {
		s.rouse()
		return nil
	}
	return space
}

// stamp writes a header, with all that rides on it.
func (s *Stream) stamp(p *Path, space []byte, k frame.Kind, value uint64, length int) {
	s.advertised = s.windowEnd()
	h := frame.Header{
		Kind: k, Length: uint32(length), Value: value,
		Ack: s.next, Window: uint32(s.advertised - s.next), PathAck: p.received,
	}
	if p.solicit {
		h.Flags, p.solicit, p.unasked = frame.AckNow, false, 0
	}
	if s.complete() {
		h.Flags |= frame.EndSeen
	}
	h.Put((*[frame.HeaderSize]byte)(space))
	p.reported = p.received
	p.owed &^= kindsOf(k) | kindsOf(frame.Ack)
}

// hear acts on a header that has arrived on p.
func (s *Stream) hear(p *Path, raw *[frame.HeaderSize]byte) error {
	var h frame.Header
	if err := h.Parse(raw); err != nil {
		return err
	}
	if err := s.acknowledge(p, &h); err != nil {
		return err
	}
	if !p.greeted {
		p.greeted = true
		s.regroup()
	}
	if h.Kind == frame.Data {
		return s.beginSegment(p, &h)
	}
	if h.Flags&frame.AckNow != 0 {
		s.owe(p, frame.Ack)
	}
	return s.obey(p, &h)
}

func (s *Stream) obey(p *Path, h *frame.Header) error {
	switch h.Kind {
	case frame.Data, frame.Ack:
	case frame.Ping:
		p.pingCame = s.driver.Now()
		s.owe(p, frame.Pong)
	case frame.Pong:
		return s.measure(p, time.Duration(h.Value))
	case frame.Announce:
		return s.adopt(h.Value)
	case frame.Resend:
		s.forgetCopies(p)
	case frame.End:
		return s.endAt(h.Value)
	case frame.Close:
		if s.complete() {
			s.finish(errPeerClosed, errPeerClosed)
		} else {
			s.finish(errPeerReset, errPeerReset)
		}
	}
	return nil
}

func (s *Stream) adopt(value uint64) error {
	if s.announces {
		return fmt.Errorf("%w: settings from the listener", frame.ErrMalformed)
	}
	settings, err := frame.ParseSettings(value)
	if err == nil && settings.Serial > s.settings.Serial {
		s.settings = settings
		s.driver.Wake()
	}
	return err
}
