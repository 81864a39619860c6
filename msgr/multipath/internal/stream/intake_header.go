package stream

import (
	"time"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr/multipath/internal/frame"
)

// readHeader reads the link no further than the end of a header.
func (in *intake) readHeader() error {
	n, err := in.path.link.Read(in.head[in.headLen:])
	if err == nil {
		in.path.health.heard = true
		in.extendHeader(n)
	}
	return err
}

// parseHeader consumes as much of a header as lent has.
func (in *intake) parseHeader(lent *chunkpool.List) {
	if first := lent.Pieces()[0].Bytes(); in.headLen == 0 && len(first) >= frame.HeaderSize {
		in.path.check(in.hear((*[frame.HeaderSize]byte)(first)))
		lent.Discard(frame.HeaderSize)
	} else {
		in.extendHeader(lent.Drain(in.head[in.headLen:]))
	}
}

func (in *intake) extendHeader(n int) {
	if in.headLen += n; in.headLen == frame.HeaderSize {
		in.headLen = 0
		in.path.check(in.hear(&in.head))
	}
}

// hear acts on a whole header.
func (in *intake) hear(raw *[frame.HeaderSize]byte) error {
	p, s := in.path, in.path.stream
	var h frame.Header
	if err := h.Parse(raw); err != nil {
		return err
	}
	if err := s.sender.acknowledge(p, &h); err != nil {
		return err
	}
	if !p.health.greeted {
		p.health.greeted = true
		s.chooser.regroup()
	}
	if h.Kind != frame.Data && h.Flags&frame.AckNow != 0 {
		p.out.tell(frame.Ack)
	}
	switch h.Kind {
	case frame.Data:
		return in.beginSegment(&h)
	case frame.Ack:
	case frame.Ping:
		p.health.pingCame = s.driver.Now()
		p.out.tell(frame.Pong)
	case frame.Pong:
		return p.health.measure(time.Duration(h.Value))
	case frame.Announce:
		return s.adopt(h.Value)
	case frame.Resend:
		s.sender.forgetCopies(p)
	case frame.End:
		return s.receiver.endAt(h.Value)
	case frame.Close:
		if s.receiver.complete() {
			s.Fail(errPeerClosed)
		} else {
			s.Fail(errPeerReset)
		}
	}
	return nil
}

func (in *intake) beginSegment(h *frame.Header) error {
	s, end := in.path.stream, h.Value+uint64(h.Length)
	if err := s.receiver.admit(h.Value, end); err != nil {
		return err
	}
	in.off, in.end, in.ackAtEnd, in.shedding = h.Value, end, h.Flags&frame.AckNow != 0, false
	s.heartbeat.rouse()
	return nil
}
