package msgr

import (
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/room"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// This file gives streams their messages and signals, on the loop. Those for a stream that has
// ended are dropped.

var errBeyondWindow = wire.Malformed("the peer sent a stream more than its window holds")

// streamOfLocked returns the stream that a message or a signal is for, or nil.
func (c *Conn) streamOfLocked(h *wire.Header) *Stream {
	switch h.Kind.Base() {
	case wire.KindCallerData, wire.KindCallerSignal:
		return c.streams.theirs[TID(h.TID)]
	case wire.KindHandlerData, wire.KindHandlerSignal:
		if k, ok := c.ours.Find(h.TID); ok {
			return k.stream
		}
	default:
	}
	return nil
}

func (d *driver) deliverToStream(m *proto.Incoming, md Metadata) {
	if m.Landed.Len() > 0 {
		d.landInStream(m)
		return
	}
	c, size := d.conn, m.Size()
	in := d.keep(m, md, nil)

	c.mu.Lock()
	s := c.streamOfLocked(&m.Header)
	fits := s == nil || s.in.Arrive(size)
	wanted := s != nil && fits && s.discarded == nil
	if wanted {
		*s.unread.rest.Add() = in
		d.wakeAfterBatch(&s.reader)
	}
	c.mu.Unlock()

	if !wanted {
		in.drop(applicationRef)
	}
	if !fits {
		d.session.End(errBeyondWindow)
	}
}

// landInStream counts a message whose data is in the reader's buffer already.
func (d *driver) landInStream(m *proto.Incoming) {
	c, fits := d.conn, true
	c.mu.Lock()
	if s := c.streamOfLocked(&m.Header); s != nil && s.landing != nil {
		l := s.landing
		fits = s.in.Arrive(m.Size())
		s.in.Read(m.Size())
		l.filled, l.busy = l.filled+m.Size(), false
		if l.filled == l.place.Len() {
			d.wakeAfterBatch(&s.reader)
		}
		s.reviewLocked()
	}
	c.mu.Unlock()
	d.discard(m)
	if !fits {
		d.session.End(errBeyondWindow)
	}
}

// takeSignal acts on what the peer says of a call.
func (d *driver) takeSignal(m *proto.Incoming) {
	c, h := d.conn, &m.Header
	load, err := wire.ParseLoad(m.Segments[0])
	if err != nil {
		d.reject(m, err)
		return
	}
	d.discard(m)
	signal, amount := wire.Signal(h.Type), room.Load{Bytes: int(load.Bytes), Messages: int(load.Messages)}
	if h.Kind == wire.KindCallerSignal && (signal == wire.SignalCancel || signal == wire.SignalExpired) {
		d.callerGaveUp(h)
		return
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.streamOfLocked(h)
	if s == nil {
		return
	}
	switch signal {
	case wire.SignalWindow:
		s.raiseLocked(amount)
		d.wakeAfterBatch(&s.writer)
	case wire.SignalWant:
		s.in.Want(amount.Bytes)
		s.reviewLocked()
	case wire.SignalEnd:
		s.peerClosed = true
		d.wakeAfterBatch(&s.reader)
	default:
	}
}

// wakeAfterBatch wakes a waiter once all that has arrived with its news has been delivered, so
// that it does not contend with the loop for each message. The conn's lock is held.
func (d *driver) wakeAfterBatch(w *streamWaiter) {
	if w.asleep {
		w.asleep = false
		d.worker.toWake = append(d.worker.toWake, &w.signal)
	}
}

func (w *worker) wakeStreams() {
	for _, signal := range w.toWake {
		w.loop.Fire(signal)
	}
	clear(w.toWake)
	w.toWake = w.toWake[:0]
}
