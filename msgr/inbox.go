package msgr

import (
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/fairq"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
)

// An inbox is the messages that a conn's loop has yet to take from their senders.
type inbox struct {
	envelopes fairq.FIFO[*proto.Envelope]
	last      *proto.Envelope
	load      load
	mixed     bool // they differ in priority
}

func (in *inbox) push(e *proto.Envelope) {
	in.mixed = in.mixed || in.last != nil && in.last.Header.Priority != e.Header.Priority
	in.envelopes.Push(&e.Node)
	in.last = e
}

func loadOf(e *proto.Envelope) load { return load{e.Size(), e.Count()} }

const (
	// maxSpareBytes bounds what a conn keeps for its next messages, give or take
	// a batch. It lets go of them whenever its timer finds it quiet.
	maxSpareBytes = 512 * kib
	envelopeBytes = 256
)

// spares are envelopes that have no Tail, kept to be used again.
type spares struct {
	envelopes fairq.FIFO[*proto.Envelope]
	bytes     int
}

func weight(e *proto.Envelope) int { return envelopeBytes + cap(e.Head) }

func (s *spares) take() *proto.Envelope {
	n := s.envelopes.Pop()
	if n == nil {
		return proto.NewEnvelope()
	}
	s.bytes -= weight(n.Item)
	return n.Item
}

func (s *spares) keep(more *spares) {
	if s.bytes < maxSpareBytes {
		s.envelopes.Append(&more.envelopes)
		s.bytes += more.bytes
	}
}
