package msgr

import (
	"sync/atomic"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/eventloop"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/crew"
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
	pauses      pauseMeter

	// dispatcher takes every message, in one place, unless it is nil and their types decide.
	dispatcher Dispatcher
	where      placement
	// tracing says that Config.Trace is set, and debugging that the pool is a Debug one.
	// Either takes messages off the fastest paths.
	tracing, debugging bool
	// meter is nil without Config.MeasureTypes.
	meter *meter

	// toWake has the readers and writers of streams that the current batch has news for.
	toWake []*eventloop.Signal

	slabs slabs
	// crew has the goroutines on which handlers run. Any goroutine may use it.
	crew crew.Crew

	// inCallbacks says that this loop counts in its share of loopsInCallbacks.
	inCallbacks     bool
	callbackCounter *atomic.Int32
	side            sideGoroutine

	handshakes handshakes
	dialLog    logLimiter
}

func newWorker(m *Messenger, loop *eventloop.Loop) *worker {
	cache := m.pool.NewCache()
	w := &worker{
		messenger: m, loop: loop, cache: cache, workspace: proto.NewWorkspace(cache),
		clockOffset: loop.Started().Sub(m.epoch),
		tracing:     m.config.Trace != nil, debugging: m.pool.Debug(),
		callbackCounter: nextCallbackCounter(),
	}
	if !routesByType(m.config.Dispatcher) {
		w.dispatcher, w.where = route(m.config.Dispatcher, 0, placement{})
	}
	w.meter = m.types.newMeter()
	w.side.init(w)
	w.pauses.start(loop, min(m.config.Liveness, m.config.HandshakeTimeout))
	w.handshakes.init(w)
	return w
}

func (w *worker) now() proto.Time { return w.loop.Uptime() + w.clockOffset }

// route finds the handler for a type, and where it runs.
func (w *worker) route(t MessageType) (Dispatcher, placement) {
	if w.dispatcher != nil {
		return w.dispatcher, w.where
	}
	return route(w.messenger.config.Dispatcher, t, placement{})
}

// enterCallbacks is called before the loop runs the application's code, and
// leaveCallbacks at the end of the batch.
func (w *worker) enterCallbacks() {
	if !w.inCallbacks {
		w.inCallbacks = true
		w.callbackCounter.Add(1)
	}
}

func (w *worker) leaveCallbacks() {
	if w.inCallbacks {
		w.inCallbacks = false
		w.callbackCounter.Add(-1)
	}
}

func (w *worker) free() {
	w.leaveCallbacks()
	w.workspace.Release()
	w.cache.Close()
	w.crew.Close()
}
