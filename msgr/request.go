package msgr

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/dispatch"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/fairq"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
)

// A request is the one record of a message for a dispatcher: a call of the peer's, or a one-way
// message. It is the message, the handler's context, and the job that waits for a slot.
//
//	arrives ─┬→ gated ─┬→ queued → begun → returned → released
//	         └─────────┘     ╎        ╎        ╎
//	                        shed    its context ends       if nobody waits for it any more
type request struct {
	in received
	// job has its deadline, depth and priority, and entry is its place in the conn's inbox.
	job   dispatch.Job
	entry fairq.Node[*request]

	handler Dispatcher
	// executor is nil for a fast handler.
	executor *dispatch.Executor
	stream   *Stream
	// context is nil until the handler needs more than the record can tell.
	context atomic.Pointer[standardContext]

	arrivedAt proto.Time
	flags     atomic.Uint32
	isCall    bool
	// answered says that its answer has been queued. The conn's lock guards it.
	answered bool

	// The rest is the loop's.

	// late says that the conn was going away as it arrived, and unloaded that it takes no room any more.
	late, unloaded bool
	// gatedBy is the event that it waits for, or zero.
	gatedBy eventNumber
	// watchedSince is the second in which its handler was first seen at work, or since it was abandoned.
	watchedSince uint32
}

// A requestFlag is something that has happened to a request.
type requestFlag = uint32

const (
	flagBegun requestFlag = 1 << iota
	// flagReturned says that its handler has, or will never run.
	flagReturned
	// flagClaimed says that someone has undertaken to answer it.
	flagClaimed
	// flagAbandoned says that nobody waits for its answer.
	flagAbandoned
	// Its context ends with either of these, and otherwise only by its own deadline or with the conn.
	flagCancelled
	flagReleased
)

func (r *request) has(flag requestFlag) bool { return r.flags.Load()&flag != 0 }

// set reports whether it was the one to set a flag.
func (r *request) set(flag requestFlag) bool { return r.flags.Or(flag)&flag == 0 }

// fill takes over a message that the link has offered.
func (r *request) fill(d *driver, m *proto.Incoming, md Metadata) {
	h := &m.Header
	r.in.fill(d, m, md)
	r.in.request, r.isCall = r, h.Kind.IsCall()
	r.arrivedAt, r.job.Deadline, r.job.Priority = d.worker.now(), 0, uint8(r.in.Priority)
	if r.job.Depth = h.Level.Depth(); d.peerIsCeph { // Its level is our own choice.
		r.job.Depth = 0
	}
	if h.Timeout != 0 && r.isCall {
		r.job.Deadline = r.arrivedAt + h.Timeout.Duration()
	}
}

// own lets the request outlast the read. It keeps its room until it is released.
func (r *request) own() {
	w := r.in.conn.worker
	r.in.own(handlerRef, w.inlineLimit, w.boundAllocate)
	r.in.conn.driver.inbox.add(r)
}

// CallID implements [calls.Call].
func (r *request) CallID() uint64 {
	if r.isCall {
		return uint64(r.in.tid)
	}
	return 0
}

// Source implements [dispatch.Task].
func (r *request) Source() *dispatch.Source { return &r.in.conn.source }

// Run implements [dispatch.Task]. caller looks for it on the stack.
//
//go:noinline
func (r *request) Run() {
	defer r.finish()
	r.serve()
}

// serve runs the handler of a request that has a record of its own, if that is still wanted.
func (r *request) serve() {
	if !r.unwanted() {
		r.flags.Or(flagBegun)
		r.dispatch()
	} else {
		r.countUnserved()
	}
}

func (r *request) handlerRan() bool { return r.has(flagBegun) || r.in.lent }

func (r *request) unwanted() bool { return r.in.conn.fenced.Load() || r.abandoned() }

func (r *request) abandoned() bool { return r.has(flagAbandoned) || r.expired() }

func (r *request) expired() bool {
	return r.job.Deadline != 0 && r.in.conn.messenger.now() >= r.job.Deadline
}

func (r *request) countUnserved() {
	if c := r.in.conn; c.fenced.Load() {
		c.tally.dropped.Add(1)
	} else {
		c.tally.shed.Add(1)
		c.worker.meter.failed(r, CodeOf(r.whyAbandoned()))
	}
}

// dispatch runs the handler, and deals with its error.
func (r *request) dispatch() {
	ctx := context.Context((*requestContext)(r))
	if r.in.lent && !r.isCall {
		ctx = r.in.conn.context // It may be kept, as the record may not.
	}
	err := errHandlerExited // Unless it returns.
	defer func() {
		if err != nil {
			r.fail(err)
		}
	}()
	if meter := r.in.conn.worker.meter; meter != nil {
		err = meter.dispatch(ctx, r)
	} else {
		err = r.handler.Dispatch(ctx, &r.in.Message)
	}
}

// finish follows the handler, or takes its place.
func (r *request) finish() {
	c := r.in.conn
	r.in.drop(handlerRef) // First, so that whoever waits for the handler finds its memory free.
	r.flags.Or(flagReturned)
	c.noteProgress()
}

// release follows the last reference.
func (r *request) release() {
	if r.isCall {
		r.answerByDefault()
		(*requestContext)(r).end(flagReleased, context.Canceled)
		r.stream.discard(context.Canceled)
	}
	r.in.free()
	r.in.conn.noteReleased(r)
}

// beginWait says that the handler waits for its own peer. See [dispatch.Executor.BeginWait].
func (r *request) beginWait(fail func()) *dispatch.Wait {
	if r == nil {
		return nil
	}
	return r.executor.BeginWait(&r.job, fail)
}

var (
	errCallerGaveUp  = fmt.Errorf("%w: the caller has given up", context.Canceled)
	errCallerExpired = fmt.Errorf("%w: the caller has given up", context.DeadlineExceeded)
)

func (r *request) whyAbandoned() error {
	if r.has(flagCancelled) && !r.expired() {
		return errCallerGaveUp
	}
	return errCallerExpired
}
