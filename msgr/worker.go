package msgr

import (
	"sync/atomic"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/eventloop"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
)

// A worker is a messenger's state on one loop.
type worker struct {
	messenger *Messenger
	loop      *eventloop.Loop
	cache     *chunkpool.Cache
	workspace *proto.Workspace
	// clockOffset turns the loop's time into the messenger's.
	clockOffset proto.Time

	// dispatcher takes every message, unless it is nil and a Mux decides.
	dispatcher Dispatcher
	fast       bool
	// spare carries each message that is dispatched where it lies.
	spare *inbound
	// inFast is set while fast dispatchers may be running.
	inFast atomic.Bool

	handshakes handshakes
	dialLog    logLimiter
}

func newWorker(m *Messenger, loop *eventloop.Loop) *worker {
	cache := m.pool.NewCache()
	w := &worker{
		messenger: m, loop: loop, cache: cache, workspace: proto.NewWorkspace(cache),
		clockOffset: loop.Started().Sub(m.epoch),
	}
	w.dispatcher, w.fast = unwrap(m.config.Dispatcher)
	if _, byType := w.dispatcher.(*Mux); byType {
		w.dispatcher = nil
	}
	w.handshakes.init(w)
	return w
}

func (w *worker) now() proto.Time { return w.loop.Uptime() + w.clockOffset }

// route finds the handler for a type, and whether it runs on the loop.
func (w *worker) route(t MessageType) (_ Dispatcher, onLoop bool) {
	if w.dispatcher != nil {
		return w.dispatcher, w.fast
	}
	return route(w.messenger.config.Dispatcher, t)
}

func (w *worker) spareInbound() *inbound {
	if w.spare == nil {
		w.spare = newInbound()
	}
	return w.spare
}

func (w *worker) free() {
	w.workspace.Release()
	w.cache.Close()
}
