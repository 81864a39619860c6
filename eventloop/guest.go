package eventloop

import (
	"context"
	"runtime"
	"time"
)

const (
	// maxVisit bounds a guest's spinning and its naps, and so how late it sees a cancelled
	// context. A wait that long can afford a wake-up.
	maxVisit = time.Millisecond

	// unmutedVisit is how long a guest that expects a poller to answer leaves
	// the loop's goroutine to be woken by descriptors.
	unmutedVisit = 10 * time.Microsecond

	// A guest that spins for each answer never parks. So it yields after guestSlice, or other goroutines
	// could wait for its processor until the runtime preempted it, for 10 to 20 ms.
	guestSlice = time.Millisecond

	// lastTurns bounds the turns that a guest takes for work that turns up as it leaves.
	lastTurns = 2
)

// Await has first run, if it is not nil, and waits until s fires or ctx ends. If
// no one else needs the loop, the caller runs it meanwhile, and so sees s fire
// with no other thread woken. Call it from off the loop, holding no lock that a
// callback takes. Closing the loop does not fire s.
func (l *Loop) Await(ctx context.Context, s *Signal, first *Task) error {
	// With several waiters the loop's own goroutine serves them in batches.
	waiters, alone := l.crowd.join()
	defer waiters.Add(-1)
	last := l.reservation.arrive()
	visited := (last || alone && l.reservation.expected.Load() <= 0) && l.visit(s, first)
	if !visited && first != nil {
		first.RunOrPost()
	}
	var err error
	switch {
	case s.fired():
	case l.portable != nil:
		err = l.portable.park(ctx, s)
	default:
		err = s.park(ctx)
	}
	if err == nil {
		s.state.Store(signalClear)
	}
	return err
}

// Borrowed reports whether a guest is running the loop, and not the loop's own
// goroutine. A callback that must keep off other people's goroutines can then
// call [Loop.Readied], which ends the visit, and defer itself: after a few more
// tries the loop's own goroutine runs it. Call it on the loop.
func (l *Loop) Borrowed() bool { return l.borrowed }

// visit runs the loop on the caller's goroutine until s fires, or is not expected to soon. It
// reports false if the loop was not free.
func (l *Loop) visit(s *Signal, first *Task) bool {
	if !l.borrow() {
		return false
	}
	returned := false
	defer l.rescueGuest(&returned)
	l.visiting.Store(true)
	l.attend()
	l.counts.Visits++
	l.readClock()
	l.stepIn()
	switch {
	case first == nil:
	case l.inbox.pending.Load():
		first.Post() // It must not overtake what was posted before it.
	default:
		l.counts.Tasks++
		first.fn()
	}
	l.resumeTasks() // What the guest has left goes out before the loop looks for more.
	for s.since = l.now; !s.fired() && !l.readied && !l.closing.Load() && (l.spinAsGuest(s) || l.nap(s)); {
		l.turn()
	}
	if !l.spin.hopeful() {
		l.spin.idle(l.now) // Calls that come seldom must not start it spinning, however soon they are answered.
	}
	hogs := s.fired() && l.spin.hopeful() && l.now-l.lastYield > guestSlice
	if hogs {
		l.lastYield = l.now
	}
	if l.wantsReservation() {
		l.reserve()
	} else {
		l.endVisit()
	}
	if returned = true; hogs {
		runtime.Gosched() // It is still one of the crowd, so callers that run meanwhile form a batch.
	}
	return true
}

// spinAsGuest reports whether a guest is to take another turn at once.
func (l *Loop) spinAsGuest(s *Signal) bool {
	if l.now-s.since >= maxVisit || !l.spin.again(l.now) {
		return false
	}
	// Muting costs more than a poller's round trip, which needs none.
	if l.descriptorsHot() || l.now-s.since > unmutedVisit {
		l.epoll.mute(true)
	}
	return true
}

func (l *Loop) endVisit() {
	away := l.away.Load() != 0
	if !away {
		l.handBack()
	}
	l.endReservation()                          // It will not wait for them.
	l.readied, l.lastInline = false, -inlineGap // What the guest sends next is an answer, not part of a burst.
	l.published.store(&l.counts)
	if away {
		l.stepOut(leastAbsence)
	} else {
		l.epoll.mute(false)
		l.giveBack()
	}
	// Only now, or the loop's goroutine would queue for the baton, and have to be
	// woken at the end of every visit.
	l.visiting.Store(false)
}

// handBack leaves the loop ready to wake its own goroutine. A little work that
// turns up at the last moment is cheaper to do than to wake that goroutine for.
func (l *Loop) handBack() {
	for range lastTurns {
		if l.leave() {
			return
		}
		l.turn()
	}
	if !l.leave() {
		l.epoll.wake()
	}
}

// borrow takes the baton for a goroutine other than the loop's, if it is free.
func (l *Loop) borrow() bool {
	if l.cpu >= 0 || !l.baton.TryLock() {
		return false
	}
	if l.stopped {
		l.baton.Unlock()
		return false
	}
	l.borrowed = true
	return true
}

// giveBack undoes borrow.
func (l *Loop) giveBack() {
	l.borrowed = false
	l.baton.Unlock()
}
