package eventloop

import "sync/atomic"

// Stats is a snapshot of a loop's counters. Those of a busy loop may be a
// moment old.
type Stats struct {
	Load    int    `json:"load"`    // see Loop.AddLoad
	Turns   uint64 `json:"turns"`   // that found work
	Events  uint64 `json:"events"`  // on watched descriptors
	Tasks   uint64 `json:"tasks"`   // posted or deferred, and run
	Timers  uint64 `json:"timers"`  // fired
	Sleeps  uint64 `json:"sleeps"`  // waits in the kernel
	Wakeups uint64 `json:"wakeups"` // system calls made to deliver posted work
	Visits  uint64 `json:"visits"`  // by goroutines that ran the loop while they waited
	Lapses  uint64 `json:"lapses"`  // in which a handler or a caller kept the loop waiting until its watchdog acted
}

// publishedStats is where other goroutines read the counters, so that the loop
// can count in plain memory.
type publishedStats struct {
	turns, events, tasks, timers, sleeps, wakeups, visits, lapses atomic.Uint64
}

func (p *publishedStats) store(s *Stats) {
	p.turns.Store(s.Turns)
	p.events.Store(s.Events)
	p.tasks.Store(s.Tasks)
	p.timers.Store(s.Timers)
	p.sleeps.Store(s.Sleeps)
	p.visits.Store(s.Visits)
	p.lapses.Store(s.Lapses)
}

// Stats returns the loop's counters. Any goroutine may call it.
func (l *Loop) Stats() Stats {
	p := &l.published
	return Stats{
		Load:    int(l.load.Load()),
		Turns:   p.turns.Load(),
		Events:  p.events.Load(),
		Tasks:   p.tasks.Load(),
		Timers:  p.timers.Load(),
		Sleeps:  p.sleeps.Load(),
		Wakeups: p.wakeups.Load(),
		Visits:  p.visits.Load(),
		Lapses:  p.lapses.Load(),
	}
}
