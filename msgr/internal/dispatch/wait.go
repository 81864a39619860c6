package dispatch

import (
	"time"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/fairq"
)

// This file keeps handlers that wait for one slow peer from holding what the others need.

const (
	// Grace is how long a handler waits for its peer before it gives up its slot.
	Grace = 5 * time.Millisecond
	// AsideFactor times the limit bounds the handlers that have done so for a reply, and again
	// those that have for a stream.
	AsideFactor = 4
	// A flow is held back while the replies that wait are one holdBackShare-th of the limit.
	holdBackShare = 8
)

// A Wait is a running job's, for its own peer to take what it sends, or to send more of a stream.
type Wait struct {
	executor *Executor
	job      *Job
	fail     func()
	timer    *time.Timer

	// The executor's lock guards the rest.
	ended bool
	// overdue is its place among those that have found no room aside. Its Item is nil outside that.
	overdue fairq.Node[*Wait]
	// flow is the one that it holds back, or nil.
	flow *flow
	node fairq.Node[*Wait]
}

// BeginWait says that a job waits for its peer. Fail is nil if that is for a stream. Otherwise it is
// for a reply, which fail ends if too many wait. It is called with no lock held, and so may come just after End.
func (e *Executor) BeginWait(j *Job, fail func()) *Wait {
	if e == nil || e.serial {
		return nil
	}
	w := &Wait{executor: e, job: j, fail: fail}
	w.node.Item = w
	w.timer = time.AfterFunc(Grace, w.outlast)
	return w
}

// End ends a wait, which may be nil. A job that has given up its slot goes on without one.
func (w *Wait) End() {
	if w == nil {
		return
	}
	e := w.executor
	e.mu.Lock()
	defer e.mu.Unlock()
	w.timer.Stop()
	if w.flow != nil {
		w.flow.movedAt = time.Now()
	}
	w.end()
	e.staff()
}

// aside returns the state in which its job gives up its slot.
func (w *Wait) aside() jobState {
	if w.fail != nil {
		return asideForReply
	}
	return asideForStream
}

func (w *Wait) end() {
	if w.ended = true; w.overdue.Item != nil {
		w.executor.overdue[w.aside()].Remove(&w.overdue)
		w.overdue.Item = nil
	}
	f, l := w.flow, w.executor.lineOf(w.job)
	if f == nil {
		return
	}
	w.flow = nil
	f.replies.Remove(&w.node)
	f.waiting--
	l.review(f)
	w.executor.fill(l)
}

// outlast follows the grace. Failing a reply takes its conn's lock, which comes before the executor's.
func (w *Wait) outlast() {
	for _, failed := range w.stepAside() {
		failed.fail()
	}
}

// stepAside returns the waits that it has ended to make room, whose replies must fail.
func (w *Wait) stepAside() (failed []*Wait) {
	e, j := w.executor, w.job
	e.mu.Lock()
	defer e.mu.Unlock()
	if w.ended || j.state < running {
		return nil
	}
	if w.fail != nil {
		w.holdBack(e.lineOf(j))
	}
	if j.state == running {
		w.overdue.Item = w
		e.overdue[w.aside()].Push(&w.overdue)
		if e.putAside(w.aside()); w.overdue.Item != nil && w.fail != nil {
			failed = e.endSlowest() // Each of those handlers then returns a slot, or a place aside.
		}
	}
	e.staff()
	return failed
}

// putAside takes their slots from the jobs that have waited longest, as far as there is room aside.
func (e *Executor) putAside(state jobState) {
	for overdue := &e.overdue[state]; !overdue.Empty() && e.aside[state] < AsideFactor*e.lines[0].limit; {
		w := overdue.Pop().Item
		if w.overdue.Item = nil; w.job.state == running {
			w.job.state = state
			e.aside[state]++
			e.freeSlot(e.lineOf(w.job))
		}
	}
}

func (w *Wait) holdBack(l *line) {
	key := flowKey{w.job.Task.Source(), w.job.Priority}
	if w.flow = l.find(key); w.flow == nil {
		w.flow = l.open(key)
	}
	f := w.flow
	if f.waiting == 0 {
		f.movedAt = time.Now()
	}
	f.replies.Push(&w.node)
	f.waiting++
	l.review(f)
}

// endSlowest ends the waits for the replies of the flow that has moved least.
func (e *Executor) endSlowest() (ended []*Wait) {
	var slowest *flow
	for i := range e.lines {
		for _, f := range e.lines[i].flows {
			if f.waiting > 0 && (slowest == nil || f.movedAt.Before(slowest.movedAt)) {
				slowest = f
			}
		}
	}
	for w := range slowest.replies.All { // The caller's own wait is in some flow.
		w.end()
		ended = append(ended, w)
	}
	return ended
}
