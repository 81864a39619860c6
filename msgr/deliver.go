package msgr

import (
	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// This file takes each received message, on the loop, to a call, a fast
// dispatcher or the dispatch queue, and stops reading when too many are held.

// deliver passes on the message that s has just received.
func (c *Conn) deliver(s *socket) {
	m := s.link.Message()
	size := m.Size()
	c.counters.MessagesReceived++
	c.counters.BytesReceived += uint64(size)
	c.trace(TraceReceived, &m.Header, size)
	s.unreserve()

	switch {
	case m.Header.Kind.IsAnswer():
		if !c.answer(m, size) {
			c.counters.LateReplies++
		}
		m.Body.Release()
		m.Body = chunkpool.Buf{}
		return
	case TID(m.Header.TID) > firstCallTID && !s.link.Peer().Has(wire.ExtCalls) && c.answer(m, size):
		c.session.Release(wire.Load{Bytes: uint64(size), Messages: 1})
		return
	}

	w := c.worker
	in := w.spareInbound()
	in.fill(c, m, size)
	in.target, in.fast = w.route(in.Type)
	if in.owned {
		in.hold()
	}
	switch {
	case !in.fast || c.eventComesFirst():
		in.hold()
		c.enqueue(in)
	case in.owned:
		c.dispatchFast(in)
		in.release()
	default:
		if c.dispatchFast(in); !in.owned {
			// The usual case: it was handled where it lay, and nothing holds it.
			if in.kind == wire.KindRequest {
				in.answerWith(errNoReply)
			}
			in.conn = nil
			c.session.Release(wire.Load{Bytes: uint64(size), Messages: 1})
			return
		}
		in.release()
	}
	w.spare = nil
	// Bulk asks for room before it is read, so after it there is no need to stop,
	// and acknowledgements can still come in.
	if size < c.messenger.config.BulkSize || c.session.Full() {
		c.checkThrottles()
	}
}

func (c *Conn) eventComesFirst() bool { return !c.deferred.Empty() || c.pendingEvents.Load() > 0 }

// enqueue keeps a held message or an event until it can be dispatched. A fast
// message must not overtake an event, which may be the news of a reset.
func (c *Conn) enqueue(in *inbound) {
	if in.fast || !c.deferred.Empty() {
		c.deferred.Push(&in.node)
		return
	}
	c.arrive(in)
}

func (c *Conn) arrive(in *inbound) {
	if in.event != nil {
		c.pendingEvents.Add(1)
	}
	c.arrived.Push(&in.node)
}

// dispatchFast runs a dispatcher on the loop. caller looks for it on the stack.
//
//go:noinline
func (c *Conn) dispatchFast(in *inbound) {
	if !c.worker.inFast.Load() {
		c.worker.inFast.Store(true)
	}
	c.dispatchMessage(in)
}

// woken goes on with what was waiting for another goroutine.
func (c *Conn) woken() {
	for n := c.deferred.Peek(); n != nil && (!n.Item.fast || c.pendingEvents.Load() == 0); n = c.deferred.Peek() {
		if in := c.deferred.Pop().Item; in.fast {
			c.dispatchFast(in)
			in.release()
		} else {
			c.arrive(in)
		}
	}
	if s := c.socket; s != nil && c.throttled {
		c.throttled = false
		if c.checkThrottles(); !c.throttled {
			s.resume()
		}
	}
	c.settle()
}

// mayReceive reports whether the messenger's throttle lets the conn take a
// payload. A conn that holds nothing may always take a small one, so that others
// cannot shut it out; and one with calls in progress must read on to their
// replies, which its credits bound.
func (c *Conn) mayReceive(size int) bool {
	m := c.messenger
	return m.receiveBudget.open() || c.calling.Load() || size < m.config.BulkSize && c.session.Held().Messages == 0
}

// checkThrottles pauses the socket if the next message would be one too many.
func (c *Conn) checkThrottles() {
	switch {
	case c.session.Full():
		c.throttle()
	case !c.mayReceive(0):
		c.pauseForBudget()
	}
}

func (c *Conn) throttle() {
	if !c.socket.paused {
		c.counters.Pauses++
	}
	c.throttled, c.overBudget = true, false
	c.socket.pause()
}

func (c *Conn) pauseForBudget() {
	c.throttle()
	c.overBudget = true
	c.messenger.receiveBudget.whenOpen(c, func() { c.wake.Post() })
}

func (c *Conn) pauseForPool(n int) {
	if c.throttle(); c.awaitsPool.CompareAndSwap(false, true) {
		c.messenger.pool.WhenAvailable(n, func() {
			c.awaitsPool.Store(false)
			c.wake.Post()
		})
	}
}

// noteReleased leaves the loop the news that the application has finished with
// a message. It is worth a turn only if someone is waiting, or it has added up.
func (c *Conn) noteReleased(e epoch, size int) {
	window := c.messenger.config.ConnReceive
	c.mu.Lock()
	if e == c.epoch {
		c.released.add(one(size))
	}
	due := c.wantRelease || c.released.Bytes >= window.Bytes/8 || c.released.Messages >= window.Messages/8
	c.mu.Unlock()
	if due && !c.settling.Load() {
		c.service.Post()
	}
}
