package msgr

import (
	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/dispatch"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/room"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// This file takes each received message, on the loop, to a call, a stream, a dispatcher or
// the dispatch queue.

// deliver passes on a message that the link has just offered.
func (d *driver) deliver(m *proto.Incoming) {
	c, w, h, size := d.conn, d.worker, &m.Header, m.Size()
	if h.Kind.IsSignal() {
		d.takeSignal(m)
		return
	}
	d.counters.MessagesReceived++
	d.counters.BytesReceived += uint64(size)
	if w.tracing {
		w.trace(d.traceOf(TraceReceived, h, size))
	}
	var md Metadata
	if h.Kind.HasMetadata() {
		var err error
		if md, _, err = wire.ParseMetadata(m.Segments[0]); err != nil {
			d.reject(m, err)
			return
		}
		h.Kind = h.Kind.Base()
	}

	// A Ceph peer marks its replies only by their TID.
	unmarked := h.TID > wire.FirstCallTID && !d.session.Peer().Has(wire.ExtCalls)
	switch {
	case (h.Kind.IsAnswer() || unmarked) && d.answer(m, md):
		d.checkThrottles()
		return
	case h.Kind.IsAnswer(), unmarked && m.Landed.Len() > 0:
		d.counters.LateReplies++
		d.discard(m)
		return
	case h.Kind.InCall():
		d.deliverToStream(m, md)
		return
	}

	target, where := w.route(MessageType(h.Type))
	opens, unblocked := h.Kind == wire.KindOpen, c.dispatch.queue.Clear()
	if where.fast && unblocked && !w.debugging && !d.goingAway && !opens && md == nil {
		d.deliverLent(m, target)
		return
	}
	if opens {
		h.Kind = wire.KindRequest
	}
	alone := w.slabs.runOfOne()
	in := &alone[0]
	in.fill(d, m)
	in.hold(in.takeMetadata(md, m.Segments[0]), m.Segments[1], m.Segments[2])
	d.noteHeld(in.level, room.One(size))
	d.checkThrottles()
	switch {
	case d.goingAway && in.kind == wire.KindRequest && !c.admitsLateCall(in.depth):
		d.refuseCall(in)
	case opens && !c.startStream(in):
		in.refuse(errTooManyStreams)
		in.drop(dispatcherRef)
	case unblocked && where.pool != nil:
		d.addJob(in, where.pool, target, !d.goingAway)
	case unblocked && where.fast:
		defer in.drop(dispatcherRef)
		w.enterCallbacks()
		w.dispatchFast(in, target)
	default:
		d.enqueue(alone, size, target, where)
	}
}

// enqueue puts messages of one priority, and of so many bytes in all, in the dispatch queue.
func (d *driver) enqueue(messages []inbound, bytes int, handler Dispatcher, where placement) {
	item := d.worker.slabs.parcel()
	item.Value.messages, item.Value.handler = messages, handler
	item.Count, item.Size, item.Priority = uint32(len(messages)), uint32(bytes/len(messages)), uint8(messages[0].Priority)
	if where != (placement{}) {
		item.Class, item.Value.pool = dispatch.Fast, where.pool
	}
	d.conn.dispatch.queue.Push(item)
}

// reject ends the conn over a message that makes no sense. It has been counted as received,
// so a new socket would go on without it.
func (d *driver) reject(m *proto.Incoming, cause error) {
	d.discard(m)
	d.session.End(cause)
}

// discard gives back the room and the memory of a message that nothing holds.
func (d *driver) discard(m *proto.Incoming) {
	d.releaseAtOnce(m.Header.Level, room.One(m.Size()))
	m.Body.Release()
	m.Landed.Release()
	m.Body, m.Landed = chunkpool.Buf{}, chunkpool.Buf{}
}

// deliverLent runs a fast dispatcher on a message where it lies.
func (d *driver) deliverLent(m *proto.Incoming, target Dispatcher) {
	in := d.worker.lend()
	in.fill(d, m)
	in.point(m.Segments[0], m.Segments[1], m.Segments[2])
	defer d.takeBack(in, room.One(in.size()))
	d.worker.dispatchFast(in, target)
}

// lend returns the inbound for the next messages that fast dispatchers handle where they lie.
func (w *worker) lend() *inbound {
	s := &w.slabs
	if s.lent == nil {
		s.lent = s.inbound()
	}
	s.lent.lent = true
	w.enterCallbacks()
	return s.lent
}

// takeBack follows the messages that were lent in one inbound. All but the last are done
// with. It is deferred, since a dispatcher may end its goroutine.
func (d *driver) takeBack(in *inbound, lent room.Load) {
	if in.lent {
		if in.kind == wire.KindRequest {
			in.answerByDefault()
			in.deadline = 0
		}
		in.lent = false
		if in.body.Len() > 0 {
			in.body.Release()
			in.body = chunkpool.Buf{}
		}
		d.releaseAtOnce(in.level, lent)
		return
	}
	// It was retained.
	d.worker.slabs.lent = nil
	d.releaseAtOnce(in.level, lent.Minus(room.One(in.size())))
	in.drop(dispatcherRef)
	d.checkThrottles()
}

// dispatchDeferred starts the fast and concurrent dispatchers that were waiting for an
// event's handler.
func (d *driver) dispatchDeferred() {
	var item *queued
	defer func() {
		if item != nil { // Its dispatcher has called runtime.Goexit.
			d.conn.finishQueued(item)
			d.wake.Post()
		}
	}()
	for item = d.conn.dispatch.queue.NextFast(); item != nil; item = d.conn.dispatch.queue.NextFast() {
		p := &item.Value
		switch in := p.current(); {
		case p.pool != nil:
			d.addJob(in, p.pool, p.handler, true)
			d.conn.dispatch.queue.Done(item.Class)
			continue
		case in.unwanted():
			in.shed()
		default:
			d.worker.enterCallbacks()
			d.worker.dispatchFast(in, p.handler)
		}
		d.conn.finishQueued(item)
	}
}

// admitsLateCall reports whether a conn that is going away still runs a call of the
// peer's. It does if the call may be nested in one that has begun.
func (c *Conn) admitsLateCall(depth wire.Depth) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.life.stage == stageGoingAway {
		return uint32(depth) >= max(c.messenger.admittedDepth.Load(), 1)
	}
	return c.life.stage == stageClosing && c.nestedInACallLocked(depth)
}

// nestedInACallLocked reports whether a call of the depth could be part of one that is in
// progress. A closing conn admits only those, so its shallowest call only gets deeper.
func (c *Conn) nestedInACallLocked(depth wire.Depth) bool {
	return c.ours.ShallowerThan(depth) || c.theirs.ShallowerThan(depth)
}

// refuseCall answers at once, even when the conn is only delivering its last messages: the
// caller may be a handler that holds the room which those wait for. After the goodbye, that
// is the answer.
func (d *driver) refuseCall(in *inbound) {
	o := sendOptions{kind: wire.KindError, refusal: !d.session.WroteAll()}
	if d.session.Peer().Has(wire.ExtLevels) {
		o.kind = wire.KindGoingAway
	}
	in.answered.Store(true)
	in.sendOwnAnswer(&Message{Front: []byte("the call did not run: the conn is going away")}, o)
	in.drop(dispatcherRef)
}
