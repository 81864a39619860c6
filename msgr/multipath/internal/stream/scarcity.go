package stream

import "slices"

// This file keeps a stream hearing its peer when memory is short.
//
// The acks that free what we have sent share each link with the peer's data. Were
// that data left unread for want of memory, an owner that will not read until it
// can write would wait for ever. So a stream reads frugally, into memory that is
// not the pool's, and at worst clears its links: it drops the data, which the peer
// still has, and asks for it again when the reader comes back.

const (
	// Links lend their chunks only while this share of the quota is unused. It is
	// less than the pool's reserve, so what is lent cannot pin all of that.
	lendingShare = 4

	sinkSize = 32 << 10
)

type scarcity struct {
	deaf     bool   // the links have had no memory to read into
	clearing bool   // data that cannot be stored is dropped
	sink     []byte // where it is read to
}

// frugal reports whether links must be read without the pool's memory.
func (s *Stream) frugal() bool {
	quota := s.memory.Quota
	return s.deaf || s.clearing || quota.Used() > quota.Limit/lendingShare
}

// readFrugally reads some of a payload that has no buffer posted for it.
func (s *Stream) readFrugally(p *Path) error {
	n, needed := s.survey(p, int(p.end-p.off))
	into := s.unfilled
	switch {
	case !needed || s.closed:
		if s.sink == nil {
			s.sink = make([]byte, sinkSize)
		}
		into = s.sink
	case len(into) == 0:
		return s.borrow(p) // The reader takes all that is lent.
	}
	n, err := p.link.Read(into[:min(n, len(into))])
	if err != nil {
		return err
	}
	p.heard = true
	s.took(p, n)
	if needed {
		s.unfilled = s.unfilled[min(n, len(s.unfilled)):]
		s.next += uint64(n)
		s.advance()
	}
	return nil
}

// reviewScarcity is a heartbeat's look at whether the peer's frames get through.
func (s *Stream) reviewScarcity(deaf bool) {
	s.deaf, s.sink = deaf || s.deaf && s.memory.exhausted(), nil
	if deaf {
		for _, p := range s.up {
			if p.link != nil {
				s.spill(p) // Its link has been waiting for the pool.
			}
		}
		s.tellReader()
	}
	awaitsAcks := s.segments.len > 0 || s.writerWaits
	blocked := s.starved && slices.ContainsFunc(s.up, func(p *Path) bool { return p.held })
	switch {
	case blocked && awaitsAcks && !s.clearing:
		s.clearing = true
		s.tellReader() // One that is waiting says so.
	case s.clearing && !s.starved && s.memory.plentiful():
		s.stopClearing()
	}
}

func (s *Stream) stopClearing() {
	s.clearing = false
	s.askAgain()
}
