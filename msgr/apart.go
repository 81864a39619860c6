package msgr

// A sideGoroutine runs the application's code for a loop, on a goroutine of its own,
// while the loop waits. A goroutine in Send or Call may be running the loop, and must not
// be ended by someone else's runtime.Goexit, which is what t.Fatal calls.
type sideGoroutine struct {
	job  func()
	done chan struct{}
	// run and dispatch are bound once, so that a fast dispatcher allocates nothing.
	run, dispatch func()
	// These are for dispatch.
	message *inbound
	handler Dispatcher
}

func (g *sideGoroutine) init(w *worker) {
	g.done, g.run = make(chan struct{}, 1), w.runApart
	g.dispatch = func() { g.message.dispatch(g.message.handlerContext(), g.handler) }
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

// dispatchFast runs a fast dispatcher. Only the loop's own goroutine does so directly.
func (w *worker) dispatchFast(in *inbound, handler Dispatcher) {
	if !w.loop.Borrowed() {
		in.dispatch(in.handlerContext(), handler)
		return
	}
	w.side.message, w.side.handler = in, handler
	w.apart(w.side.dispatch)
	w.loop.Readied() // The guest then leaves the loop to its own goroutine.
}
