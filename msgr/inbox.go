package msgr

import (
	"cmp"
	"context"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/calls"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/dispatch"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/room"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// An inbox has all that has come for a conn's dispatchers and has not been released. It takes
// each message to its handler, by one of two routes:
//
//	receive ─┬──────────────┬→ a fast handler, on the loop
//	         └→ the gate ───┴→ an executor: the conn's own, or a concurrent dispatcher's
//
// It belongs to the loop.
type inbox struct {
	driver   *driver
	requests calls.Table[*request]
	// held is the room that they take, and calls and streams count those among them.
	held           room.Load
	calls, streams int

	gate gate
	// plain runs the conn's plain handlers. It is nil until one is needed.
	plain *dispatch.Executor
	// batch has the jobs of this turn, for its end.
	batch dispatch.Jobs
	// released is the mail's last list, kept to be its next.
	released []*request

	// sweepAt is when to look at them all again, or Never. oldestCall is when the oldest that is
	// no stream had arrived, as of the last look, or zero.
	sweepAt, oldestCall proto.Time
	// watchedAt is the second of the last look for stuck handlers.
	watchedAt uint32
}

// receive takes a one-way message or a request that the link has just offered.
func (b *inbox) receive(m *proto.Incoming, md Metadata) {
	d, w, h := b.driver, b.driver.worker, &m.Header
	handler, where := w.route(MessageType(h.Type))
	opens := h.Kind == wire.KindOpen
	// A fast handler's one-way messages all have the conn's context, which is for the first depth.
	simple := md == nil && !opens && (h.Kind != wire.KindPlain || h.Level.Depth() == 0 || d.peerIsCeph)
	if where.fast && simple && w.lends && b.gate.resets == 0 && !d.leaving {
		b.lend(m, handler)
		return
	}

	if opens && b.streams >= MaxStreams {
		d.collect(w.now()) // Some may have ended.
	}
	r := &request{handler: handler, executor: where.executor, late: d.leaving}
	r.fill(d, m, md)
	r.own()
	if where == (placement{}) {
		if b.plain == nil {
			b.plain = dispatch.NewSerial()
		}
		r.executor = b.plain
	}
	switch {
	case r.isCall && d.leaving && !d.admitsLateCall(r.job.Depth):
		r.refuse(wire.RefusedGoingAway, "the conn is going away")
	case opens && b.streams >= MaxStreams:
		r.refuse(wire.RefusedOverloaded, errTooManyStreams.Error())
	default:
		if opens {
			r.stream = newHandlerStream(r, h.Window)
			b.streams++
		}
		if r.gatedBy = b.gate.holds(where == placement{}); r.gatedBy == 0 {
			b.start(r)
		}
	}
}

// lend runs a fast handler on a message where it lies.
func (b *inbox) lend(m *proto.Incoming, handler Dispatcher) {
	d, w := b.driver, b.driver.worker
	if w.lent == nil {
		w.lent = &request{}
	}
	r := w.lent
	r.fill(d, m, nil)
	r.in.lent, r.handler = true, handler
	defer b.takeBack(r) // The handler may end its goroutine.
	if !d.conn.fenced.Load() {
		w.runFast(r, (*request).dispatch)
	} else {
		r.countUnserved()
	}
}

// takeBack follows a handler that has been lent a message.
func (b *inbox) takeBack(r *request) {
	w := b.driver.worker
	if !r.in.lent { // It was retained.
		w.lent = nil
		r.finish()
		return
	}
	if r.isCall {
		r.answerByDefault()
		r.flags.Store(0)
		r.answered = false
	}
	if r.in.lent = false; r.in.body.Len() > 0 {
		r.in.body.Release()
		r.in.body = chunkpool.Buf{}
	}
	b.driver.intake.Release(r.in.level, room.One(int(r.in.size)))
	switch {
	case r.context.Load() != nil: // Something may still be waiting on it.
		(*requestContext)(r).end(flagReleased, context.Canceled)
		w.lent = nil
	case r.in.Bufs != nil || r.in.Metadata != nil: // The handler has written to the message.
		w.lent = nil
	}
}

// add lists a request that has a record of its own.
func (b *inbox) add(r *request) {
	r.entry.Item = r
	b.requests.Add(&r.entry)
	b.held = b.held.Plus(room.One(int(r.in.size)))
	if r.isCall {
		b.calls++
	}
	b.sweepAt = min(b.sweepAt, r.arrivedAt+sweepInterval, cmp.Or(r.job.Deadline, proto.Never))
}

// start sends a request on its route.
func (b *inbox) start(r *request) {
	if r.executor == nil {
		defer r.finish()
		b.driver.worker.runFast(r, (*request).serve)
		return
	}
	j := &r.job
	j.Node.Item, j.Task, j.Size, j.Refusable, j.Lasting = j, r, r.in.size, r.isCall, r.stream != nil
	b.batch.Push(&j.Node)
}

func requestOf(j *dispatch.Job) *request { return j.Task.(*request) }

// handOver gives the executors what has arrived in this turn.
func (b *inbox) handOver(now proto.Time) {
	if b.batch.Empty() {
		return
	}
	for !b.batch.Empty() {
		var run dispatch.Jobs
		executor := requestOf(b.batch.First().Item).executor
		for n := b.batch.First(); n != nil && requestOf(n.Item).executor == executor; n = b.batch.First() {
			run.Push(b.batch.Pop())
		}
		executor.Add(&b.driver.conn.source, &run, now)
		for n := run.Pop(); n != nil; n = run.Pop() {
			requestOf(n.Item).refuse(wire.RefusedOverloaded, "every handler is busy, and the call could not wait for one")
		}
	}
}

// takeReleased forgets requests that the application has finished with.
func (b *inbox) takeReleased(now proto.Time) {
	for _, r := range b.released {
		b.unload(r)
		b.requests.Remove(&r.entry)
		if r.isCall {
			b.calls--
		}
		if r.stream != nil {
			b.streams--
			if !r.answered { // Its deadline has passed, and no sweep will see it now.
				b.endStream(now, r, errCallerExpired)
			}
		}
	}
	clear(b.released)
	b.released = b.released[:0]
}

// unload gives back a request's room.
func (b *inbox) unload(r *request) {
	if !r.unloaded {
		load := room.One(int(r.in.size))
		r.unloaded, b.held = true, b.held.Minus(load)
		b.driver.intake.Release(r.in.level, load)
	}
}

// anyRunning reports whether a handler that the gate has let by has yet to return.
func (b *inbox) anyRunning(onlyPlain bool) bool {
	if onlyPlain && b.plain == nil {
		return false
	}
	for r := range b.requests.All {
		if r.gatedBy == 0 && !r.has(flagReturned) && (!onlyPlain || r.executor == b.plain) {
			return true
		}
	}
	return false
}

// unfinishedLocked returns the least depth of the calls that have yet to be answered, or
// wire.Depths, and whether something that came before the conn began to go away has yet to be handled.
func (b *inbox) unfinishedLocked() (shallowest wire.Depth, early bool) {
	shallowest = wire.Depths
	for r := range b.requests.All {
		if r.isCall && !r.answered && !r.has(flagAbandoned|flagReleased) {
			shallowest = min(shallowest, r.job.Depth)
		}
		if early = early || !r.late && !r.has(flagReturned); shallowest == 0 && (early || r.late) {
			break
		}
	}
	return shallowest, early
}
