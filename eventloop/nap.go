package eventloop

import (
	"sync/atomic"
	"time"
)

// A guest that would not spin for its answer may nap: it sleeps in epoll, and keeps the baton. The
// answer then wakes its thread alone. If it parked, the loop's goroutine would be woken to wake it, and
// Go's scheduler would wake one more thread to look for work.
//
// A nap keeps its processor, and the answer may depend on other goroutines of this process. So one
// processor is always left to them, with a thread that watches the netpoller.

// nappers counts the guests of all loops that nap.
var nappers atomic.Int32

// Sysmon polls for as long as a nap lasts. After shortWait that has cost what the nap saves.
const shortWait = 200 * time.Microsecond

// nap sleeps until the loop has work, s fires, or maxVisit has passed. It reports false if a
// nap is not worth taking.
func (l *Loop) nap(s *Signal) bool {
	if l.spin.hopeful() || l.waits.mean >= shortWait || l.now-s.since > shortWait || len(l.errands) > 0 {
		return false
	}
	defer nappers.Add(-1)
	if int(nappers.Add(1)) >= l.spin.procs {
		return false
	}
	wakep() // This thread may be the one that waited in the netpoller.
	l.epoll.mute(true)
	if !l.leave() {
		return true
	}
	if s.napsOn.Store(l); !s.fired() {
		l.counts.Sleeps++
		l.takeEvents(l.epoll.wait(maxVisit))
	}
	s.napsOn.Store(nil)
	l.attend()
	return true
}
