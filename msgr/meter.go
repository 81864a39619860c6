package msgr

import (
	"context"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// This file takes the measurements of Config.MeasureTypes.

// A meter measures the handlers and calls of one loop's conns. Any goroutine may use it.
type meter struct {
	tables *typeTables
	// cell is the loop's place in each row.
	cell int
}

// startMeasuring makes the measuring of calls the innermost middleware. So each attempt of
// one that retries is counted, and a messenger that does not measure pays nothing.
func (m *Messenger) startMeasuring() {
	if !m.config.MeasureTypes {
		return
	}
	m.types = &typeTables{}
	m.types.served.init(m.config.Loops)
	m.types.called.init(m.config.Loops)
	m.config.WrapCall = around(m.config.WrapCall, measureCall)
	m.config.WrapOpen = around(m.config.WrapOpen, measureOpen)
}

func around[F CallFunc | OpenFunc](outer, inner func(F) F) func(F) F {
	if outer == nil {
		return inner
	}
	return func(next F) F { return outer(inner(next)) }
}

// newMeter returns the next loop's meter, or nil if there are no tables.
func (t *typeTables) newMeter() *meter {
	if t == nil {
		return nil
	}
	t.meters++
	return &meter{tables: t, cell: t.meters - 1}
}

func measureCall(next CallFunc) CallFunc {
	return func(ctx context.Context, c *Conn, request *Message) (*Message, error) {
		began := c.messenger.now()
		reply, err := next(ctx, c, request)
		c.worker.meter.called(request.Type, c.messenger.now()-began, err)
		return reply, err
	}
}

// measureOpen is for the streams that fail to open. The rest come to streamEnded.
func measureOpen(next OpenFunc) OpenFunc {
	return func(ctx context.Context, c *Conn, request *Message) (*Stream, error) {
		began := c.messenger.now()
		stream, err := next(ctx, c, request)
		if err != nil {
			c.worker.meter.called(request.Type, c.messenger.now()-began, err)
		}
		return stream, err
	}
}

// streamEnded does nothing on a nil meter.
func (m *meter) streamEnded(k *call, err error) {
	if m != nil {
		m.called(k.messageType, k.stream.conn.messenger.now()-k.since, err)
	}
}

func (m *meter) called(t MessageType, took proto.Time, err error) {
	cell := &m.tables.called.row(t, true)[m.cell]
	cell.took.add(took)
	if err != nil {
		cell.countError(CodeOf(err))
	}
}

// dispatch runs a message's handler as inbound.dispatch does, and times it.
func (m *meter) dispatch(ctx context.Context, in *inbound, handler Dispatcher) {
	c, arrived := in.conn, in.since
	if in.lent {
		arrived = c.worker.now()
	}
	began := c.messenger.now()
	err := handler.Dispatch(ctx, &in.Message)
	ended := c.messenger.now()

	cell := m.servedCell(in.messageType, err == nil || !isOwnUnhandled(err))
	cell.queued.add(began - arrived)
	cell.took.add(ended - began)
	if err != nil {
		in.handlerFailed(err)
	}
}

func (m *meter) servedCell(t MessageType, handled bool) *typeCell {
	return &m.tables.served.row(t, handled)[m.cell]
}

// answered counts an answer of the messenger's own, if that is a failure. So it sees each call
// that fails, whether in its handler, before or after. It does nothing on a nil meter.
func (m *meter) answered(in *inbound, answer *Message, kind wire.Kind) {
	if m == nil || !kind.IsFailure() {
		return
	}
	code := CodeUnknown
	switch status, coded := wire.ParseErrorStatus(answer.Middle); {
	case kind == wire.KindUnhandled:
		code = CodeUnimplemented
	case kind == wire.KindGoingAway:
		code = CodeUnavailable
	case coded:
		code = Code(status.Code)
	}
	m.servedCell(in.messageType, kind != wire.KindUnhandled).countError(code)
}

// failedUnanswered counts the error of a message that is no call. It does nothing on a nil meter.
func (m *meter) failedUnanswered(in *inbound, err error) {
	if m == nil || in.kind == wire.KindRequest {
		return
	}
	code, handled := CodeUnimplemented, !isOwnUnhandled(err)
	if handled {
		code = errorToSend(err).Code
	}
	m.servedCell(in.messageType, handled).countError(code)
}
