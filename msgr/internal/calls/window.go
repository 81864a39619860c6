package calls

import "github.com/asyncmsgr/asyncmsgr/msgr/internal/room"

// This file is the flow control of one direction of a stream. It is apart from the conn's,
// whose room a stream's message gives up as it arrives. So a stalled stream holds up no other.
//
//	Outflow                           Inflow
//	        ◀──────────── window ──           as the reader takes messages
//	        ── messages ─────────▶
//	        ── want ─────────────▶            if the next one does not fit
//
// All amounts count from the start of the stream.

// StandingWindow is what a stream's reader always has room for.
var StandingWindow = room.Load{Bytes: 64 << 10, Messages: 256}

// MaxWindow is the most that a window grows to.
var MaxWindow = room.Load{Bytes: 8 << 20, Messages: 4096}

// windowSteps is the part of a window that must be free before it is offered again.
const windowSteps = 4

// An Outflow is the sending end: sent <= limit. The zero value may send nothing.
type Outflow struct {
	sent, limit room.Load
	// asked says that the reader knows of the message that waits.
	asked bool
}

// Started reports whether the reader has given any room.
func (o *Outflow) Started() bool { return o.limit.Messages > 0 }

// Raise takes the reader's new limit.
func (o *Outflow) Raise(limit room.Load) { o.limit = o.limit.Max(limit) }

// Take takes room for a message of between least and most bytes, as large as it can be.
func (o *Outflow) Take(least, most int) (size int, ok bool) {
	left := o.limit.Minus(o.sent)
	if !room.One(least).Within(left) {
		return 0, false
	}
	size = min(most, left.Bytes)
	o.sent, o.asked = o.sent.Plus(room.One(size)), false
	return size, true
}

// Untake undoes Take, for a message that was not sent after all.
func (o *Outflow) Untake(size int) { o.sent = o.sent.Minus(room.One(size)) }

// Ask reports, once for each message, that the reader should be told that it waits.
func (o *Outflow) Ask() bool {
	ask := o.Started() && !o.asked
	o.asked = o.asked || ask
	return ask
}

// An Inflow is the receiving end: read <= received <= limit.
type Inflow struct {
	read, received, limit room.Load
	// lease is what the window has beyond StandingWindow, from a budget that streams share.
	lease room.Account
	// need is the limit that would let the sender's waiting message go.
	need room.Load
	// starved says that the sender has had to wait since the window last grew.
	starved bool
}

// NewInflow returns an inflow whose sender knows of the limit.
func NewInflow(budget *room.Budget, limit room.Load) Inflow {
	return Inflow{limit: limit, lease: room.NewAccount(budget)}
}

// Limit returns how much the sender has been offered.
func (in *Inflow) Limit() room.Load { return in.limit }

// Arrive counts a message, and reports whether the sender had room for it.
func (in *Inflow) Arrive(size int) bool {
	in.received = in.received.Plus(room.One(size))
	return in.received.Within(in.limit)
}

// Read counts a message that the reader has taken.
func (in *Inflow) Read(size int) { in.read = in.read.Plus(room.One(size)) }

// Want notes a message that waits at the sender. One that the window could never hold makes
// it grow, so that two ends that both send before they receive get a little way.
func (in *Inflow) Want(size int) {
	in.need, in.starved = in.received.Plus(room.One(size)), true
	if size <= MaxWindow.Bytes {
		in.grow(room.One(size))
	}
}

func (in *Inflow) window() room.Load { return StandingWindow.Plus(in.lease.Held()) }

func (in *Inflow) grow(to room.Load) {
	if more := to.Min(MaxWindow).Minus(in.window()).Max(room.Load{}); !more.IsZero() {
		in.lease.TakeSpare(more)
	}
}

// Review returns a new limit, if one is worth sending. Idle says that the reader waits, with
// nothing left to take. Such a reader is always offered the next message, however large.
func (in *Inflow) Review(idle bool) (limit room.Load, due bool) {
	if idle && in.starved {
		in.starved = false
		in.grow(in.window().Plus(in.window()))
	}
	return in.offer(in.read.Plus(in.window()), idle)
}

// ReviewFor is Review for an idle reader that sets the pace, with a buffer of so many bytes.
func (in *Inflow) ReviewFor(bytes int) (limit room.Load, due bool) {
	limit = in.read.Plus(room.Load{Bytes: bytes, Messages: in.window().Messages})
	if limit.Bytes > in.limit.Bytes {
		in.need = in.need.Max(limit)
	}
	return in.offer(limit, true)
}

func (in *Inflow) offer(limit room.Load, idle bool) (_ room.Load, due bool) {
	if idle {
		limit = limit.Max(in.need)
	}
	limit = limit.Max(in.limit)
	unblocks := !in.need.Within(in.limit) && in.need.Within(limit)
	if !unblocks && limit.Minus(in.limit).Within(in.window().Div(windowSteps)) {
		return in.limit, false
	}
	in.limit = limit
	return limit, true
}

// Close gives the lease back.
func (in *Inflow) Close() {
	if held := in.lease.Held(); !held.IsZero() {
		in.lease.Give(held)
	}
}
