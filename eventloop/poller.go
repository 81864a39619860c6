package eventloop

import "slices"

// A Poller is a source of work that is cheaper to ask than to wait for, such as
// a completion queue. Its methods run on the loop.
type Poller interface {
	// Poll does a bounded batch of work, and reports whether there was any.
	// It is called on every turn.
	Poll() bool
	// Arm is called before the loop sleeps. It arranges for new work to make
	// a watched descriptor ready, and then looks once more: it returns false
	// if there is work, and the loop stays awake.
	Arm() bool
	// Disarm says that the loop is polling again and needs no wake-up.
	Disarm()
}

type pollerEntry struct {
	Poller
	removed bool
}

// AddPoller adds p to every turn. Call it, and remove, on the loop.
func (l *Loop) AddPoller(p Poller) (remove func()) {
	entry := &pollerEntry{Poller: p}
	l.pollers = append(l.pollers, entry)
	return func() {
		// A turn may be ranging over the old slice.
		entry.removed = true
		l.pollers = slices.DeleteFunc(slices.Clone(l.pollers), func(e *pollerEntry) bool { return e == entry })
	}
}

func (l *Loop) poll() bool {
	busy := false
	for _, p := range l.pollers {
		if !p.removed && p.Poll() {
			busy = true
		}
	}
	return busy
}

func (l *Loop) armPollers() bool {
	l.armed = true
	for _, p := range l.pollers {
		if !p.removed && !p.Arm() {
			return false
		}
	}
	return len(l.deferred) == 0
}

func (l *Loop) disarmPollers() {
	if !l.armed {
		return
	}
	l.armed = false
	for _, p := range l.pollers {
		if !p.removed {
			p.Disarm()
		}
	}
}
