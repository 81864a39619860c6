package msgr

import (
	"context"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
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
func (m *meter) streamEnded(k *call, now proto.Time, err error) {
	if m != nil {
		m.called(k.messageType, now-k.since, err)
	}
}

func (m *meter) called(t MessageType, took proto.Time, err error) {
	cell := &m.tables.called.row(t, true)[m.cell]
	cell.took.add(took)
	if err != nil {
		cell.countError(CodeOf(err))
	}
}

// dispatch runs a request's handler, and times it.
func (m *meter) dispatch(ctx context.Context, r *request) error {
	messenger := r.in.conn.messenger
	began := messenger.now()
	err := r.handler.Dispatch(ctx, &r.in.Message)
	ended := messenger.now()

	cell := m.servedCell(r.messageType, err == nil || !isOwnUnhandled(err))
	cell.queued.add(began - r.arrivedAt)
	cell.took.add(ended - began)
	return err
}

func (m *meter) servedCell(t MessageType, handled bool) *typeCell {
	return &m.tables.served.row(t, handled)[m.cell]
}

// failed counts a message that has failed: in its handler, before or after. It does nothing on a nil meter.
func (m *meter) failed(r *request, code Code, handled bool) {
	if m != nil {
		m.servedCell(r.messageType, handled).countError(code)
	}
}
