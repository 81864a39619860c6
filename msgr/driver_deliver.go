package msgr

import (
	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/heapbuf"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/room"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// This file takes each message that arrives to what it is for: a call of ours, a stream, or the inbox.

// deliver passes on a message that the link has just offered.
func (d *driver) deliver(now proto.Time, m *proto.Incoming) {
	h := &m.Header
	if h.Kind.IsSignal() {
		d.takeSignal(now, m)
		return
	}
	d.counters.MessagesReceived++
	d.counters.BytesReceived += uint64(m.Size())
	var md Metadata
	if h.Kind.HasMetadata() && !m.Discarded {
		var err error
		if md, _, err = wire.ParseMetadata(m.Segments[0]); err != nil {
			d.reject(m, err)
			return
		}
	}
	if d.worker.tracing {
		d.traceReceived(m, md)
	}
	switch h.Kind = h.Kind.Base(); {
	case !h.Kind.InCall():
		d.inbox.receive(m, md)
	case h.Kind.IsAnswer():
		d.calls.answer(now, m, md)
	default:
		if err := d.streamOf(h).arrive(m, md); err != nil {
			d.reject(m, err)
		}
	}
	d.checkRoom()
}

// reject ends the conn over a message that makes no sense. It has been counted as received,
// so a new socket would go on without it.
func (d *driver) reject(m *proto.Incoming, cause error) {
	if !m.Header.Kind.InCall() {
		d.intake.Release(m.Header.Level, room.One(m.Size()))
	}
	m.Release()
	d.session.End(cause)
}

// streamOf returns the stream that a message or a signal is for, or nil.
func (d *driver) streamOf(h *wire.Header) *Stream {
	if h.Kind.FromCaller() {
		if r, ok := d.inbox.requests.Find(h.TID); ok && r.in.epoch == d.epoch {
			return r.stream
		}
	} else if k, ok := d.calls.table.FindOldest(h.TID); ok {
		return k.stream
	}
	return nil
}

// takeSignal acts on what the peer says of a call.
func (d *driver) takeSignal(now proto.Time, m *proto.Incoming) {
	h := &m.Header
	if m.Discarded {
		m.Release()
		return
	}
	amount, err := wire.ParseLoad(m.Segments[0])
	m.Release()
	switch signal := wire.Signal(h.Type); {
	case err != nil:
	case signal != wire.SignalCancel && signal != wire.SignalExpired:
		err = d.streamOf(h).hear(signal, room.FromWire(amount))
	case h.Kind.FromCaller():
		d.collect(now) // Its answer may be in the outbox.
		d.inbox.callerGaveUp(now, h)
	}
	if err != nil {
		d.reject(m, err)
	}
}

// provideMemory gives the session the memory that a large message needs. One for a dispatcher goes
// in the pool. What belongs to a call is its reader's own, and gets none if there is no reader.
func (d *driver) provideMemory() {
	in := &d.session.Receiver
	need := in.Need()
	h := need.Header
	if !h.Kind.InCall() {
		in.Provide(d.worker.allocate(need.Buffer))
		return
	}
	landable := 0
	if need.Landable && d.socket.borrower != nil {
		landable = need.Data
	}
	var place chunkpool.Buf
	var wanted bool
	if !h.Kind.IsAnswer() {
		var err error
		if place, wanted, err = d.streamOf(h).expect(need, landable); err != nil {
			d.session.End(err)
			return
		}
	} else if k, ok := d.calls.table.FindOldest(h.TID); ok {
		if wanted = true; k.landing != nil && h.Kind.Base() == wire.KindReply {
			d.conn.mu.Lock()
			place = k.landing.lendLocked(landable)
			d.conn.mu.Unlock()
		}
	}
	switch {
	case !wanted:
		in.Refuse()
	case place.Len() > 0:
		in.Land(heapbuf.Get(need.Before), place)
	default:
		in.Provide(heapbuf.Get(need.Buffer))
	}
}
