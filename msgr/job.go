package msgr

import (
	"context"
	"runtime"
	"slices"
	"sync/atomic"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/fairq"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// This file is a conn's side of concurrent dispatch: its jobs, and how its events and its
// end wait for them.

// A job is a message in the hands of a concurrent dispatcher.
type job struct {
	node    fairq.Node[*job]
	in      *inbound
	pool    *concurrent
	handler Dispatcher
	parent  context.Context
	context callContext
	// ref is its reference to the message, and weight what it adds to the conn's jobCount.
	ref    int32
	weight jobWeight
}

// A jobCount counts a conn's jobs that have not finished, in three ways and one word.
type jobCount struct {
	word atomic.Uint64
	// waitsAt has the dispatchers at which some have had to wait. The conn's lock guards it.
	waitsAt []*concurrent
}

type jobWeight uint64

const (
	jobCountBits = 21

	anyJob   jobWeight = 1
	briefJob           = anyJob << jobCountBits   // it is not a stream
	earlyJob           = briefJob << jobCountBits // it had arrived when the conn began to go away
)

func (n *jobCount) has(kind jobWeight) bool { return n.word.Load()/uint64(kind)%(1<<jobCountBits) > 0 }

func newJob(in *inbound, pool *concurrent, handler Dispatcher, early bool) *job {
	j := &job{in: in, pool: pool, handler: handler, parent: in.handlerContext(), ref: dispatcherRef, weight: anyJob}
	j.node.Item = j
	if in.stream == nil {
		j.weight += briefJob
	}
	if early {
		j.weight += earlyJob
	}
	in.concurrent = true
	in.conn.dispatch.jobs.word.Add(uint64(j.weight))
	return j
}

// addJob keeps a message until the end of the batch.
func (d *driver) addJob(in *inbound, pool *concurrent, handler Dispatcher, early bool) {
	d.jobs.Push(&newJob(in, pool, handler, early).node)
}

func (d *driver) startJobs() {
	d.worker.loop.Expect()
	for !d.jobs.Empty() {
		d.jobs.Peek().Item.pool.add(&d.jobs)
	}
}

func (c *Conn) noteWaitsAt(p *concurrent) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if n := &c.dispatch.jobs; !slices.Contains(n.waitsAt, p) {
		n.waitsAt = append(n.waitsAt, p)
	}
}

// serveJob runs a job's handler. caller and servedConn look for it on the stack.
//
//go:noinline
func (c *Conn) serveJob(j *job) {
	switch in := j.in; {
	case in.unwanted() && !c.dispatch.queue.Fenced():
		in.shed()
	case in.kind == wire.KindRequest:
		in.dispatch(in.callContext(j.parent, &j.context), j.handler)
	default:
		in.dispatch(j.parent, j.handler)
	}
	runtime.KeepAlive(c) // So that a stack trace shows it.
}

func (j *job) finish() {
	c := j.in.conn
	j.in.drop(j.ref)
	c.dispatch.jobs.word.Add(-uint64(j.weight))
	if c.dispatch.pendingEvents.Load() > 0 || c.life.leaving.Load() {
		c.mu.Lock()
		c.life.announce()
		c.mu.Unlock()
	}
}

// awaitJobs makes an event a barrier for concurrent handlers: the later ones wait for it,
// and here it waits for the earlier ones. But they may be waiting for a message that is behind
// it, so it does not wait for ever, unless it is the conn's last.
func (c *Conn) awaitJobs(event EventKind) {
	n := &c.dispatch.jobs
	if !n.has(anyJob) {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if event < EventRemoteReset { // Calls and streams go on through it.
		c.awaitBrieflyLocked(func() bool { return !n.has(briefJob) })
		return
	}
	for n.has(anyJob) {
		// They must not wait for slots that other conns' handlers hold.
		pools, fenced := n.waitsAt, c.dispatch.queue.Fenced()
		c.mu.Unlock()
		for _, p := range pools {
			p.dropUnwanted(c)
		}
		c.mu.Lock()
		moved := c.awaitBrieflyLocked(func() bool { return !n.has(anyJob) || c.dispatch.queue.Fenced() != fenced })
		if !moved && event == EventRemoteReset && c.theirs.AnyNested() {
			return
		}
	}
}

func (c *Conn) awaitBrieflyLocked(done func() bool) bool {
	ctx, cancel := context.WithTimeout(context.Background(), dispatcherPatience)
	defer cancel()
	return c.awaitLocked(ctx, done) == nil
}
