package msgr

import (
	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/dispatch"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/room"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// This file takes each received message, on the loop, to a call, a fast dispatcher or the
// dispatch queue.

// deliver passes on a message that the link has just offered.
func (d *driver) deliver(m *proto.Incoming) {
	c, w, h, size := d.conn, d.worker, &m.Header, m.Size()
	d.counters.MessagesReceived++
	d.counters.BytesReceived += uint64(size)
	if w.tracing {
		w.trace(d.traceOf(TraceReceived, h, size))
	}

	// A Ceph peer marks its replies only by their TID.
	unmarked := h.TID > wire.FirstCallTID && !d.session.Peer().Has(wire.ExtCalls)
	switch {
	case (h.Kind.IsAnswer() || unmarked) && d.answer(m):
		d.checkThrottles()
		return
	case h.Kind.IsAnswer():
		d.counters.LateReplies++
		d.discard(m)
		return
	}

	target, fast := w.route(MessageType(h.Type))
	atOnce := fast && c.dispatch.queue.Clear()
	if atOnce && !w.debugging && !d.goingAway {
		d.deliverLent(m, target)
		return
	}
	in := w.inbounds.next()
	in.fill(d, m)
	in.target, in.item.Priority = target, uint8(in.Priority)
	in.hold()
	d.checkThrottles()
	switch {
	case d.goingAway && in.kind == wire.KindRequest && !c.admitsLateCall(in.depth):
		d.refuseCall(in)
	case atOnce:
		defer in.drop(dispatcherRef)
		w.enterCallbacks()
		w.dispatchFast(in)
	case fast:
		in.item.Class = dispatch.Fast
		fallthrough
	default:
		c.dispatch.queue.Push(&in.item)
	}
}

// discard gives back the room and the memory of a message that nothing holds.
func (d *driver) discard(m *proto.Incoming) {
	d.releaseAtOnce(m.Header.Level, room.One(m.Size()))
	m.Body.Release()
	m.Body = chunkpool.Buf{}
}

// deliverLent runs a fast dispatcher on a message where it lies.
func (d *driver) deliverLent(m *proto.Incoming, target Dispatcher) {
	in := d.worker.lend()
	in.fill(d, m)
	in.target = target
	defer d.takeBack(in, room.One(in.size()))
	d.worker.dispatchFast(in)
}

// lend returns the inbound for the next messages that fast dispatchers handle where they lie.
func (w *worker) lend() *inbound {
	if w.lent == nil {
		w.lent = w.inbounds.next()
	}
	w.lent.lent = true
	w.enterCallbacks()
	return w.lent
}

// takeBack follows the messages that were lent in one inbound. All but the last are done
// with. It is deferred, since a dispatcher may end its goroutine.
func (d *driver) takeBack(in *inbound, lent room.Load) {
	if in.lent {
		if in.kind == wire.KindRequest {
			in.answerWith(errNoReply)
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
	d.worker.lent = nil
	d.releaseAtOnce(in.level, lent.Minus(room.One(in.size())))
	in.drop(dispatcherRef)
	d.checkThrottles()
}

// dispatchDeferred runs the fast dispatchers that were waiting for an event's handler.
func (d *driver) dispatchDeferred() {
	var item *dispatch.Item[*inbound]
	defer func() {
		if item != nil { // Its dispatcher has called runtime.Goexit.
			d.conn.finishQueued(item.Value)
			d.wake.Post()
		}
	}()
	for item = d.conn.dispatch.queue.NextFast(); item != nil; item = d.conn.dispatch.queue.NextFast() {
		d.worker.enterCallbacks()
		d.worker.dispatchFast(item.Value)
		d.conn.finishQueued(item.Value)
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
	in.fail(o, "the call did not run: the conn is going away")
	in.drop(dispatcherRef)
}
