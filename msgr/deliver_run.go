package msgr

import (
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// This file is deliver for the usual case, with all that can be done once taken out
// of the loop: a run of bundled messages, which fast dispatchers handle where they lie.

// mayDeliverRun reports whether the first message of a run is such a case.
func (c *Conn) mayDeliverRun(run wire.Records) bool {
	_, fast := c.worker.route(MessageType(run.First().Type()))
	return fast && !c.eventComesFirst() && c.messenger.config.Trace == nil
}

// deliverRun stops when leave bytes are left, after a message that is retained, or
// before one that is not for a fast dispatcher.
func (c *Conn) deliverRun(s *socket, now proto.Time, run wire.Records, leave int) (delivered int) {
	w := c.worker
	in := w.spareInbound()
	in.conn, in.epoch, in.target, in.fast = c, c.loopEpoch, w.dispatcher, true
	at := 0
	for ; at < len(run)-leave && !in.owned; delivered++ {
		var h wire.Header
		record := (*wire.Record)(run[at : at+wire.RecordHeaderSize])
		if record.Get(&h); w.dispatcher == nil {
			if in.target, in.fast = w.route(MessageType(h.Type)); !in.fast {
				break
			}
		}
		front, middle, data := record.Lens()
		in.Front, at = run.Cut(at+wire.RecordHeaderSize, front)
		in.Middle, at = run.Cut(at, middle)
		in.Data, at = run.Cut(at, data)
		in.describe(&h, front+middle+data)
		if c.dispatchFast(in); in.kind == wire.KindRequest && !in.owned {
			in.answerWith(errNoReply)
		}
	}

	taken := wire.Load{Messages: uint64(delivered), Bytes: uint64(at - delivered*wire.RecordHeaderSize)}
	c.counters.MessagesReceived += taken.Messages
	c.counters.BytesReceived += taken.Bytes
	s.link.Took(now, taken)
	if !in.owned {
		in.conn = nil
		c.session.Release(taken)
		return delivered
	}
	c.session.Release(wire.Load{Messages: taken.Messages - 1, Bytes: taken.Bytes - uint64(in.size)})
	w.spare = nil
	in.release()
	c.checkThrottles()
	return delivered
}
