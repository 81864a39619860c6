package outbox

import (
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/room"
)

// A Batch is the messages that the loop has yet to take.
type Batch struct {
	Envelopes proto.Envelopes
	// Load leaves out signals, which are no messages of the application's.
	Load room.Load
	// Mixed says that they differ in priority.
	Mixed    bool
	priority uint16
}

// Envelope returns an empty envelope. The caller fills it in, and pushes it.
func (o *Outbox) Envelope() *proto.Envelope {
	n := o.spares.envelopes.Pop()
	if n == nil {
		return proto.NewEnvelope()
	}
	o.spares.bytes -= weightOf(n.Item)
	return n.Item
}

// Push adds a message to the batch.
func (o *Outbox) Push(e *proto.Envelope) {
	b := &o.batch
	if !e.Header.Kind.IsSignal() {
		b.Load = b.Load.Plus(room.One(e.Size()))
	}
	if e.Header.Priority != b.priority {
		b.Mixed, b.priority = !b.Envelopes.Empty(), e.Header.Priority
	}
	b.Envelopes.Push(&e.Node)
}

// Empty reports whether the batch is.
func (o *Outbox) Empty() bool { return o.batch.Envelopes.Empty() }

// Take moves the batch to an empty one.
func (o *Outbox) Take(to *Batch) {
	if !o.batch.Envelopes.Empty() {
		*to, o.batch = o.batch, Batch{}
	}
}

// Finish refunds the room of envelopes that have been dropped, and keeps them for later messages.
func (o *Outbox) Finish(envelopes *proto.Envelopes) {
	var loads [accounts]room.Load
	weight := 0
	for n := envelopes.First(); n != nil; n = n.Next() {
		e := n.Item
		loads[e.Account] = loads[e.Account].Plus(room.One(e.Size()))
		weight += weightOf(e)
	}
	for a := OneWay; a < accounts; a++ {
		if loads[a].Messages > 0 {
			o.Refund(a, loads[a])
		}
	}
	if o.spares.bytes+weight <= maxSpareBytes {
		o.spares.envelopes.Append(envelopes)
		o.spares.bytes += weight
	}
}

// Shrink lets go of the spare envelopes, for a conn that has fallen quiet.
func (o *Outbox) Shrink() { o.spares = spares{} }

// maxSpareBytes bounds what a conn keeps for its next messages.
const maxSpareBytes = 1 << 20

// spares are envelopes that are kept to be used again.
type spares struct {
	envelopes proto.Envelopes
	bytes     int
}

func weightOf(e *proto.Envelope) int { return room.Overhead + cap(e.Head) }
