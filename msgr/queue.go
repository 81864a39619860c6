package msgr

import (
	"errors"
	"sync"
	"sync/atomic"

	"github.com/asyncmsgr/asyncmsgr/eventloop"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/fairq"
)

// dispatchQueue is a conn's messages and events on their way to the application.
// A goroutine serves it while it holds anything, so an idle conn has none, and a
// blocked dispatcher holds up no other conn.
type dispatchQueue struct {
	dispatch func() // runDispatchQueue, bound once
	// pendingEvents counts those that are in the queue or being handled.
	pendingEvents atomic.Int32
	handledEvents atomic.Uint64

	unhandled, failed, undispatched atomic.Uint64

	queueMu   sync.Mutex
	handed    fairq.FIFO[*inbound]
	hasHanded atomic.Bool
	serving   bool
	lingering bool
	more      eventloop.Signal

	// The goroutine owns these. Messages compete by priority, but none passes
	// an event, nor an event any of them.
	taken fairq.FIFO[*inbound]
	ready fairq.Fair[*inbound]
}

// handOver gives the dispatch queue what has arrived in this batch.
func (c *Conn) handOver() {
	if c.arrived.Empty() {
		return
	}
	c.queueMu.Lock()
	c.handed.Append(&c.arrived)
	c.hasHanded.Store(true)
	start, lingering := !c.serving, c.lingering
	c.serving, c.lingering = true, false
	c.queueMu.Unlock()
	if loop := c.worker.loop; start {
		go c.dispatch()
		loop.Readied()
	} else if lingering {
		loop.Fire(&c.more)
	}
}

// runDispatchQueue is the dispatching goroutine. caller looks for it on the stack.
//
//go:noinline
func (c *Conn) runDispatchQueue() {
	for in := c.nextQueued(); in != nil; in = c.nextQueued() {
		if in.event == nil {
			c.dispatchMessage(in)
			in.release()
			continue
		}
		last := in.event.Kind == EventReset
		if c.handleEvent(in.event); last {
			c.messenger.retire(c)
			return
		}
		if c.pendingEvents.Add(-1) == 0 {
			c.wake.Post()
		}
	}
}

// nextQueued returns the next thing to dispatch, or nil if the goroutine should
// end.
func (c *Conn) nextQueued() *inbound {
	for lingered := false; ; lingered = true {
		if c.hasHanded.Load() {
			c.queueMu.Lock()
			c.taken.Append(&c.handed)
			c.hasHanded.Store(false)
			c.queueMu.Unlock()
		}
		for n := c.taken.Peek(); n != nil && n.Item.event == nil; n = c.taken.Peek() {
			c.ready.Push(c.taken.Pop(), uint8(n.Item.Priority), n.Item.size)
		}
		if n := c.ready.Pop(); n != nil {
			return n.Item
		}
		if n := c.taken.Pop(); n != nil {
			return n.Item
		}

		c.queueMu.Lock()
		empty := c.handed.Empty()
		c.serving, c.lingering = !empty || !lingered, empty && !lingered
		c.queueMu.Unlock()
		if empty && lingered {
			return nil
		}
		if empty {
			// Running the loop for a moment gets the next message here with no
			// wake-up.
			c.worker.loop.Linger(&c.more, nil)
		}
	}
}

// dispatchMessage runs a message's dispatcher, and deals with its error.
func (c *Conn) dispatchMessage(in *inbound) {
	if c.fenced.Load() {
		c.undispatched.Add(1)
		return
	}
	messageType := in.Type
	err := in.target.Dispatch(c.ctx, &in.Message)
	if err == nil {
		return
	}
	if errors.Is(err, ErrUnhandled) {
		c.unhandled.Add(1)
	} else {
		c.failed.Add(1)
	}
	if !in.answerWith(err) {
		c.logDispatchError(messageType, err)
	}
}
