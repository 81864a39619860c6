package msgr

import (
	"sync/atomic"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/eventloop"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/dispatch"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/heapbuf"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/patience"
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
	// clock tells how long the loop has been paused. The peers' silence meanwhile is not held against them.
	clock *patience.Clock

	// dispatcher takes every message, in one place, unless it is nil and their types decide.
	dispatcher Dispatcher
	where      placement
	tracing    bool
	// meter is nil without Config.MeasureTypes.
	meter *meter

	// A Debug pool gives every message a chunk. Otherwise a fast handler is lent each message where
	// it lies, in the one record, and any of up to inlineLimit is copied to the heap.
	lends         bool
	lent          *request
	inlineLimit   int
	boundAllocate func(n int) chunkpool.Buf

	// toWake has the readers and writers of streams that the current batch has news for.
	toWake []*eventloop.Signal
	// crew has the goroutines on which handlers run. Any goroutine may use it.
	crew dispatch.Crew

	// inCallbacks says that this loop counts in its share of loopsInCallbacks.
	inCallbacks     bool
	callbackCounter *atomic.Int32
	side            sideGoroutine

	handshakes handshakes
}

// A sideGoroutine runs the application's code for a loop, on a goroutine of its own,
// while the loop waits. A goroutine in Send or Call may be running the loop, and must not
// be ended by someone else's runtime.Goexit, which is what t.Fatal calls.
type sideGoroutine struct {
	job  func()
	done chan struct{}
	// run and fast are bound once, so that a fast dispatcher allocates nothing.
	run, fast func()
	// These are for fast.
	request *request
	step    func(*request)
}

func newWorker(m *Messenger, loop *eventloop.Loop) *worker {
	cache := m.pool.NewCache()
	w := &worker{
		messenger: m, loop: loop, cache: cache, workspace: proto.NewWorkspace(cache),
		clockOffset: loop.Started().Sub(m.epoch), tracing: m.config.Trace != nil, meter: m.newMeter(),
		lends: true, inlineLimit: inlineSize, callbackCounter: nextCallbackCounter(),
	}
	if m.pool.Debug() {
		w.lends, w.inlineLimit = false, -1
	}
	if !routesByType(m.config.Dispatcher) {
		w.dispatcher, w.where = route(m.config.Dispatcher, 0, placement{})
	}
	w.boundAllocate = w.allocate
	w.side = sideGoroutine{done: make(chan struct{}, 1), run: w.runApart, fast: func() { w.side.step(w.side.request) }}
	w.handshakes.init(w)

	step := patience.Step(min(m.config.Liveness, m.config.HandshakeTimeout))
	tick := func() { w.clock.TickIn(step) }
	w.clock = patience.NewClock(loop, tick)
	loop.Post(tick)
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

// allocate returns memory for a payload that has been given room. That bounds it,
// so it need not wait for the pool, which the application may have emptied: it turns to
// the heap. Any goroutine may call it.
func (w *worker) allocate(n int) chunkpool.Buf {
	if buf, err := w.cache.GetUncleared(n); err == nil {
		return buf
	}
	w.messenger.spills.Add(1)
	return heapbuf.Get(n)
}

// runFast takes a step that runs a fast handler. Only the loop's own goroutine does so directly.
func (w *worker) runFast(r *request, step func(*request)) {
	w.enterCallbacks()
	if !w.loop.Borrowed() {
		step(r)
		return
	}
	w.side.request, w.side.step = r, step
	w.apart(w.side.fast)
	w.loop.Readied() // The guest then leaves the loop to its own goroutine.
}

// apart runs job on the side goroutine, and waits for it.
func (w *worker) apart(job func()) {
	if !w.inCallbacks {
		w.enterCallbacks()
		defer w.leaveCallbacks()
	}
	w.side.job = job
	go w.side.run()
	<-w.side.done
}

// runApart is the side goroutine. caller looks for it on the stack.
//
//go:noinline
func (w *worker) runApart() {
	defer func() { w.side.done <- struct{}{} }()
	w.side.job()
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

// wakeAfterBatch wakes a stream's waiter once all that has arrived with its news has been delivered,
// so that it does not contend with the loop for each message. The conn's lock is held.
func (w *worker) wakeAfterBatch(waiter *streamWaiter) {
	if waiter.asleep {
		waiter.asleep = false
		w.toWake = append(w.toWake, &waiter.signal)
	}
}

func (w *worker) wakeStreams() {
	if len(w.toWake) == 0 {
		return
	}
	for _, signal := range w.toWake {
		w.loop.Fire(signal)
	}
	clear(w.toWake)
	w.toWake = w.toWake[:0]
}

func (w *worker) free() {
	w.leaveCallbacks()
	w.workspace.Release()
	w.cache.Close()
	w.crew.Close()
}
