package eventloop

import (
	"sync"
	"sync/atomic"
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

// Post runs fn on the loop, after what was posted before it. Any goroutine may
// call it. It reports false, and fn never runs, if the loop has stopped. Each
// call takes a place in the queue, so the caller bounds how many it has
// outstanding; a [Task] does that by itself.
func (l *Loop) Post(fn func()) bool { return l.enqueue(l.NewTask(fn)) }

// Do runs fn on the loop and waits for it. Call it from off the loop.
func (l *Loop) Do(fn func()) error {
	done := make(chan struct{})
	if !l.Post(func() { fn(); close(done); l.Readied() }) {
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
		l.epoll.wake()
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
	for rounds < taskRounds && l.runTasks() {
		rounds++
	}
	return rounds > 0
}

// runTasks runs one round of deferred and then posted tasks.
func (l *Loop) runTasks() bool {
	ran := false
	if len(l.deferred) > 0 {
		batch := l.deferred
		l.deferred = l.spare
		for _, t := range batch {
			t.deferred = false
			t.fn()
		}
		l.finish(batch)
		ran = true
	}
	if l.inbox.pending.Load() {
		batch := l.inbox.swap(l.spare)
		for _, t := range batch {
			t.posted.Store(false)
			t.fn()
		}
		l.finish(batch)
		ran = true
	}
	return ran
}

func (l *Loop) finish(batch []*Task) {
	l.counts.Tasks += uint64(len(batch))
	clear(batch)
	l.spare = batch[:0]
}
