package msgr

import (
	"context"
	"sync/atomic"

	"github.com/asyncmsgr/asyncmsgr/eventloop"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/dispatch"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// A dispatcher is a conn's way to the application.
type dispatcher struct {
	queue dispatch.Queue[parcel]
	serve func() // Conn.serve, bound once
	// more wakes the dispatch goroutine while it lingers.
	more eventloop.Signal

	// contexts are the handlers', by the depth of their message. Each is made on the loop,
	// before the first such message is dispatched.
	contexts [wire.Depths]context.Context
	cancel   context.CancelCauseFunc

	// pendingEvents have been reported and not handled.
	pendingEvents atomic.Int32
	jobs          jobCount
	// These count messages: nothing handles them, their handler failed, they came
	// to the fence, or nobody waited for them.
	unhandled, failed, dropped, shed atomic.Uint64
	errorLog                         logLimiter
}

// A parcel is what waits in a dispatch queue: an event, or messages that arrived together for
// one handler. Only a plain dispatcher's parcel has more than one.
type parcel struct {
	event    *queuedEvent
	messages []inbound
	handler  Dispatcher
	// pool is where it is to run, if it waits behind an event for a concurrent dispatcher.
	pool *concurrent
	// done counts the messages that have been dispatched.
	done int
}

// queued is a parcel with its place in the queue.
type queued = dispatch.Item[parcel]

func (p *parcel) current() *inbound { return &p.messages[p.done] }

func (d *dispatcher) init(c *Conn) {
	d.serve = c.serve
	d.contexts[0], d.cancel = context.WithCancelCause(context.WithValue(context.Background(), nestedLevelKey{}, wire.LevelNested1))
}

// prepareContext makes the context for the handlers of a level.
func (d *dispatcher) prepareContext(level wire.Level) {
	if ctx := &d.contexts[level.Depth()]; *ctx == nil {
		*ctx = context.WithValue(d.contexts[0], nestedLevelKey{}, level.Deeper())
	}
}

// handOver gives the dispatch goroutine what has arrived in this batch.
func (d *dispatcher) handOver(w *worker) {
	switch d.queue.HandOver() {
	case dispatch.StartServer:
		w.loop.Expect()
		w.crew.Go(d.serve)
	case dispatch.WakeServer:
		w.loop.Fire(&d.more)
	case dispatch.Nothing:
	}
}

// serve is the dispatch goroutine. caller and servedConn look for it on the stack.
//
//go:noinline
func (c *Conn) serve() {
	var item *queued
	returned := false
	defer func() {
		if !returned { // A handler has called runtime.Goexit.
			go c.serveAfter(item)
		}
	}()
	for {
		item = nil
		item = c.nextQueued()
		if item == nil {
			break
		}
		if p := &item.Value; p.event != nil {
			c.handleEvent(p.event)
		} else if in := p.current(); in.unwanted() {
			in.shed()
		} else {
			in.dispatch(in.handlerContext(), p.handler)
		}
		if last := c.finishQueued(item); last {
			break
		}
	}
	returned = true
}

// serveAfter takes over from a dispatch goroutine that was ended within a handler.
func (c *Conn) serveAfter(item *queued) {
	if item == nil || !c.finishQueued(item) {
		c.serve()
	}
}

// nextQueued returns the next thing to dispatch, or nil if the goroutine should end.
func (c *Conn) nextQueued() *queued {
	q := &c.dispatch.queue
	for lingered := false; ; {
		if item := q.Next(); item != nil {
			return item
		}
		switch {
		case lingered && q.Leave():
			return nil
		case !lingered && q.Linger():
			// Running the loop for a moment gets the next message here with no wake-up.
			c.worker.loop.Linger(&c.dispatch.more, nil)
			lingered = true
		}
	}
}

// finishQueued follows the dispatch of anything that was in the queue, and reports
// whether that was the conn's last event.
func (c *Conn) finishQueued(item *queued) (last bool) {
	if p := &item.Value; p.event == nil {
		p.current().drop(dispatcherRef)
		p.done++
	} else {
		c.dispatch.pendingEvents.Add(-1)
		last = p.event.Kind == EventReset
	}
	if cleared := c.dispatch.queue.Done(item.Class); cleared && !last {
		c.driver.wake.Post()
	}
	if last {
		c.retire()
	} else {
		c.noteProgress()
	}
	return last
}

// dispatch runs the message's handler, and deals with its error.
func (in *inbound) dispatch(ctx context.Context, handler Dispatcher) {
	d := &in.conn.dispatch
	if d.queue.Fenced() {
		d.dropped.Add(1)
		return
	}
	if in.kind == wire.KindRequest && !in.lent {
		in.begun.Store(true)
	}
	if meter := in.conn.worker.meter; meter != nil {
		meter.dispatch(ctx, in, handler)
		return
	}
	if err := handler.Dispatch(ctx, &in.Message); err != nil {
		in.handlerFailed(err)
	}
}

func (in *inbound) handlerFailed(err error) {
	if isOwnUnhandled(err) {
		in.conn.dispatch.unhandled.Add(1)
	} else {
		in.conn.dispatch.failed.Add(1)
	}
	if !in.answerWith(err) {
		in.conn.worker.meter.failedUnanswered(in, err)
		in.conn.logDispatchError(in.messageType, err)
	}
}
