package room

import (
	"cmp"
	"math"
	"time"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// A window that is refilled twice within busyGap doubles, up to busyWindow, so that a busy conn
// seldom needs a frame for it.
const busyGap = 100 * time.Millisecond

var busyWindow = Load{Bytes: 4 << 20, Messages: 4096}

// An Intake is the room that a conn has for the peer's one-way messages and requests: a [Window]
// at each level. It belongs to one goroutine at a time.
type Intake struct {
	// A level has no window until it is used, which keeps an idle conn small. Until then it
	// has been promised the standing room if it is in unusedPromises, and otherwise nothing.
	windows              [wire.Levels]*levelWindow
	used, unusedPromises LevelSet
	ledger               *Ledger
	limit                Load
	wake                 func()
	// changed has the levels that Review should look at, and wanting those whose
	// peer waits for room.
	changed, wanting LevelSet
}

type levelWindow struct {
	Window
	// backlog is all that the peer had queued when it ran out of room.
	backlog    Load
	refilledAt time.Duration
	toldFull   bool
}

// Init readies an empty intake. Wake is called, from any goroutine, when a budget has room
// that Review should collect.
func (in *Intake) Init(limit Load, wake func()) { in.limit, in.wake = limit, wake }

// Open starts a socket, whose peer has been promised nothing. The first ledger stands.
func (in *Intake) Open(ledger *Ledger) {
	in.ledger = cmp.Or(in.ledger, ledger)
	in.Revoke()
	in.changed = 1<<wire.Levels - 1
}

// At returns a level's window.
func (in *Intake) At(level wire.Level) *Window { return &in.at(level).Window }

func (in *Intake) at(level wire.Level) *levelWindow {
	if w := in.windows[level]; w != nil {
		return w
	}
	return in.firstUse(level)
}

func (in *Intake) firstUse(level wire.Level) *levelWindow {
	w := &levelWindow{Window: NewWindow(in.ledger[level], Standing, in.limit)}
	if in.unusedPromises.Has(level) {
		w.promise()
	}
	in.windows[level] = w
	in.used.Add(level)
	return w
}

// Revoke takes back every promise, since their socket has ended.
func (in *Intake) Revoke() {
	in.unusedPromises, in.wanting = 0, 0
	for level := range in.used.All {
		in.windows[level].Revoke()
	}
}

// Release counts messages that the application has finished with.
func (in *Intake) Release(level wire.Level, l Load) {
	in.windows[level].Release(l)
	in.changed.Add(level)
}

// Ask says that the peer waits to send a message.
func (in *Intake) Ask(level wire.Level, size int) {
	w := in.at(level)
	w.Ask(size)
	w.toldFull = false
	in.noteWant(level)
}

// Hint says how much the peer had queued when it ran out of room.
func (in *Intake) Hint(level wire.Level, backlog Load) {
	in.at(level).backlog = backlog.Min(in.limit)
	in.changed.Add(level)
}

// Forget undoes Ask.
func (in *Intake) Forget(level wire.Level) {
	in.at(level).Forget()
	in.noteWant(level)
}

func (in *Intake) noteWant(level wire.Level) {
	in.changed.Add(level)
	if in.wanting.Remove(level); !in.windows[level].want.IsZero() {
		in.wanting.Add(level)
	}
}

// Due returns the levels that Review should be called for.
func (in *Intake) Due() LevelSet { return in.changed | in.wanting }

// Review returns what more to promise the peer at a level. Full is true, once, when what
// it has asked for must wait.
func (in *Intake) Review(level wire.Level, now time.Duration) (grant Load, full bool) {
	in.changed.Remove(level)
	if in.windows[level] == nil && !in.unusedPromises.Has(level) {
		in.unusedPromises.Add(level)
		return Standing.Min(in.limit), false
	}
	w := in.at(level)
	if w.account.scarce() {
		w.Trim()
	} else if !w.Size().Within(in.limit) {
		w.shrink(in.limit)
	}
	switch {
	case in.wanting.Has(level) || w.backlog.Messages > 0:
		return in.meet(level)
	case !w.refillDue():
		return Load{}, false
	case now-w.refilledAt < busyGap && w.refilledAt != 0:
		w.grow(w.doubled().Min(busyWindow))
	}
	w.refilledAt = now
	return w.promise(), false
}

// doubled returns the window's size, with twice as much of whichever is being used up.
func (w *levelWindow) doubled() Load {
	size, free := w.Size(), w.free()
	if free.Bytes > size.Bytes/refillSteps {
		size.Bytes *= 2
	}
	if free.Messages > size.Messages/refillSteps {
		size.Messages *= 2
	}
	return size
}

// meet is Review for a peer that has run out of room.
func (in *Intake) meet(level wire.Level) (grant Load, full bool) {
	w := in.at(level)
	before := w.Size()
	if in.wanting.Has(level) && !w.fund(w.want.Bytes, in.wake) {
		if level.Depth() == wire.Deepest { // Its messages do not wait.
			in.Forget(level)
			w.backlog = Load{}
		}
		full, w.toldFull = !w.toldFull, true
		return Load{}, full
	}
	in.wanting.Remove(level)
	w.grow(before.Plus(w.backlog))
	w.backlog = Load{}
	return w.promise(), false
}

// Trim takes the place of Review while the peer is promised nothing.
func (in *Intake) Trim() {
	for level := range (in.changed & in.used).All {
		in.windows[level].Trim()
	}
	in.changed = 0
}

// ReviewAfter returns how much the application may release before Review is worth a turn
// of the loop. It is nothing if someone waits for that room.
func (in *Intake) ReviewAfter() Load {
	least := Load{math.MaxInt, math.MaxInt}
	for level := range in.used.All {
		switch w := in.windows[level]; {
		case w.held.IsZero():
		case in.wanting.Has(level) || w.account.scarce():
			return Load{}
		default:
			least = least.Min(w.Size().Div(refillSteps))
		}
	}
	return least
}

// NeedsTending reports whether Tend should be called at the next [Tick].
func (in *Intake) NeedsTending() bool {
	for level := range in.used.All {
		if in.windows[level].Leased() {
			return true
		}
	}
	return in.wanting != 0
}

// Tend tends each window, and tells of those that have stalled. Received is the bytes that have
// come since the last tick, and arriving says that a message is partly here. Only room that waits for
// the peer is written off: what the application holds stays within the budget.
func (in *Intake) Tend(received int, arriving bool, stalled func(wire.Level, Stall)) {
	for level := range in.used.All {
		w, progress := in.windows[level], received
		if !arriving && w.promised.Bytes <= w.standing.Bytes {
			progress = notAwaited
		}
		if stall := w.Tend(in.wanting.Has(level), progress); stall != NoStall {
			stalled(level, stall)
		}
	}
}

// The rest is for Ceph, which sends without a promise, and is held back by not reading its socket.

// SetAside promises room to a message whose header has come, or reports false.
func (in *Intake) SetAside(level wire.Level, size int) bool {
	w := in.at(level)
	if !w.fund(size, in.wake) {
		in.wanting.Add(level)
		return false
	}
	in.wanting.Remove(level)
	w.promised = One(size)
	return true
}

// Hold counts a message that has come, in place of any room that was set aside for it.
func (in *Intake) Hold(level wire.Level, size int) {
	w := in.at(level)
	w.held, w.promised = w.held.Plus(One(size)), Load{}
}

// Covers reports whether there is room for all that is held, and for one more message.
func (in *Intake) Covers(level wire.Level) bool {
	w := in.at(level)
	if !in.limit.Admits(w.held, 1) || !w.cover(w.promised, in.wake) {
		in.wanting.Add(level)
		return false
	}
	in.wanting.Remove(level)
	return true
}
