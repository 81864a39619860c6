package msgr

import (
	"context"
	"fmt"
	"time"

	"github.com/asyncmsgr/asyncmsgr/eventloop"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// A call is a goroutine in Conn.Call, or a stream that we have opened. Whoever takes it from
// the conn's table ends it.
type call struct {
	tid      TID
	priority Priority
	// These say what it is, for the list of calls in progress. Since is zero, and left to the
	// conn's timeline, unless it is a stream or has waited for room.
	messageType     MessageType
	since, deadline proto.Time
	// borrowed says that the request's slices and lent Bufs go to the loan, and are not copied.
	borrowed bool
	slices   [3][]byte
	loan     proto.Loan
	// These are nil unless it has a place for its reply's data, or is a stream.
	landing *landing
	stream  *Stream

	// The signal fires once the reply or the error has been set.
	signal eventloop.Signal
	reply  *inbound
	err    error
}

// A CallFunc makes a call, as [Conn.Call] does. See Config.WrapCall.
type CallFunc func(ctx context.Context, c *Conn, request *Message) (*Message, error)

// Call sends a request and waits for the reply, which belongs to the caller, who must
// release it. The context's deadline and its end reach the peer: a request that nobody waits
// for is withdrawn or shed, and a [Concurrent] handler's context ends.
//
// When Call returns, for any cause, the messenger has finished with the request's slices,
// its lent Bufs and its Into.
//
// On a lossless conn a call survives reconnects. It fails at once if the conn
// ends or the peer restarts, with [ErrGoingAway] if the peer is closing, and with
// [ErrUnhandled] or a [*RemoteError] if the peer's dispatcher does not reply. [CodeOf]
// classifies any error. Unless that wraps [ErrNotRun], the call may have run. A reply that
// comes too late is dropped; a Ceph peer's goes to the dispatcher.
//
// Replies do not pass through the dispatch queue, so a dispatcher may Call, and
// should pass its own context. But unless it is concurrent, the conn's later messages wait
// for it meanwhile, a call back from the peer among them. A fast dispatcher may not.
//
// While it waits, the caller's goroutine may run the conn's loop. That can call what
// [Conn.Send] says, for any conn of the loop, but no dispatcher or other callback.
func (c *Conn) Call(ctx context.Context, request *Message) (*Message, error) {
	if wrapped := c.messenger.wrappedCall; wrapped != nil {
		return wrapped(ctx, c, request.forMiddleware())
	}
	return c.call(ctx, request)
}

func (c *Conn) call(ctx context.Context, request *Message) (*Message, error) {
	if callerIsOnLoop() {
		return nil, notRun(errWaitOnLoop)
	}
	spares := &c.messenger.spareCalls
	k := spares.Get().(*call)
	k.offer(request)
	if request.Into.Len() > 0 {
		k.landing = &landing{place: request.Into}
	}
	o := sendOptions{kind: wire.KindRequest, level: levelFor(ctx), call: k, deadline: c.messenger.deadlineOf(ctx)}
	if err := c.submit(ctx, request, &o); err != nil {
		return nil, notRun(err)
	}
	if err := c.worker.loop.Await(ctx, &k.signal, c.driver.service); err != nil {
		c.awaitWithdrawal(ctx, k)
	}
	reply, err, landing := k.reply, k.err, k.landing
	k.reply, k.err, k.landing = nil, nil, nil
	spares.Put(k)
	if landing != nil {
		c.takeBack(landing)
	}
	if err != nil {
		return nil, err
	}
	reply.body.Claim()
	if landing != nil {
		return landing.complete(&reply.Message)
	}
	return &reply.Message, nil
}

func (m *Messenger) now() proto.Time { return time.Since(m.epoch) }

// deadlineOf returns ctx's deadline in the messenger's time, or zero if it has none.
func (m *Messenger) deadlineOf(ctx context.Context) proto.Time {
	deadline, ok := ctx.Deadline()
	if !ok {
		return 0
	}
	return min(max(deadline.Sub(m.epoch), 1), maxDuration)
}

// takeCall removes a call, and returns it if it was still waiting.
func (c *Conn) takeCall(tid TID) *call {
	c.mu.Lock()
	k, _ := c.ours.End(uint64(tid))
	if k != nil && k.stream != nil {
		c.streams.opened--
	}
	c.mu.Unlock()
	c.noteProgress()
	return k
}

// endCall gives a call that has been taken its outcome.
func (d *driver) endCall(k *call, reply *inbound, err error) {
	if k.borrowed {
		d.returnLoan(k)
	}
	if k.stream != nil {
		d.worker.meter.streamEnded(k, err)
		k.stream.end(reply, err)
		d.worker.loop.Readied()
		return
	}
	k.reply, k.err = reply, err
	d.worker.loop.Fire(&k.signal)
}

// answer ends the call that a message answers, and reports whether there is one.
// If so, it has taken over the message.
func (d *driver) answer(m *proto.Incoming, md Metadata) bool {
	k := d.conn.takeCall(TID(m.Header.TID))
	switch {
	case k == nil:
		return false
	case m.Header.Kind.IsFailure():
		err := failureIn(m, md)
		d.discard(m)
		d.endCall(k, nil, err)
	default:
		d.endCall(k, d.keep(m, md, k.landing), nil)
	}
	return true
}

// keep makes a reply, or a stream's message, its reader's own.
func (d *driver) keep(m *proto.Incoming, md Metadata, landing *landing) *inbound {
	var landed []byte
	if m.Landed.Len() > 0 {
		landed = d.landed(m, landing)
	}
	in := d.worker.slabs.inbound()
	in.fill(d, m)
	in.holdReply(in.takeMetadata(md, m.Segments[0]), m.Segments[1], m.Segments[2])
	if !in.counted {
		d.discard(m)
	}
	if landed != nil {
		in.Data = landed
	}
	return in
}

// failureIn returns the error that the peer has sent.
func failureIn(m *proto.Incoming, md Metadata) error {
	switch m.Header.Kind {
	case wire.KindUnhandled:
		return notRun(fmt.Errorf("%w: the peer has none for type %d", ErrUnhandled, m.Header.Type))
	case wire.KindGoingAway:
		return notRun(ErrGoingAway)
	default:
	}
	text := m.Segments[0]
	if md != nil {
		text = wire.SkipMetadata(text)
	}
	e := Error{Code: CodeUnknown, Text: string(text[:min(len(text), maxRemoteError)]), Metadata: md}
	status, ok := wire.ParseErrorStatus(m.Segments[1])
	if details := m.Segments[2]; ok {
		e.Details = append([]byte(nil), details[:min(len(details), MaxDetails)]...)
	}
	if code := Code(status.Code); code != CodeOK && code <= CodeUnauthenticated {
		e.Code = code
	}
	switch {
	case status.NotRun && e.Code == CodeResourceExhausted:
		return notRun(fmt.Errorf("%w: the peer says %q", ErrOverloaded, e.Text))
	case status.NotRun:
		return notRun(fmt.Errorf("msgr: the peer did not run the call: %w", e.Code))
	case e.Code == CodeUnknown && e.Details == nil && md == nil:
		return &RemoteError{Text: e.Text}
	}
	return &RemoteError{Text: e.Text, coded: &e}
}
