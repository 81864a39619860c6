// Package dispatch runs handlers off the loop. It decides who has a slot next, and who is refused
// one. A plain dispatcher has an [Executor] with one slot for each conn, and a concurrent one has
// one for all conns.
package dispatch

import (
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
	// Lasting says that it is sure to take long, as a stream does.
	Lasting bool

	// The executor's lock guards these.
	state jobState
	// waited says that it has had to queue, so the line's pace follows from its time.
	waited bool
	flow   *flow // while it is queued
}

// Jobs is a list of them.
type Jobs = fairq.List[*Job]

type jobState uint8

const (
	outside jobState = iota
	queued
	ready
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
// While its jobs are brief, they are an errand of the loop's goroutine, which wakes nobody. Otherwise
// each that is ready is sent a goroutine, and goes to the first that is free.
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

	// unstaffed is the jobs that are ready, less the goroutines that are on their way to them.
	unstaffed int
	history   history
	// onErrand counts the loops that are running a job.
	onErrand int
}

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

// Add is called on the loop. It takes over some jobs of one source, and leaves in the list those that it refuses.
func (e *Executor) Add(source *Source, jobs *Jobs, now time.Duration) {
	all := jobs.Take()
	var looked *line
	e.mu.Lock()
	for n := all.Pop(); n != nil; n = all.Pop() {
		j, l := n.Item, e.lineOf(n.Item)
		f := l.find(flowKey{source, j.Priority})
		if f == nil && !l.full() {
			e.giveSlot(l, j)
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
	brief, delegated := e.nextIsBrief(), !e.ready.Empty()
	if !brief {
		e.staff()
	}
	e.mu.Unlock()
	if brief {
		source.Loop.Run(e)
	} else if delegated {
		source.Loop.Readied()
	}
}

func (e *Executor) nextIsBrief() bool {
	next := e.ready.First()
	return next != nil && !next.Item.Lasting && e.history.brief()
}

func (e *Executor) giveSlot(l *line, j *Job) {
	l.used++
	l.pace.moves++
	j.state = ready
	e.ready.Push(&j.Node)
	e.unstaffed++
}

// fill gives a line's free slots to the jobs whose turn it is.
func (e *Executor) fill(l *line) {
	for !l.full() && l.schedule.Len() > 0 {
		j := l.pop()
		j.waited = true
		e.giveSlot(l, j)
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
	case ready:
		e.ready.Remove(&j.Node)
		e.unstaffed--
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

// staff sends a goroutine for each ready job that has none. It is called with the lock held.
func (e *Executor) staff() {
	for ; e.unstaffed > 0; e.unstaffed-- {
		e.ready.First().Item.Task.Source().Crew.Go(e.boundWork)
	}
}

func (e *Executor) takeReady() *Job {
	e.unstaffed--
	return e.ready.Pop().Item
}

// work is such a goroutine. It ends when it finds no job.
func (e *Executor) work() {
	now := clock()
	e.mu.Lock()
	defer e.leave()
	for e.unstaffed++; !e.ready.Empty(); {
		j := e.takeReady()
		e.staff()
		now = e.run(j, now)
	}
}

// leave is deferred by a goroutine that runs jobs, since a handler may end it.
func (e *Executor) leave() {
	e.staff()
	e.mu.Unlock()
}

// Do implements [eventloop.Errand].
func (e *Executor) Do(limit time.Duration) (more bool) {
	now := clock()
	e.mu.Lock()
	e.onErrand++
	defer func() {
		if e.onErrand--; more {
			e.mu.Unlock()
		} else {
			e.leave()
		}
	}()
	for until := now + limit; e.nextIsBrief(); {
		if now >= until {
			return true
		}
		now = e.run(e.takeReady(), now)
	}
	return false
}

// Delegate implements [eventloop.Errand].
func (e *Executor) Delegate() {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.onErrand > 0 { // Its job may never end, and so is counted now.
		e.history.add(longJob, false)
	}
	e.staff()
}

// run runs a job, and returns the time after it. It lets go of the lock meanwhile.
func (e *Executor) run(j *Job, began time.Duration) (now time.Duration) {
	j.state = running
	moves := e.lineOf(j).pace.moves
	e.mu.Unlock()
	defer func() {
		now = clock()
		e.mu.Lock()
		e.done(j, now-began, moves)
	}()
	j.Task.Run()
	return 0
}

// done follows a job. Moves is the count of its line's as it began.
func (e *Executor) done(j *Job, took time.Duration, moves uint64) {
	l := e.lineOf(j)
	if j.state != running {
		e.aside[j.state]--
		e.putAside(j.state)
	} else if e.freeSlot(l); j.waited {
		l.pace.add(took)
	}
	j.state = outside
	if !j.Lasting {
		e.history.add(took, l.pace.moves != moves || !e.ready.Empty())
		if took > blockedJob && !e.ready.Empty() {
			j.Task.Source().Loop.Blocked(took)
		}
	}
}

var epoch = time.Now()

func clock() time.Duration { return time.Since(epoch) }
