package msgr

import (
	"context"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/insight"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
)

// This file takes the measurements of Config.MeasureTypes.

// A meter measures the handlers and calls of one loop's conns. Any goroutine may use it.
type meter struct {
	messenger *Messenger
	// cell is the loop's place in each row.
	cell int
}

// startMeasuring makes the measuring of calls the innermost middleware. So each attempt of
// one that retries is counted, and a messenger that does not measure pays nothing.
func (m *Messenger) startMeasuring() {
	if !m.config.MeasureTypes {
		return
	}
	var named []uint16
	for t := range m.config.TypeNames {
		named = append(named, uint16(t))
	}
	m.served, m.called = insight.NewTable(m.config.Loops, named), insight.NewTable(m.config.Loops, named)
	m.config.WrapCall = around(m.config.WrapCall, measureCall)
	m.config.WrapOpen = around(m.config.WrapOpen, measureOpen)
}

func around[F CallFunc | OpenFunc](outer, inner func(F) F) func(F) F {
	if outer == nil {
		return inner
	}
	return func(next F) F { return outer(inner(next)) }
}

// newMeter returns the next loop's meter, or nil if nothing is measured.
func (m *Messenger) newMeter() *meter {
	if !m.config.MeasureTypes {
		return nil
	}
	return &meter{messenger: m, cell: len(m.workers)}
}

func measureCall(next CallFunc) CallFunc {
	return func(ctx context.Context, c *Conn, request *Message) (*Message, error) {
		began := c.messenger.now()
		reply, err := next(ctx, c, request)
		took := c.messenger.now() - began
		c.worker.meter.called(request.Type, request.Front, took, err)
		c.tally.endedCalls.Add(1)
		c.tally.callTime.Add(uint64(took.Microseconds()))
		return reply, err
	}
}

// measureOpen is for the streams that fail to open. The rest come to streamEnded.
func measureOpen(next OpenFunc) OpenFunc {
	return func(ctx context.Context, c *Conn, request *Message) (*Stream, error) {
		began := c.messenger.now()
		stream, err := next(ctx, c, request)
		if err != nil {
			c.worker.meter.called(request.Type, request.Front, c.messenger.now()-began, err)
		}
		return stream, err
	}
}

// streamEnded does nothing on a nil meter.
func (m *meter) streamEnded(k *call, now proto.Time, err error) {
	if m != nil {
		m.called(k.messageType, k.front, now-k.since, err)
	}
}

func (m *meter) called(t MessageType, front []byte, took proto.Time, err error) {
	cell := &m.messenger.called.Row(uint16(t), insight.Method(t, front), true)[m.cell]
	cell.Took.Add(took)
	if err != nil {
		countError(cell, CodeOf(err))
	}
}

// dispatch runs a request's handler, and times it.
func (m *meter) dispatch(ctx context.Context, r *request) error {
	began := m.messenger.now()
	err := r.handler.Dispatch(ctx, &r.in.Message)
	ended := m.messenger.now()

	cell := m.servedCell(r, CodeOf(err) != CodeUnimplemented)
	cell.Queued.Add(began - r.arrivedAt)
	cell.Took.Add(ended - began)
	return err
}

// failed counts a message that has failed: in its handler, before or after. It does nothing on a nil meter.
func (m *meter) failed(r *request, code Code) {
	if m != nil {
		// A type has found its handler by now, but only that can tell whether a method is real.
		countError(m.servedCell(r, code != CodeUnimplemented && (r.handlerRan() || !insight.IsRPC(r.in.messageType))), code)
	}
}

func (m *meter) servedCell(r *request, isReal bool) *insight.Cell {
	return &m.messenger.served.Row(uint16(r.in.messageType), insight.Method(r.in.messageType, r.rpcFront()), isReal)[m.cell]
}

func countError(cell *insight.Cell, code Code) {
	if int(code) >= len(cell.Errors) {
		code = CodeUnknown
	}
	cell.Errors[code].Add(1)
}
