package outbox

import (
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/fairq"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/room"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// A Batch is the messages that the loop has yet to take.
type Batch struct {
	Envelopes fairq.FIFO[*proto.Envelope]
	Load      room.Load
	// Mixed says that they differ in priority.
	Mixed bool

	last *proto.Envelope
	// roomy says that last is a bundle, and that there is room for all that it can take.
	// Messages then join it unchecked, and unpaid is what they have yet to be charged.
	roomy  bool
	unpaid room.Load
}

func (b *Batch) push(e *proto.Envelope) {
	b.Mixed = b.Mixed || b.last != nil && b.last.Header.Priority != e.Header.Priority
	b.Envelopes.Push(&e.Node)
	b.last = e
}

// Join returns the last bundle, if a small message can join it without being admitted, or
// nil. That spares most messages of a burst an atomic operation. The caller adds its record.
func (o *Outbox) Join(level wire.Level, priority uint8, kind wire.Kind, size int) *proto.Envelope {
	b := &o.batch
	if !b.roomy || b.last.Level != level || !b.last.Takes(priority, kind) {
		return nil
	}
	b.unpaid = b.unpaid.Plus(room.One(size))
	return b.last
}

// pay charges the messages that have joined unchecked. It comes before any decision.
func (o *Outbox) pay() {
	if o.batch.roomy {
		o.payUnpaid()
	}
}

func (o *Outbox) payUnpaid() {
	b := &o.batch
	o.at(b.last.Level).account.Charge(b.unpaid)
	b.Load, b.unpaid, b.roomy = b.Load.Plus(b.unpaid), room.Load{}, false
}

// Bundle returns the bundle that a small message should join, which has been admitted
// at its own level. The caller adds its record.
func (o *Outbox) Bundle(level wire.Level, priority uint8, kind wire.Kind, size int) *proto.Envelope {
	o.batch.Load = o.batch.Load.Plus(room.One(size))
	if e := o.batch.last; e != nil && e.Level == level && e.Takes(priority, kind) {
		account := &o.at(level).account
		o.batch.roomy = account.Held().Plus(proto.FullBundle).Within(o.limit) && account.Budget().HasPlenty(proto.FullBundle)
		return e
	}
	e := o.spares.take()
	e.StartBundle(priority, kind)
	e.Account, e.Level = level, level
	o.batch.push(e)
	return e
}

// Envelope returns an envelope for one message. The caller fills it in, and pushes it.
func (o *Outbox) Envelope() *proto.Envelope {
	e := o.spares.take()
	e.StartMessage()
	return e
}

// Push adds a message that has been admitted.
func (o *Outbox) Push(e *proto.Envelope) {
	o.pay()
	o.batch.Load = o.batch.Load.Plus(room.One(e.Size()))
	o.batch.push(e)
}

// PushSignal adds a signal that has been admitted. It is no message of the application's,
// and so is left out of the batch's load.
func (o *Outbox) PushSignal(e *proto.Envelope) {
	o.pay()
	o.batch.push(e)
}

// Take moves the batch to an empty one.
func (o *Outbox) Take(to *Batch) {
	if o.batch.last != nil {
		o.pay()
		*to, o.batch = o.batch, Batch{}
	}
}

// Finish refunds the room of envelopes that the session is done with, whose tails have
// been reset, and keeps them for later messages.
func (o *Outbox) Finish(envelopes *fairq.FIFO[*proto.Envelope]) {
	var run room.Load // of one account, since each refund is an atomic operation
	weight := 0
	for n := envelopes.Peek(); n != nil; n = n.Next() {
		e := n.Item
		run, weight = run.Plus(e.Load()), weight+weightOf(e)
		if next := n.Next(); next == nil || next.Item.Account != e.Account {
			o.Refund(e.Account, run)
			run = room.Load{}
		}
	}
	if o.spares.bytes < maxSpareBytes {
		o.spares.envelopes.Append(envelopes)
		o.spares.bytes += weight
	}
}

// Shrink lets go of the spare envelopes, for a conn that has fallen quiet.
func (o *Outbox) Shrink() { o.spares = spares{} }

const (
	// maxSpareBytes bounds what a conn keeps for its next messages, give or take a batch.
	maxSpareBytes = 512 << 10
	envelopeBytes = 256
)

// spares are envelopes that have no Tail, kept to be used again.
type spares struct {
	envelopes fairq.FIFO[*proto.Envelope]
	bytes     int
}

func weightOf(e *proto.Envelope) int { return envelopeBytes + cap(e.Head) }

func (s *spares) take() *proto.Envelope {
	n := s.envelopes.Pop()
	if n == nil {
		return proto.NewEnvelope()
	}
	s.bytes -= weightOf(n.Item)
	return n.Item
}
