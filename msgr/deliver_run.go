package msgr

import (
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/room"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// This file is deliver for the usual case, with all that can be done once taken out of the
// loop: a run of bundled messages, for a fast dispatcher or a plain one.

// deliverRun delivers the first messages of a run, and returns how many. It stops when leave
// bytes are left, if not before. If it takes none, the first is for deliver.
func (d *driver) deliverRun(now proto.Time, run wire.Records, leave int) (delivered int) {
	w := d.worker
	if w.tracing || d.goingAway {
		return 0
	}
	switch handler, where := w.route(MessageType(run.First().Type())); {
	case where.fast && d.conn.dispatch.queue.Clear() && !w.debugging:
		return d.lendRun(now, run, leave, handler)
	case where == placement{} && d.peerHasLevels: // Any other peer may have to be paused at any message.
		return d.enqueueRun(now, run, leave, handler)
	}
	return 0
}

// lendRun runs fast dispatchers on the messages where they lie. It stops after one that is
// retained, or before one that is not for a fast dispatcher.
func (d *driver) lendRun(now proto.Time, run wire.Records, leave int, handler Dispatcher) (delivered int) {
	w, link := d.worker, d.socket.link
	in := w.lend()
	in.place(d, link.RunLevel())
	at := 0
	defer func() { d.takeBack(in, d.tookRun(now, link, delivered, at)) }()
	for at < len(run)-leave && in.lent {
		var h wire.Header
		run[at:].First().Get(&h)
		if w.dispatcher == nil && at > 0 {
			next, where := w.route(MessageType(h.Type))
			if !where.fast {
				break
			}
			handler = next
		}
		front, middle, data, next := run.Payload(at)
		in.point(front, middle, data)
		in.describe(&h, len(front)+len(middle)+len(data))
		at, delivered = next, delivered+1
		w.dispatchFast(in, handler)
		if in.kind == wire.KindRequest && in.lent {
			in.answerByDefault()
		}
	}
	return delivered
}

// enqueueRun gives the dispatch queue one parcel: of the messages that have the first's priority
// and handler, as far as its slab goes.
func (d *driver) enqueueRun(now proto.Time, run wire.Records, leave int, handler Dispatcher) (delivered int) {
	w, link, first := d.worker, d.socket.link, run.First()
	free, level, at := w.slabs.freeInbounds(), link.RunLevel(), 0
	for at < len(run)-leave && delivered < len(free) {
		record := run[at:].First()
		if record.Priority() != first.Priority() || w.dispatcher == nil && record.Type() != first.Type() {
			break
		}
		var h wire.Header
		record.Get(&h)
		in := &free[delivered]
		front, middle, data, next := run.Payload(at)
		in.place(d, level)
		in.describe(&h, len(front)+len(middle)+len(data))
		in.hold(front, middle, data)
		at, delivered = next, delivered+1
	}
	if delivered > 0 {
		w.slabs.takeInbounds(delivered)
		load := d.tookRun(now, link, delivered, at)
		d.noteHeld(level, load)
		d.enqueue(free[:delivered], load.Bytes, handler, placement{})
	}
	return delivered
}

// tookRun counts the first messages of the link's run, whose records end at an offset.
func (d *driver) tookRun(now proto.Time, link *proto.Link, messages, end int) room.Load {
	taken := room.Load{Messages: messages, Bytes: end - messages*wire.RecordHeaderSize}
	d.counters.MessagesReceived += uint64(taken.Messages)
	d.counters.BytesReceived += uint64(taken.Bytes)
	link.Took(now, taken)
	return taken
}
