package msgr

import (
	"context"
	"fmt"
	"runtime"
	"sync"

	"github.com/asyncmsgr/asyncmsgr/eventloop"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/dispatch"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/fairq"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// Concurrent marks d to handle up to limit messages at once, from all conns together. Each
// handler may block, and needs no [Message.Retain]. The other messages wait within the
// throttles, and take turns among conns and by priority. They begin in order, and pass those
// that wait for a plain dispatcher.
//
// A call's handler gets a context with the caller's deadline and [Metadata]. It ends when the
// caller gives up or has gone, and when the message is released. Calls made with it pass
// all that on, but for the metadata. Each depth of such nested calls has a limit of its
// own, so handlers never shut out the calls that they wait for.
//
// It panics if limit is not positive.
func Concurrent(limit int, d Dispatcher) Dispatcher {
	if limit <= 0 {
		panic(fmt.Sprintf("msgr: Concurrent needs a limit of at least 1, not %d", limit))
	}
	p := &concurrent{next: d, slots: dispatch.NewSlots[*Conn, *job](limit)}
	p.boundWork = p.work
	return p
}

// A concurrent runs jobs on as few goroutines as it can. One that takes a job and leaves
// others ready sees that a spare is on its way, in case its handler blocks. Go runs that
// spare when the processor is free, or on an idle one. So handlers that block fan out, and
// those that do not are run one after another, with no switch between them.
type concurrent struct {
	next      Dispatcher
	boundWork func()

	mu    sync.Mutex
	slots dispatch.Slots[*Conn, *job]
	spare spareState
	// more wakes the spare while it lingers.
	more eventloop.Signal
	// lastLoop is that of the last job, until a goroutine has lingered on it.
	lastLoop *eventloop.Loop
}

// spareState says whether a goroutine that has no job is going to look for one.
type spareState uint8

const (
	noSpare spareState = iota
	spareComing
	spareLingering
)

var errTooDeep = fmt.Errorf("%w: every handler is busy, and the call is nested too deeply to wait", CodeResourceExhausted)

func (p *concurrent) Dispatch(ctx context.Context, m *Message) error {
	return dispatchByHand(ctx, m, p)
}

// add takes the first jobs of a conn's, as far as they are for p.
func (p *concurrent) add(jobs *fairq.FIFO[*job]) {
	var refused fairq.FIFO[*job]
	c, waits := jobs.Peek().Item.in.conn, false
	p.mu.Lock()
	for n := jobs.Peek(); n != nil && n.Item.pool == p; n = jobs.Peek() {
		in := jobs.Pop().Item.in
		full := p.slots.Full(in.depth)
		// The deepest calls nest in each other, so they could wait for ever.
		if full && in.depth == wire.Depths-1 && in.kind == wire.KindRequest {
			refused.Push(n)
			continue
		}
		waits = waits || full
		p.slots.Add(n, dispatch.Place[*Conn]{Conn: c, Priority: uint8(in.Priority), Depth: in.depth})
	}
	p.ensureSpareLocked()
	p.mu.Unlock()

	if waits {
		c.noteWaitsAt(p)
	}
	for n := refused.Pop(); n != nil; n = refused.Pop() {
		n.Item.in.refuse(errTooDeep)
		n.Item.finish()
	}
}

// handOn adds a message that another dispatcher is handling.
func (p *concurrent) handOn(ctx context.Context, m *Message, handler Dispatcher) {
	m.Retain()
	j := newJob(m.in, p, handler, !m.in.conn.life.leaving.Load())
	j.parent, j.ref = ctx, applicationRef
	var one fairq.FIFO[*job]
	one.Push(&j.node)
	p.add(&one)
}

func (p *concurrent) ensureSpareLocked() {
	switch first := p.slots.Peek(); {
	case first == nil || p.spare == spareComing:
		return
	case p.spare == spareLingering:
		p.more.Fire()
	default:
		first.Item.in.conn.worker.crew.Go(p.boundWork)
	}
	p.spare = spareComing
}

// work is a goroutine that starts as the spare, and ends when it finds no job.
func (p *concurrent) work() {
	var j *job
	defer func() {
		if j != nil { // Its handler has called runtime.Goexit.
			j.finish()
			p.mu.Lock()
			defer p.mu.Unlock()
			p.slots.Done(j.in.depth)
			p.ensureSpareLocked()
		}
	}()
	for j = p.take(nil); j != nil; j = p.take(j) {
		j.in.conn.serveJob(j)
		j.finish()
	}
}

// take frees the last job's slot, if there was one, and returns the next job or nil.
func (p *concurrent) take(last *job) *job {
	p.mu.Lock()
	defer p.mu.Unlock()
	if last == nil {
		p.spare = noSpare
	} else {
		p.slots.Done(last.in.depth)
	}
	n := p.slots.Next()
	if loop := p.lastLoop; n == nil && p.spare == noSpare && loop != nil {
		p.lingerLocked(loop)
		n = p.slots.Next()
	}
	if n == nil {
		return nil
	}
	p.lastLoop = n.Item.in.conn.worker.loop
	p.ensureSpareLocked()
	return n.Item
}

// lingerLocked runs a loop for a moment, which gets its next message here with no wake-up. It
// lets go of the lock meanwhile.
func (p *concurrent) lingerLocked(loop *eventloop.Loop) {
	p.spare, p.lastLoop = spareLingering, nil
	othersRun := p.slots.AnyUsed()
	p.mu.Unlock()
	if othersRun {
		// Go runs a goroutine that has just been woken ahead of its processor's queue. So one
		// spare after another would keep handlers that have stopped blocking there for 10 ms.
		runtime.Gosched()
	}
	loop.Linger(&p.more, nil)
	p.mu.Lock()
	p.spare = noSpare
}

// dropUnwanted deals with those of a conn's waiting jobs that would not run anyway.
func (p *concurrent) dropUnwanted(c *Conn) {
	fenced := c.dispatch.queue.Fenced()
	p.mu.Lock()
	jobs := p.slots.Remove(c, func(j *job) bool { return fenced || j.in.unwanted() })
	p.mu.Unlock()
	for n := jobs.Pop(); n != nil; n = jobs.Pop() {
		c.serveJob(n.Item)
		n.Item.finish()
	}
}
