package msgr

import (
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/room"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// This file is deliver for the usual case, with all that can be done once taken out
// of the loop: a run of bundled messages, which fast dispatchers handle where they lie.

// mayDeliverRun reports whether the first message of a run is such a case.
func (d *driver) mayDeliverRun(run wire.Records) bool {
	w := d.worker
	_, where := w.route(MessageType(run.First().Type()))
	return where.fast && d.conn.dispatch.queue.Clear() && !w.tracing && !w.debugging && !d.goingAway
}

// deliverRun stops when leave bytes are left, after a message that is retained, or
// before one that is not for a fast dispatcher.
func (d *driver) deliverRun(now proto.Time, run wire.Records, leave int) (delivered int) {
	w, link := d.worker, d.socket.link
	in := w.lend()
	in.place(d, link.RunLevel())
	in.target = w.dispatcher
	at := 0
	defer func() {
		taken := room.Load{Messages: delivered, Bytes: at - delivered*wire.RecordHeaderSize}
		d.counters.MessagesReceived += uint64(taken.Messages)
		d.counters.BytesReceived += uint64(taken.Bytes)
		link.Took(now, taken)
		d.takeBack(in, taken)
	}()
	for next := 0; next < len(run)-leave && in.lent; {
		var h wire.Header
		record := (*wire.Record)(run[next : next+wire.RecordHeaderSize])
		record.Get(&h)
		if w.dispatcher == nil {
			target, where := w.route(MessageType(h.Type))
			if !where.fast {
				break
			}
			in.target = target
		}
		front, middle, data := record.Lens()
		in.Front, next = run.Cut(next+wire.RecordHeaderSize, front)
		in.Middle, next = run.Cut(next, middle)
		in.Data, next = run.Cut(next, data)
		in.describe(&h, front+middle+data)
		at, delivered = next, delivered+1
		w.dispatchFast(in)
		if in.kind == wire.KindRequest && in.lent {
			in.answerByDefault()
		}
	}
	return delivered
}
