package msgr

import (
	"errors"
	"fmt"

	"github.com/asyncmsgr/asyncmsgr/eventloop"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/calls"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/fairq"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/outbox"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/room"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// A call is one of ours: a goroutine in Conn.Call, or a stream that we have opened.
type call struct {
	entry  fairq.Node[*call]
	ticket proto.Ticket
	// These are set as its request is queued, but for since, which the loop sets.
	tid             TID
	priority        Priority
	depth           wire.Depth
	messageType     MessageType
	failFast        bool
	since, deadline proto.Time
	// front is the start of its request's, if that is an RPC, which reports know by it.
	front []byte
	// These are nil unless it has a place for its reply's data, or is a stream.
	landing *landing
	stream  *Stream

	// The signal fires once the reply or the error has been set.
	signal eventloop.Signal
	reply  *received
	err    error
}

// CallID implements [calls.Call].
func (k *call) CallID() uint64 { return uint64(k.tid) }

// ourCalls are those of a conn that have not ended. They belong to the loop, so of an answer, a
// reset and a caller who gives up, the first to get there ends the call.
type ourCalls struct {
	driver *driver
	table  calls.Table[*call]
	// lastEarly is the last that had started when the conn began to go away.
	lastEarly TID
	// overlap says that the last to start had company, so that requests may share a write.
	overlap bool
}

// Any implements [proto.Calls].
func (o *ourCalls) Any() bool { return o.table.Len() > 0 }

// Awaits implements [proto.Calls].
func (o *ourCalls) Awaits(tid uint64) bool {
	_, ok := o.table.FindOldest(tid)
	return ok
}

// add takes over the calls that have been started.
func (o *ourCalls) add(now proto.Time, started *fairq.List[*call]) {
	for n := started.Pop(); n != nil; n = started.Pop() {
		n.Item.since = now
		o.overlap = o.Any()
		o.table.Add(n)
	}
}

// answer ends the call that a message answers.
func (o *ourCalls) answer(now proto.Time, m *proto.Incoming, md Metadata) {
	d := o.driver
	switch k, ok := o.table.FindOldest(m.Header.TID); {
	case !ok || m.Discarded:
		d.counters.LateReplies++
		m.Release()
	case m.Header.Kind == wire.KindError:
		err := failureIn(m, md)
		m.Release()
		o.end(now, k, nil, err)
	default:
		reply := newReply(d, m, md)
		if m.Landed.Len() > 0 {
			k.landing.landed(d.conn, m)
		}
		o.end(now, k, reply, nil)
	}
}

// end gives a call its outcome, and leaves nothing of it in the session.
func (o *ourCalls) end(now proto.Time, k *call, reply *received, err error) {
	d := o.driver
	o.table.Remove(&k.entry)
	d.session.Withdraw(now, &k.ticket, false)
	if k.stream != nil {
		d.worker.meter.streamEnded(k, now, err)
		k.stream.end(reply, err)
		k.stream.dropTraffic(now)
		d.worker.loop.Readied()
		return
	}
	if reply == nil {
		d.session.Receiver.Discard(wire.TransferID{From: wire.KindHandlerData, TID: uint64(k.tid)})
	}
	if k.reply, k.err = reply, err; o.overlap {
		d.worker.loop.Fire(&k.signal)
	} else {
		d.worker.loop.FireSolo(&k.signal)
	}
}

// withdraw takes a call's request back, or else tells the peer to stop.
func (o *ourCalls) withdraw(now proto.Time, k *call, cause error, signal wire.Signal) {
	d := o.driver
	if d.session.Withdraw(now, &k.ticket, false); k.ticket.Seq() == 0 {
		cause = notRun(cause)
	} else if !d.peerIsCeph {
		var one proto.Envelopes
		one.Push(&newSignal(proto.NewEnvelope(), wire.KindCallerSignal, k.tid, k.priority, signal, room.Load{}).Node)
		d.session.Sender.Queue(now, &one, false)
	}
	o.end(now, k, nil, cause)
}

// newSignal makes an empty envelope that of a signal.
func newSignal(e *proto.Envelope, kind wire.Kind, tid TID, priority Priority, signal wire.Signal, amount room.Load) *proto.Envelope {
	e.Header = wire.Header{Kind: kind, TID: uint64(tid), Type: uint16(signal), Priority: uint16(priority)}
	e.Account, e.Deadline, e.Lens, e.Head = outbox.Uncharged, 0, wire.Lens{wire.LoadSize}, amount.Wire().Append(e.Head)
	return e
}

// refuse ends a call whose request the session will not send.
func (o *ourCalls) refuse(now proto.Time, refusal proto.Refusal) {
	if k, ok := o.table.Find(refusal.TID); ok {
		err := fmt.Errorf("msgr: %w", refusal.Err)
		if errors.Is(err, proto.ErrTooDeep) {
			err = fmt.Errorf("%w: %w", ErrOverloaded, refusal.Err)
		}
		o.end(now, k, nil, notRun(err))
	}
}

// failAll ends the calls of a session that is over. A peer that has said goodbye runs nothing
// beyond what that acknowledges.
func (o *ourCalls) failAll(now proto.Time, cause error) {
	saidGoodbye := errors.Is(cause, ErrPeerClosed)
	for k := range o.table.All {
		switch seq := k.ticket.Seq(); {
		case saidGoodbye && (seq == 0 || seq > o.driver.session.Sender.Acked()):
			o.end(now, k, nil, notRun(resetError(ErrGoingAway)))
		default:
			o.end(now, k, nil, &callError{cause, seq == 0})
		}
	}
}

// unfinished returns the least depth of the calls, or wire.Depths, and whether one of them had
// started when the conn began to go away.
func (o *ourCalls) unfinished() (shallowest wire.Depth, early bool) {
	shallowest = wire.Depths
	for k := range o.table.All {
		early = early || k.tid <= o.lastEarly
		if shallowest = min(shallowest, k.depth); shallowest == 0 {
			break
		}
	}
	return shallowest, early
}

// failureIn returns the error that the peer has sent.
func failureIn(m *proto.Incoming, md Metadata) error {
	text, status, details := m.Segments[0], wire.ParseErrorStatus(m.Segments[1]), m.Segments[2]
	if md != nil {
		text = wire.SkipMetadata(text)
	}
	e := Error{Code: CodeUnknown, Text: string(text[:min(len(text), maxRemoteError)]), Metadata: md}
	switch status.Refusal {
	case wire.RefusedUnhandled:
		return notRun(fmt.Errorf("%w: the peer has none for type %d", ErrUnhandled, m.Header.Type))
	case wire.RefusedGoingAway:
		return notRun(ErrGoingAway)
	case wire.RefusedOverloaded:
		return notRun(fmt.Errorf("%w: the peer says %q", ErrOverloaded, e.Text))
	}
	e.Details = append([]byte(nil), details[:min(len(details), MaxDetails)]...)
	if code := Code(status.Code); code != CodeOK && code <= CodeUnauthenticated {
		e.Code = code
	}
	return &RemoteError{Text: e.Text, cause: &e}
}
