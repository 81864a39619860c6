package eventloop

import (
	"errors"
	"fmt"
	"time"
)

// Events is a set of conditions on a descriptor. The values are epoll's.
type Events uint32

const (
	// Readable means that a read would not block.
	Readable Events = 0x1
	// Writable means that a write would not block.
	Writable Events = 0x4
	// PeerClosed means that the peer has shut down its writing half.
	PeerClosed Events = 0x2000
	// Failed means an error or a hang-up. It is reported without being asked for.
	Failed Events = 0x8 | 0x10
	// EdgeTriggered asks for a call when a condition arises, not on every turn
	// for which it holds.
	EdgeTriggered Events = 1 << 31
)

// watchID tells apart the watches that have had one descriptor number. Zero is
// for the loop's own descriptors.
type watchID uint32

// A Watch is a descriptor's place in a loop. Use it on the loop.
type Watch struct {
	loop  *Loop
	fd    int32
	id    watchID
	fn    func(Events)
	probe func() bool
}

type watchTable struct {
	byFD   map[int32]*Watch
	lastID watchID
	// latest had the last event, and streak counts how many before it in a row.
	latest *Watch
	streak int
	// ready holds the events whose watches have yet to be called, and part is a turn's share of them.
	ready []event
	part  int
}

const (
	// probeStreak is how many events in a row earn a watch its probes.
	probeStreak = 4

	// Events that wake waiters are taken in eventParts, of leastPart or more. So the first waiters' next
	// requests leave while the other replies are read. Otherwise the two ends would take turns to be idle.
	eventParts = 4
	leastPart  = 4
)

// Watch calls fn when any of the events holds for fd. Call it on the loop, and
// stop the watch before closing fd. On a portable loop it fails with
// [errors.ErrUnsupported].
func (l *Loop) Watch(fd int, events Events, fn func(Events)) (*Watch, error) {
	if l.portable != nil {
		return nil, fmt.Errorf("eventloop: watch descriptor %d on a portable loop: %w", fd, errors.ErrUnsupported)
	}
	table := &l.watches
	table.lastID = max(table.lastID+1, 1)
	w := &Watch{loop: l, fd: int32(fd), id: table.lastID, fn: fn}
	if err := l.epoll.add(fd, events, w.id); err != nil {
		return nil, fmt.Errorf("eventloop: watch descriptor %d: %w", fd, err)
	}
	if table.byFD == nil {
		table.byFD = map[int32]*Watch{}
	}
	table.byFD[w.fd] = w
	return w, nil
}

// SetProbe gives w a way to do its work without being told of an event, such as a
// read that does not block. It reports whether there was any. While the loop is
// spinning and w has all the events, it is tried before epoll, which saves a
// system call. The watch may still be told of what the probe has dealt with.
func (w *Watch) SetProbe(probe func() bool) { w.probe = probe }

// Change replaces the events that w waits for.
func (w *Watch) Change(events Events) error {
	if !w.active() {
		return fmt.Errorf("eventloop: the watch of descriptor %d has been stopped", w.fd)
	}
	return w.loop.epoll.change(int(w.fd), events, w.id)
}

// Stop ends the watch. Its callback is not called again, even for an event that
// this turn has already taken. Stopping a nil or stopped Watch does nothing.
func (w *Watch) Stop() {
	if w != nil && w.active() {
		table := &w.loop.watches
		delete(table.byFD, w.fd)
		if table.latest == w {
			table.latest, table.streak = nil, 0
		}
		// This fails only if the descriptor is closed, which removes it too.
		_ = w.loop.epoll.remove(int(w.fd))
	}
}

func (w *Watch) active() bool { return w.loop.watches.byFD[w.fd] == w }

// takeEvents takes over what epoll has reported. No earlier events may be left.
func (l *Loop) takeEvents(events []event) {
	l.lastEpoll = l.now
	l.watches.ready, l.watches.part = events, max(len(events)/eventParts, leastPart)
}

// callWatches calls those that have events, and reports whether there were any. If that wakes
// waiters, it leaves all but a part to later turns.
func (l *Loop) callWatches() bool {
	table := &l.watches
	if len(table.ready) == 0 {
		return false
	}
	l.calmWatchdog(time.Duration(len(table.ready)) * callbackCost)
	for fires, called := l.fires, 0; len(table.ready) > 0 && (called < table.part || l.fires == fires); called++ {
		event := table.ready[0]
		table.ready = table.ready[1:]
		if w := table.byFD[event.Fd]; w != nil && w.id == watchID(event.Pad) {
			l.lastEvent = l.now
			l.counts.Events++
			if table.latest == w {
				table.streak++
			} else {
				table.latest, table.streak = w, 0
			}
			w.fn(Events(event.Events))
		} else if l.epoll.isAlarm(int(event.Fd)) {
			// The clock may have been read just before the alarm went off, so
			// it cannot tell armTimer that the alarm is spent.
			l.timers.alarm = 0
		}
	}
	return true
}

func (l *Loop) probe() bool {
	table := &l.watches
	if table.streak < probeStreak || table.latest.probe == nil || !l.spin.eager() || !table.latest.probe() {
		return false
	}
	l.lastEvent = l.now
	l.counts.Events++
	return true
}
