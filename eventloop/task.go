package eventloop

import (
	"sync"
	"sync/atomic"
	"time"
)

// A Task is a function that can be asked to run on its loop again and again,
// with no allocation. Requests made before it runs count as one, so a loop's
// queues never hold more than one entry for each task.
type Task struct {
	loop     *Loop
	fn       func()
	posted   atomic.Bool
	deferred bool
}

// NewTask returns a task that runs fn on l. Any goroutine may call it.
func (l *Loop) NewTask(fn func()) *Task { return &Task{loop: l, fn: fn} }

// Post asks for the task to run. Any goroutine may call it, and a burst of
// posts costs at most one wake-up. It reports false if the loop has stopped.
func (t *Task) Post() bool {
	if t.posted.Load() || !t.posted.CompareAndSwap(false, true) {
		return true
	}
	if !t.loop.enqueue(t) {
		t.posted.Store(false)
		return false
	}
	return true
}

// Defer asks for the task to run later in this turn, or at the latest in the
// next. Call it on the loop, where it costs no lock and no system call.
func (t *Task) Defer() {
	if !t.deferred {
		t.deferred = true
		t.loop.deferred = append(t.loop.deferred, t)
	}
}

// Postpone is Defer that leaves the task, and any others that have yet to start, for the next
// turn. So the goroutines that this turn has woken run first. Call it on the loop.
func (t *Task) Postpone() {
	t.Defer()
	t.loop.postponed = true
}

// Post runs fn on the loop, after what was posted before it. Any goroutine may
// call it. It reports false, and fn never runs, if the loop has stopped. Each
// call takes a place in the queue, so the caller bounds how many it has
// outstanding; a [Task] does that by itself.
func (l *Loop) Post(fn func()) bool { return l.enqueue(l.NewTask(fn)) }

// Do runs fn on the loop, and waits until it returns or calls [runtime.Goexit].
// Call it from off the loop.
func (l *Loop) Do(fn func()) error {
	done := make(chan struct{})
	posted := l.Post(func() {
		defer close(done)
		l.Readied()
		fn()
	})
	if !posted {
		return ErrClosed
	}
	<-done
	return nil
}

// inbox is the queue of posted tasks.
type inbox struct {
	pending atomic.Bool

	mu     sync.Mutex
	tasks  []*Task
	closed bool
}

func (l *Loop) enqueue(t *Task) bool {
	in := &l.inbox
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.closed {
		return false
	}
	in.tasks = append(in.tasks, t)
	in.pending.Store(true)
	l.rouse() // Under the lock, which keeps the descriptors open.
	return true
}

// rouse wakes the loop if nobody is running it.
func (l *Loop) rouse() {
	if l.unattended.Load() && l.unattended.CompareAndSwap(true, false) {
		l.published.wakeups.Add(1)
		if l.portable != nil {
			l.portable.wake()
		} else {
			l.epoll.wake()
		}
	}
}

func (in *inbox) swap(empty []*Task) []*Task {
	in.mu.Lock()
	defer in.mu.Unlock()
	tasks := in.tasks
	in.tasks = empty
	in.pending.Store(false)
	return tasks
}

func (in *inbox) close() {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.closed = true
}

// runTaskRounds runs tasks, and those that they beget, for one turn.
func (l *Loop) runTaskRounds() bool {
	rounds := 0
	for rounds < taskRounds && !l.postponed && l.runTasks() {
		rounds++
	}
	return rounds > 0
}

// resumeTasks is runTaskRounds where postponed tasks are due.
func (l *Loop) resumeTasks() bool {
	l.postponed = false
	return l.runTaskRounds()
}

// runTasks runs one round of deferred and then posted tasks.
func (l *Loop) runTasks() bool {
	ran := false
	if len(l.deferred) > 0 {
		l.batch.tasks, l.deferred = l.deferred, l.batch.tasks
		l.batch.posted = false
		l.runBatch()
		ran = true
	}
	if l.inbox.pending.Load() {
		l.batch.tasks = l.inbox.swap(l.batch.tasks)
		l.batch.posted = true
		l.runBatch()
		ran = true
	}
	return ran
}

// A batch is the tasks that the loop is running. Between batches it is empty,
// and its slice is the next one that a queue is given.
type batch struct {
	tasks   []*Task
	started int  // how many of them have been called
	posted  bool // they came from the inbox
}

func (l *Loop) runBatch() {
	b := &l.batch
	l.calmWatchdog(time.Duration(len(b.tasks)) * callbackCost)
	for _, t := range b.tasks[b.started:] {
		b.started++
		if b.posted {
			t.posted.Store(false)
		} else {
			t.deferred = false
		}
		t.fn()
	}
	l.counts.Tasks += uint64(len(b.tasks))
	clear(b.tasks)
	b.tasks, b.started = b.tasks[:0], 0
}
