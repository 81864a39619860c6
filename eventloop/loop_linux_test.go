package eventloop

import (
	"cmp"
	"math"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
)

func newLoop(t *testing.T, config Config) *Loop {
	t.Helper()
	testenv.NoLeaks(t)
	l, err := New(config)
	require.NoError(t, err)
	t.Cleanup(l.Close)
	return l
}

// eachKind runs a test on a loop of each kind.
func eachKind(t *testing.T, test func(*testing.T, *Loop)) {
	t.Run("epoll", func(t *testing.T) { test(t, newLoop(t, Config{})) })
	t.Run("portable", func(t *testing.T) { test(t, newLoop(t, Config{Portable: true})) })
}

func do(t *testing.T, l *Loop, fn func()) {
	t.Helper()
	require.NoError(t, l.Do(fn))
}

// untilAsleep returns when the loop's goroutine has left the loop.
func untilAsleep(t *testing.T, l *Loop) {
	t.Helper()
	require.Eventually(t, func() bool {
		if l.portable == nil {
			if !l.baton.TryLock() {
				return false
			}
			defer l.baton.Unlock()
		}
		return l.unattended.Load()
	}, testenv.Patience, 100*time.Microsecond)
}

// A bell is an eventfd.
type bell int

func newBell(t *testing.T) bell {
	fd, err := unix.Eventfd(0, unix.EFD_NONBLOCK|unix.EFD_CLOEXEC)
	require.NoError(t, err)
	t.Cleanup(func() { _ = unix.Close(fd) })
	return bell(fd)
}

var bellStroke = []byte{1, 0, 0, 0, 0, 0, 0, 0}

func (b bell) ring()    { _, _ = unix.Write(int(b), bellStroke) }
func (b bell) silence() { _, _ = unix.Read(int(b), make([]byte, 8)) }

func (b bell) watch(t *testing.T, l *Loop, events Events, fn func()) *Watch {
	w, err := l.Watch(int(b), events, func(Events) { fn() })
	assert.NoError(t, err)
	return w
}

// A queue is a Poller that behaves as a completion queue does: it rings its bell
// only when armed.
type queue struct {
	bell  bell
	items atomic.Int64
	armed atomic.Bool
	taken func()
}

func addQueue(t *testing.T, l *Loop, taken func()) (q *queue, remove func()) {
	q = &queue{bell: newBell(t), taken: taken}
	do(t, l, func() {
		q.bell.watch(t, l, Readable|EdgeTriggered, func() {})
		remove = l.AddPoller(q)
	})
	return q, remove
}

func (q *queue) push() {
	if q.items.Add(1); q.armed.Swap(false) {
		q.bell.ring()
	}
}

func (q *queue) Poll() bool {
	n := q.items.Swap(0)
	for range n {
		q.taken()
	}
	return n > 0
}

func (q *queue) Arm() bool { q.armed.Store(true); return q.items.Load() == 0 }
func (q *queue) Disarm()   { q.armed.Store(false) }

func TestBurstOfPostsRunsInOrderAfterOneWakeUp(t *testing.T) {
	eachKind(t, func(t *testing.T, l *Loop) {
		untilAsleep(t, l)
		release := make(chan struct{})
		l.Post(func() { <-release })
		var ran, want []int
		for i := range 1000 {
			l.Post(func() { ran = append(ran, i) })
			want = append(want, i)
		}
		require.Equal(t, uint64(1), l.Stats().Wakeups)
		close(release)
		l.Close()
		require.Equal(t, want, ran)
	})
}

func TestRequestsBeforeATaskRunsCountAsOne(t *testing.T) {
	eachKind(t, func(t *testing.T, l *Loop) {
		for _, ask := range []func(*Task){func(t *Task) { t.Post() }, (*Task).Defer} {
			runs := 0
			task := l.NewTask(func() { runs++ })
			do(t, l, func() { ask(task); ask(task); ask(task) })
			do(t, l, func() { assert.Equal(t, 1, runs) })
		}
	})
}

func TestTurnTakesEventsThenPollersThenTimersThenTasks(t *testing.T) {
	l := newLoop(t, Config{})
	order := make(chan string, 4)
	flush := l.NewTask(func() { order <- "task" })
	q, _ := addQueue(t, l, func() { order <- "poller" })
	b := newBell(t)
	do(t, l, func() {
		b.watch(t, l, Readable|EdgeTriggered, func() { order <- "event"; flush.Defer() })
		b.ring()
		q.push()
		l.NewTimer(func() { order <- "timer" }).Reset(0)
		time.Sleep(coldInterval) // So that the next turn asks epoll.
	})
	for _, want := range []string{"event", "poller", "timer", "task"} {
		require.Equal(t, want, testenv.Receive(t, order))
	}
}

func TestWorkThatAsksForItselfHoldsUpNothing(t *testing.T) {
	l := newLoop(t, Config{})
	var posted, deferred *Task
	var timer *Timer
	posted = l.NewTask(func() { posted.Post() })
	deferred = l.NewTask(func() { deferred.Defer() })
	timer = l.NewTimer(func() { timer.Reset(0) })
	b, done := newBell(t), make(chan struct{}, 1)
	do(t, l, func() {
		posted.Post()
		deferred.Defer()
		timer.Reset(0)
		b.watch(t, l, Readable|EdgeTriggered, func() { done <- struct{}{} })
	})
	b.ring()
	testenv.Receive(t, done)
	go func() { l.Close(); close(done) }()
	testenv.Receive(t, done)
}

func TestCloseRunsWhatWasPostedAndRefusesTheRest(t *testing.T) {
	eachKind(t, func(t *testing.T, l *Loop) {
		flushed := false
		flush := l.NewTask(func() { flushed = true })
		untilAsleep(t, l)
		l.closing.Store(true) // No further turn, as when Close overtakes the wake-up.
		l.Post(flush.Defer)
		l.Close()
		require.True(t, flushed)

		late := l.NewTask(func() { t.Error("ran after Close") })
		require.False(t, late.Post())
		late.RunOrPost()
		require.ErrorIs(t, l.Do(late.fn), ErrClosed)
	})
}

func TestTimersFireInOrderAndNeverEarly(t *testing.T) {
	eachKind(t, func(t *testing.T, l *Loop) {
		rng := testenv.Rand(t)
		type alarm struct {
			id    int
			after time.Duration
		}
		var want []alarm
		fired := make(chan alarm, 200)
		do(t, l, func() {
			start := l.Now()
			for id := range cap(fired) {
				a := alarm{id, time.Duration(1+rng.IntN(20)) * time.Millisecond}
				timer := l.NewTimer(func() {
					assert.GreaterOrEqual(t, time.Since(start), a.after)
					fired <- a
				})
				timer.Reset(time.Duration(rng.IntN(1e7)))
				switch rng.IntN(4) {
				case 0:
					timer.Stop()
					assert.False(t, timer.Pending())
				case 1:
					timer.Reset(math.MaxInt64)
					assert.True(t, timer.Pending())
				default:
					timer.ResetAt(start.Add(a.after))
					want = append(want, a)
				}
			}
		})
		slices.SortStableFunc(want, func(a, b alarm) int { return cmp.Compare(a.after, b.after) })
		for _, a := range want {
			require.Equal(t, a, testenv.Receive(t, fired))
		}
	})
}

// A guest may read the clock, then take the alarm's event, and leave at once.
func TestAlarmTakenWithAStaleClockIsSetAgain(t *testing.T) {
	l := newLoop(t, Config{})
	untilAsleep(t, l)
	fired := make(chan struct{})
	l.baton.Lock()
	l.epoll.mute(true)
	l.readClock()
	l.NewTimer(func() { close(fired) }).Reset(time.Millisecond)
	l.armTimer()
	for alarmed := false; !alarmed; {
		l.takeEvents(l.epoll.poll())
		alarmed = l.callWatches()
	}
	l.leave()
	l.epoll.mute(false)
	l.baton.Unlock()
	testenv.Receive(t, fired)
}

func TestEventsThatWakeWaitersAreTakenInPartsAndNoneIsLost(t *testing.T) {
	const bells = 2 * eventParts * leastPart
	for wakes, want := range map[bool][]int{false: {bells}, true: {bells / 4, bells / 2, 3 * bells / 4, bells}} {
		l, called, turns := newLoop(t, Config{}), 0, make(chan int, bells)
		endTurn := l.NewTask(func() { turns <- called })
		do(t, l, func() {
			for range bells {
				b := newBell(t)
				b.watch(t, l, Readable|EdgeTriggered, func() {
					if called++; wakes {
						l.Fire(new(Signal))
					}
					endTurn.Defer()
				})
				b.ring()
			}
		})
		for _, n := range want {
			require.Equal(t, n, testenv.Receive(t, turns))
		}
	}
}

func TestEventNeverReachesTheHeirOfItsDescriptorNumber(t *testing.T) {
	l := newLoop(t, Config{})
	bells, quiet := [2]bell{newBell(t), newBell(t)}, newBell(t)
	calls := make(chan int, 2)
	do(t, l, func() {
		var watches [2]*Watch
		for i, b := range bells {
			// Both events are in one batch. The first replaces the other's descriptor.
			watches[i] = b.watch(t, l, Readable|EdgeTriggered, func() {
				watches[1-i].Stop()
				assert.Error(t, watches[1-i].Change(Writable))
				assert.NoError(t, unix.Dup3(int(quiet), int(bells[1-i]), unix.O_CLOEXEC))
				bells[1-i].watch(t, l, Readable, func() { t.Error("the heir got a stale event") })
				calls <- i
			})
			b.ring()
		}
	})
	testenv.Receive(t, calls)
	l.Close()
	require.Empty(t, calls)
}

func TestEventsAreEpolls(t *testing.T) {
	require.Equal(t,
		[]Events{unix.EPOLLIN, unix.EPOLLOUT, unix.EPOLLRDHUP, unix.EPOLLERR | unix.EPOLLHUP, unix.EPOLLET},
		[]Events{Readable, Writable, PeerClosed, Failed, EdgeTriggered})
}

func TestWatchCanChangeItsEvents(t *testing.T) {
	l := newLoop(t, Config{})
	b, seen := newBell(t), make(chan Events, 1)
	do(t, l, func() {
		_, err := l.Watch(-1, Readable, nil)
		assert.ErrorIs(t, err, unix.EBADF)
		w, err := l.Watch(int(b), Readable, func(e Events) { seen <- e })
		assert.NoError(t, err)
		assert.NoError(t, w.Change(Writable|EdgeTriggered))
	})
	require.Equal(t, Writable, testenv.Receive(t, seen))
}

func TestPollerWakesASleepingLoopUntilRemoved(t *testing.T) {
	l := newLoop(t, Config{})
	taken := make(chan struct{}, 1)
	q, remove := addQueue(t, l, func() { taken <- struct{}{} })
	untilAsleep(t, l)
	q.push()
	testenv.Receive(t, taken)

	do(t, l, remove)
	q.push()
	do(t, l, func() {})
	require.Empty(t, taken)
}

func TestIdleLoopStaysAsleep(t *testing.T) {
	l := newLoop(t, Config{})
	addQueue(t, l, func() {})
	do(t, l, func() { l.NewTimer(func() {}).Reset(time.Hour) })
	untilAsleep(t, l)
	before := l.Stats().Sleeps
	time.Sleep(50 * time.Millisecond)
	require.True(t, l.unattended.Load())
	require.LessOrEqual(t, l.Stats().Sleeps-before, uint64(2), "a late wake-up or a signal may cost one")
}

func allowedCPUs(t *testing.T) (cpus []int) {
	var set unix.CPUSet
	assert.NoError(t, unix.SchedGetaffinity(0, &set))
	for cpu := 0; len(cpus) < set.Count(); cpu++ {
		if set.IsSet(cpu) {
			cpus = append(cpus, cpu)
		}
	}
	return cpus
}

func TestSignalsDisturbNothing(t *testing.T) {
	l := newLoop(t, Config{CPUs: allowedCPUs(t)}) // Pinned, so that it has one thread to aim at.
	var thread int
	do(t, l, func() { thread = unix.Gettid() })
	fired := make(chan time.Duration, 1)
	start := time.Now()
	do(t, l, func() { l.NewTimer(func() { fired <- time.Since(start) }).ResetAt(start.Add(30 * time.Millisecond)) })
	require.Eventually(t, func() bool {
		return unix.Tgkill(unix.Getpid(), thread, unix.SIGURG) == nil && len(fired) > 0
	}, testenv.Patience, 100*time.Microsecond)
	require.GreaterOrEqual(t, <-fired, 30*time.Millisecond)
}

func TestGroupPinsLoopsInTurn(t *testing.T) {
	testenv.NoLeaks(t)
	cpus := allowedCPUs(t)
	g, err := NewGroup(3, Config{CPUs: cpus})
	require.NoError(t, err)
	defer g.Close()
	for i, l := range g.Loops() {
		cpu, pinned := l.CPU()
		require.True(t, pinned)
		require.Equal(t, cpus[i%len(cpus)], cpu)
		var s Signal
		require.NoError(t, l.Await(t.Context(), &s, l.NewTask(func() {
			assert.Equal(t, []int{cpu}, allowedCPUs(t), "a pinned loop takes no guests")
			l.Fire(&s)
		})))
	}

	_, err = NewGroup(2, Config{CPUs: []int{cpus[0], 1 << 20}})
	require.ErrorContains(t, err, "pin to CPU 1048576")
	_, err = NewGroup(0, Config{})
	require.Error(t, err)
}

func TestGroupPicksTheLeastLoaded(t *testing.T) {
	g, err := NewGroup(3, Config{})
	require.NoError(t, err)
	defer g.Close()
	require.Len(t, map[*Loop]bool{g.Pick(): true, g.Pick(): true, g.Pick(): true}, 3, "equal loads take turns")
	g.Loops()[1].AddLoad(4)
	for range 11 {
		g.Pick().AddLoad(1)
	}
	for _, l := range g.Loops() {
		require.Equal(t, 5, l.Stats().Load)
	}
}

func TestOnlyAWatchWithAllTheEventsIsProbed(t *testing.T) {
	l := newLoop(t, Config{})
	do(t, l, func() {
		hot, other := newBell(t), newBell(t)
		w := hot.watch(t, l, Readable, hot.silence)
		defer other.watch(t, l, Readable, other.silence).Stop()
		w.SetProbe(func() bool { return true })
		ring := func(b bell, times int) (probed bool) {
			for range times {
				b.ring()
				l.takeEvents(l.epoll.poll())
				l.callWatches()
			}
			return l.probe()
		}

		l.spin = spinner{limit: defaultMaxSpin, score: maxScore}
		assert.False(t, ring(hot, probeStreak))
		assert.True(t, ring(hot, 1))
		assert.False(t, ring(other, 1), "another descriptor is busy too")
		assert.False(t, ring(other, 2*probeStreak), "it has no probe")
		assert.True(t, ring(hot, 2*probeStreak))
		l.spin.score = 0
		assert.False(t, l.probe(), "the loop is not spinning")
		l.spin.score = maxScore
		w.Stop()
		assert.False(t, l.probe())
	})
}
