package eventloop

import (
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
	// MaxSpin is how long a loop spins for its next event before it sleeps.
	// After heavy work it may go on, once, for up to twenty times as long.
	// Zero means 100 µs; negative means that it never spins.
	MaxSpin time.Duration
	// CPUs pins loops to processors: a loop from New to the first, and the
	// loops of a Group to each in turn. Empty means no pinning.
	CPUs []int
}

// A Loop is one event loop.
type Loop struct {
	cpu   int // negative unless pinned
	epoch time.Time
	done  chan struct{}

	// baton is held by whoever runs the loop, and guards this group of fields.
	baton    sync.Mutex
	epoll    *epoll
	now      time.Duration // since epoch, read once a turn
	watches  watchTable
	timers   timerQueue
	pollers  []*pollerEntry
	armed    bool // the pollers will wake a sleeper
	deferred []*Task
	spare    []*Task
	spin     spinner
	readied  bool // this turn made a goroutine runnable
	stopped  bool
	counts   Stats

	lastEvent, lastEpoll, lastYield, lastInline, lastWake time.Duration

	meanSleep time.Duration // of late; it chooses the door

	// unattended is set while nobody will look for posted work unless woken.
	unattended atomic.Bool
	// visiting is set only if a guest has taken the baton since the loop's own
	// goroutine last did. That goroutine may then sleep, since every guest leaves
	// the loop ready to wake it.
	visiting  atomic.Bool
	waiters   atomic.Int32
	closing   atomic.Bool
	load      atomic.Int64
	published publishedStats
	inbox     inbox
}

// New starts a loop.
func New(config Config) (*Loop, error) {
	if config.MaxSpin == 0 {
		config.MaxSpin = defaultMaxSpin
	}
	epoll, err := newEpoll()
	if err != nil {
		return nil, fmt.Errorf("eventloop: %w", err)
	}
	l := &Loop{
		cpu:    -1,
		epoch:  time.Now(),
		done:   make(chan struct{}),
		epoll:  epoll,
		timers: newTimerQueue(),
		spin:   spinner{limit: max(config.MaxSpin, 0)},
	}
	started := make(chan error)
	go func() {
		defer close(l.done)
		if len(config.CPUs) > 0 {
			// The thread is never unlocked, so it ends with the goroutine and
			// its affinity reaches no one else.
			runtime.LockOSThread()
			l.cpu = config.CPUs[0]
			if err := pinThread(l.cpu); err != nil {
				started <- fmt.Errorf("eventloop: pin to CPU %d: %w", l.cpu, err)
				return
			}
		}
		started <- nil
		l.run()
	}()
	if err := <-started; err != nil {
		epoll.close()
		return nil, err
	}
	return l, nil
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

// run is the loop's own goroutine.
func (l *Loop) run() {
	awake.Add(1)
	defer awake.Add(-1)
	l.resume()
	for !l.closing.Load() {
		busy := l.turn()
		switch {
		case l.epoll.quiet() && (l.now-l.lastWake > quietSleep || l.meanSleep < quietSleep/2):
			// This thread may be the one that waited in Go's poller, and is about to
			// spin or block. Yielding starts another, or the poller would go
			// unattended for 10 ms.
			l.epoll.setQuiet(false)
			l.meanSleep = 0
			l.yield()
		case l.readied || l.now-l.lastYield > yieldInterval && l.wantsYield():
			l.yield()
		case !busy && !l.spin.again(l.now):
			l.sleep()
		}
	}
	l.stop()
	l.baton.Unlock()
}

// turn does all that is ready without waiting, and reports whether there was
// anything.
func (l *Loop) turn() bool {
	l.readClock()
	l.spin.look(l.now)
	hot := l.descriptorsHot()
	busy := hot && l.probe()
	if hot && !busy || l.now-l.lastEpoll >= coldInterval {
		busy = l.takeEvents(l.epoll.poll()) || busy
	}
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

// wantsYield is asked at each yieldInterval, which is also when the counters are
// brought up to date.
func (l *Loop) wantsYield() bool {
	l.lastYield = l.now
	l.published.store(&l.counts)
	return l.spin.crowdsGoroutines()
}

// yield lets other goroutines have this processor. One that the loop has just
// readied then runs here, with no wake-up, and may become the loop's guest.
func (l *Loop) yield() {
	l.readied, l.lastYield = false, l.now
	l.published.store(&l.counts)
	if l.cpu >= 0 && runtime.GOMAXPROCS(0) > 1 {
		return // A locked thread hands its processor over only through the kernel.
	}
	l.baton.Unlock()
	runtime.Gosched()
	l.resume()
}

func (l *Loop) sleep() {
	if !l.leave() {
		return
	}
	l.counts.Sleeps++
	l.published.store(&l.counts)
	if l.meanSleep > quietSleep && l.cpu < 0 { // A locked thread cannot be the poller's.
		l.epoll.setQuiet(true)
	}
	start := l.now
	l.baton.Unlock()
	l.standBy()
	l.resume()
	l.meanSleep += (min(l.now-start, longestSleep) - l.meanSleep) / 8
	l.lastYield, l.lastWake = l.now, l.now
}

func (l *Loop) standBy() {
	awake.Add(-1)
	l.epoll.door.sleep()
	awake.Add(1)
}

// resume takes the baton back for the loop's own goroutine. A guest leaves the
// loop ready to wake it, so while there is one it sleeps.
func (l *Loop) resume() {
	slept := false
	for l.visiting.Load() {
		yieldCore() // The guest may be waiting for this core, and not yet have muted us.
		l.standBy()
		slept = true
	}
	l.baton.Lock()
	if l.visiting.Load() {
		// The last guest has let go, and is slow to say so. What it arranged to wake
		// us ends with attend, so the next resume must not rely on it.
		l.visiting.Store(false)
	}
	if slept || l.armed {
		l.readClock()
		l.lastEpoll = -coldInterval // Whatever woke us is in epoll.
	}
	l.attend()
}

// leave prepares for nobody to run the loop: from now on each source of work
// makes the epoll descriptor readable. It reports false, and changes nothing,
// if there is work already.
func (l *Loop) leave() bool {
	l.unattended.Store(true)
	if len(l.deferred) > 0 || l.inbox.pending.Load() || l.closing.Load() || !l.armPollers() {
		l.attend()
		return false
	}
	l.armTimer()
	return true
}

// attend undoes leave.
func (l *Loop) attend() {
	l.unattended.Store(false)
	l.disarmPollers()
}

func (l *Loop) stop() {
	// The rounds are bounded, so a task that keeps asking for itself cannot hold
	// the loop open. The second call runs whatever the inbox took before closing.
	l.runTaskRounds()
	l.inbox.close()
	l.runTaskRounds()
	l.stopped = true
	l.published.store(&l.counts)
	l.epoll.close()
}
