package eventloop

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

// ErrClosed means that the loop has stopped.
var ErrClosed = errors.New("eventloop: closed")

const (
	defaultMaxSpin = 100 * time.Microsecond

	// taskRounds bounds the tasks that beget tasks in one turn. A notify, the
	// flush of its replies and what that flush defers fit in it.
	taskRounds = 4

	// While pollers bring the work, asking epoll on each turn would cost more
	// than the turn. So descriptors that have been quiet for hotDescriptors
	// are looked at only every coldInterval.
	hotDescriptors = 250 * time.Microsecond
	coldInterval   = 50 * time.Microsecond
)

// Config configures a Loop. The zero Config works.
type Config struct {
	// MaxSpin is the longest that a loop spins for its next event. It spins only while most
	// gaps are under half of that. Zero means 100 µs; negative means that it never spins.
	MaxSpin time.Duration
	// CPUs pins loops to processors: a loop from New to the first, and the
	// loops of a Group to each in turn. Empty means no pinning.
	CPUs []int
	// Portable asks for a loop on channels and Go's timers. It has no descriptors
	// and cannot watch any, never spins and takes no guests, and so it works under
	// testing/synctest. On systems other than Linux every loop is portable.
	Portable bool
}

// A Loop is one event loop.
type Loop struct {
	cpu   int // negative unless pinned
	epoch time.Time
	done  chan struct{}

	// One of these two is set, and is how the loop waits.
	epoll    *epoll
	portable *portable

	// baton is held by whoever runs the loop, and guards this group of fields.
	baton     sync.Mutex
	borrowed  bool          // a guest holds it
	now       time.Duration // since epoch, read once a turn
	watches   watchTable
	timers    timerQueue
	pollers   []*pollerEntry
	armed     bool // the pollers will wake a sleeper
	deferred  []*Task
	postponed bool // they are left for the next turn
	errands   []Errand
	slices    int    // for which errands have been left over
	absences  uint64 // counts the times that the loop's goroutine has gone on those
	batch     batch
	spin      spinner
	readied   bool   // this turn made a goroutine runnable
	fires     uint64 // counts the calls of Fire
	stopped   bool
	counts    Stats

	// When a watch last had an event, epoll was last asked, its runner
	// last yielded, a task last ran inline, and the loop's goroutine last woke.
	lastEvent, lastEpoll, lastYield, lastInline, lastWake time.Duration

	// sleeps are those of the loop's goroutine, and say where it takes the next. waits are those of guests
	// for their signals, and say whether the next should nap.
	sleeps, waits recent

	// unattended is set while nobody will look for posted work unless woken.
	unattended atomic.Bool
	// visiting is set only if a guest has taken the baton, or the loop has been reserved,
	// since its own goroutine last took it. That goroutine may then sleep, since the last
	// guest or the watchdog leaves the loop ready to wake it.
	visiting  atomic.Bool
	crowd     crowd
	closing   atomic.Bool
	load      atomic.Int64
	published publishedStats
	inbox     inbox

	// away is the number of the absence that the loop's goroutine is on, or zero.
	away atomic.Uint64

	reservation reservation
	watchdog    watchdog
}

// New starts a loop.
func New(config Config) (_ *Loop, err error) {
	l := &Loop{
		cpu:    -1,
		epoch:  time.Now(),
		done:   make(chan struct{}),
		timers: newTimerQueue(),
		spin:   spinner{limit: max(cmp.Or(config.MaxSpin, defaultMaxSpin), 0), procs: runtime.GOMAXPROCS(0)},
	}
	if config.Portable || !hasEpoll {
		l.portable = newPortable()
	} else if l.epoll, err = newEpoll(); err != nil {
		return nil, fmt.Errorf("eventloop: %w", err)
	}
	l.crowd.count.Store(new(atomic.Int32))
	awake.Add(1)
	l.baton.Lock() // For the loop's goroutine.
	started := make(chan error)
	go func() {
		if len(config.CPUs) > 0 {
			l.cpu = config.CPUs[0]
			if err := l.pin(); err != nil {
				started <- fmt.Errorf("eventloop: pin to CPU %d: %w", l.cpu, err)
				return
			}
		}
		started <- nil
		l.run()
	}()
	if err := <-started; err != nil {
		awake.Add(-1)
		l.closeDescriptors()
		return nil, err
	}
	return l, nil
}

// pin binds the calling goroutine to the loop's processor. The thread is never
// unlocked, so it ends with the goroutine and its affinity reaches no one else.
func (l *Loop) pin() error {
	runtime.LockOSThread()
	return pinThread(l.cpu)
}

// Close runs the work already posted, stops the loop and waits for it. Watched
// descriptors stay their owners' to close. Call it from off the loop.
func (l *Loop) Close() {
	l.closing.Store(true)
	l.Post(func() {})
	<-l.done
}

// Now returns the time at the start of this turn. Call it on the loop.
func (l *Loop) Now() time.Time { return l.epoch.Add(l.now) }

// Started returns when the loop started.
func (l *Loop) Started() time.Time { return l.epoch }

// Uptime is Now as the time since Started, which is cheaper to work with. Call
// it on the loop.
func (l *Loop) Uptime() time.Duration { return l.now }

// CPU returns the processor that the loop is pinned to, if it is pinned.
func (l *Loop) CPU() (cpu int, pinned bool) { return l.cpu, l.cpu >= 0 }

// run is the loop's own goroutine, which starts with the baton.
func (l *Loop) run() {
	out := false
	defer l.rescueOwn(&out)
	l.finishTurn()
	if l.portable != nil {
		l.runPortable()
	} else if replaced := !l.runEpoll(&out); replaced {
		return
	}
	l.stop()
	l.baton.Unlock()
	out = true
	awake.Add(-1)
	close(l.done)
}

// turn does all that is ready without waiting, and reports whether there was
// anything.
func (l *Loop) turn() bool {
	l.readClock()
	l.spin.core.look(l.now)
	l.crowd.age(l.now)
	l.calmWatchdog(turnCost)
	hot := l.descriptorsHot()
	busy := l.postponed && l.resumeTasks() || hot && l.probe()
	if len(l.watches.ready) == 0 && (hot && !busy || l.now-l.lastEpoll >= coldInterval) {
		l.takeEvents(l.epoll.poll())
	}
	busy = l.callWatches() || busy
	busy = l.poll() || busy
	busy = l.fireTimers() || busy
	busy = l.runTaskRounds() || busy
	if busy {
		l.counts.Turns++
		l.spin.worked(l.now)
	}
	return busy
}

func (l *Loop) descriptorsHot() bool {
	return len(l.pollers) == 0 || l.now-l.lastEvent < hotDescriptors
}

func (l *Loop) readClock() { l.now = time.Since(l.epoch) }

func (l *Loop) stop() {
	// The rounds are bounded, so a task that keeps asking for itself cannot hold
	// the loop open. The second call runs whatever the inbox took before closing.
	l.resumeTasks()
	l.inbox.close()
	l.resumeTasks()
	l.delegateErrands(nil)
	l.stopWatchdog()
	l.stopped = true
	l.published.store(&l.counts)
	l.closeDescriptors()
}

func (l *Loop) closeDescriptors() {
	if l.epoll != nil {
		l.epoll.close()
	}
}
