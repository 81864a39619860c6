// Package dispatch runs handlers off the loop. It decides who has a slot next, and who is refused
// one. A plain dispatcher has an [Executor] with one slot for each conn, and a concurrent one has
// one for all conns.
package dispatch

import (
	"runtime"
	"sync"
	"time"

	"github.com/asyncmsgr/asyncmsgr/eventloop"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/fairq"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// A Task is what a job does.
type Task interface {
	Run()
	// Source returns the conn that it came by.
	Source() *Source
}

// A Source is a conn, as executors know it.
type Source struct {
	Loop *eventloop.Loop
	Crew *Crew
}

// A Job is a task's place in an executor.
type Job struct {
	Node fairq.Node[*Job]
	Task Task
	// Deadline is by the clock that Add is given, or zero.
	Deadline time.Duration
	Size     uint32
	Priority uint8
	Depth    wire.Depth
	// Refusable says that its sender can be told that it will not run.
	Refusable bool

	// The executor's lock guards these.
	state jobState
	flow  *flow // while it is queued
}

// Jobs is a list of them.
type Jobs = fairq.List[*Job]

type jobState uint8

const (
	outside jobState = iota
	queued
	// A job that has had to queue is timed, since the line's pace follows from that.
	ready
	readyTimed
	running
	// These two run with no slot.
	asideForReply
	asideForStream
)

// An Executor runs jobs off the loop, a limited number at a time.
//
//	Add ─┬─ a slot is free ──────────────────────────┬→ ready → running ─┬──────────→ done
//	     ├─ a flow for its conn and priority ─ turn ─┘                   └→ aside ──↗
//	     └─ refused, if it could not finish in time
//
// It uses as few goroutines as it can. One that takes a job and leaves others ready sees that a
// spare is on its way, in case its handler blocks. Go runs that spare when the processor is free,
// or on an idle one. So handlers that block fan out, and those that do not are run one after
// another, with no switch between them.
type Executor struct {
	// serial says that there is one slot for all depths, which a job keeps until it is done.
	serial    bool
	boundWork func()

	mu sync.Mutex
	// Each depth has slots of its own, so that handlers never shut out the nested calls that they wait for.
	lines []line
	ready Jobs
	// aside counts the jobs in those states, and overdue has the waits of those that are to follow.
	aside   [asideForStream + 1]int
	overdue [asideForStream + 1]fairq.List[*Wait]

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

// NewConcurrent returns an executor with so many slots at each depth.
func NewConcurrent(limit int) *Executor { return newExecutor(limit, int(wire.Depths)) }

// NewSerial returns an executor that runs one job at a time.
func NewSerial() *Executor { return newExecutor(1, 1) }

func newExecutor(limit, depths int) *Executor {
	e := &Executor{serial: depths == 1, lines: make([]line, depths)}
	e.boundWork = e.work
	for i := range e.lines {
		e.lines[i].limit = limit
	}
	return e
}

// IsSerial reports whether e is from NewSerial. It may be nil.
func (e *Executor) IsSerial() bool { return e != nil && e.serial }

func (e *Executor) lineOf(j *Job) *line { return &e.lines[min(int(j.Depth), len(e.lines)-1)] }

// Add takes over some jobs of one source, and leaves in the list those that it refuses.
func (e *Executor) Add(source *Source, jobs *Jobs, now time.Duration) {
	all := jobs.Take()
	var looked *line
	e.mu.Lock()
	defer e.mu.Unlock()
	for n := all.Pop(); n != nil; n = all.Pop() {
		j, l := n.Item, e.lineOf(n.Item)
		f := l.find(flowKey{source, j.Priority})
		if f == nil && !l.full() {
			e.giveSlot(l, j, ready)
			continue
		}
		if l.full() && l != looked {
			l.pace.look(l.queued)
			looked = l
		}
		// The deepest calls nest in each other, so they could wait for ever.
		if l.full() && j.Refusable && (j.Depth == wire.Deepest && !e.serial || j.Deadline != 0 && l.tooLate(f, j, j.Deadline-now)) {
			jobs.Push(n)
			continue
		}
		l.push(f, flowKey{source, j.Priority}, j)
		e.fill(l)
	}
	e.ensureSpare()
}

func (e *Executor) giveSlot(l *line, j *Job, state jobState) {
	l.used++
	l.pace.moves++
	j.state = state
	e.ready.Push(&j.Node)
}

// fill gives a line's free slots to the jobs whose turn it is.
func (e *Executor) fill(l *line) {
	for !l.full() && l.schedule.Len() > 0 {
		if j := l.pop(); j.Deadline != 0 {
			e.giveSlot(l, j, readyTimed)
		} else {
			e.giveSlot(l, j, ready)
		}
	}
}

func (e *Executor) freeSlot(l *line) {
	l.used--
	e.fill(l)
}

// Remove takes out a job that has not begun, and reports whether it could.
func (e *Executor) Remove(j *Job) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	switch l := e.lineOf(j); j.state {
	case queued:
		l.remove(j)
	case ready, readyTimed:
		e.ready.Remove(&j.Node)
		e.freeSlot(l)
	default:
		return false
	}
	j.state = outside
	return true
}

// Stalled returns for how long the line of a job's depth has been seen to have no free slot and not to move.
func (e *Executor) Stalled(j *Job) time.Duration {
	e.mu.Lock()
	defer e.mu.Unlock()
	l := e.lineOf(j)
	if !l.full() {
		return 0
	}
	l.pace.look(l.queued)
	return l.pace.stalled
}

// Jammed returns for how long a job has kept its slot in a line that has not moved since another found it
// full. The executor may be nil.
func (e *Executor) Jammed(j *Job) time.Duration {
	if e == nil {
		return 0
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if l := e.lineOf(j); j.state == running && l.full() && l.pace.moves == l.pace.seen {
		return time.Since(l.pace.movedAt)
	}
	return 0
}

// ensureSpare is called with the lock held.
func (e *Executor) ensureSpare() {
	switch first := e.ready.First(); {
	case first == nil || e.spare == spareComing:
		return
	case e.spare == spareLingering:
		e.more.Fire()
	default:
		first.Item.Task.Source().Crew.Go(e.boundWork)
	}
	e.spare = spareComing
}

// work is a goroutine that starts as the spare, and ends when it finds no job.
func (e *Executor) work() {
	var j *Job
	defer func() {
		if j != nil { // Its handler has called runtime.Goexit.
			e.mu.Lock()
			defer e.mu.Unlock()
			e.done(j, 0)
			e.ensureSpare()
		}
	}()
	for took := time.Duration(0); ; {
		var timed bool
		if j, timed = e.take(j, took); j == nil {
			return
		}
		if took = 0; timed {
			began := time.Now()
			j.Task.Run()
			took = time.Since(began)
		} else {
			j.Task.Run()
		}
	}
}

func (e *Executor) done(j *Job, took time.Duration) {
	if l := e.lineOf(j); j.state == running {
		l.pace.add(took)
		e.freeSlot(l)
	} else {
		e.aside[j.state]--
		e.putAside(j.state)
	}
	j.state = outside
}

// take follows the last job, if there was one, and returns the next or nil.
func (e *Executor) take(last *Job, took time.Duration) (next *Job, timed bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if last == nil {
		e.spare = noSpare
	} else {
		e.done(last, took)
	}
	if loop := e.lastLoop; e.ready.Empty() && e.spare == noSpare && loop != nil {
		e.linger(loop)
	}
	n := e.ready.Pop()
	if n == nil {
		return nil, false
	}
	next, timed = n.Item, n.Item.state == readyTimed
	next.state = running
	if e.ready.Empty() {
		e.lastLoop = next.Task.Source().Loop
	} else {
		e.ensureSpare()
	}
	return next, timed
}

// linger runs a loop for a moment, which gets its next message here with no wake-up. It lets go
// of the lock meanwhile.
func (e *Executor) linger(loop *eventloop.Loop) {
	e.spare, e.lastLoop = spareLingering, nil
	othersRun := false
	for i := range e.lines {
		othersRun = othersRun || e.lines[i].used > 0
	}
	e.mu.Unlock()
	if othersRun {
		// Go runs a goroutine that has just been woken ahead of its processor's queue. So one
		// spare after another would keep handlers that have stopped blocking there for 10 ms.
		runtime.Gosched()
	}
	loop.Linger(&e.more, nil)
	e.mu.Lock()
	e.spare = noSpare
}
