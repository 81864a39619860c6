package outbox

import "github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"

// A Waiter is a sender's place in line.
type Waiter struct {
	level      wire.Level
	size       Size
	turn       chan struct{}
	prev, next *Waiter
}

// Turn signals when it is worth calling [Outbox.Retry].
func (w *Waiter) Turn() <-chan struct{} { return w.turn }

func (w *Waiter) wake() {
	select {
	case w.turn <- struct{}{}:
	default:
	}
}

// A line is linked both ways, so that leaving it costs the same at any length.
type line struct{ first, last *Waiter }

func (l *line) wakeFirst() {
	if l.first != nil {
		l.first.wake()
	}
}

// Enter puts a sender at the end of a level's line. It must Leave again.
func (o *Outbox) Enter(level wire.Level, size Size) *Waiter {
	l := &o.at(level).line
	w := &Waiter{level: level, size: size, turn: make(chan struct{}, 1), prev: l.last}
	if l.last == nil {
		l.first = w
	} else {
		l.last.next = w
	}
	l.last = w
	o.waiters++
	return w
}

// Retry takes room for a waiter's message, if it is first in line and there is some.
func (o *Outbox) Retry(w *Waiter) bool { return w.prev == nil && o.claim(w.level, w.size, w.wake) }

// Leave takes a waiter out of its line, whether or not it was admitted.
func (o *Outbox) Leave(w *Waiter) {
	l := &o.at(w.level).line
	o.waiters--
	if w.next == nil {
		l.last = w.prev
	} else {
		w.next.prev = w.prev
	}
	if w.prev != nil {
		w.prev.next = w.next
		return
	}
	o.at(w.level).account.Withdraw()
	l.first = w.next
	l.wakeFirst()
}

// WakeAll has every waiter look again at whether the conn still takes its message.
func (o *Outbox) WakeAll() {
	for l := range o.used {
		for w := l.line.first; w != nil; w = w.next {
			w.wake()
		}
	}
}

// Pressed reports whether a sender waits for room, or has had to use the reserve.
func (o *Outbox) Pressed() bool {
	reserve := o.levels[wire.LevelReserve]
	return o.waiters > 0 || reserve != nil && reserve.account.Held().Messages > 0
}

// Waiting reports whether a sender waits for room at the level.
func (o *Outbox) Waiting(level wire.Level) bool {
	return o.levels[level] != nil && o.levels[level].line.first != nil
}
