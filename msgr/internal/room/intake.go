package room

import (
	"cmp"
	"math/bits"
	"time"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// Standing is the room that every conn has at each level, whatever the others hold. So a
// peer that holds nothing can always send a small message at once.
var Standing = Load{Bytes: 16 << 10, Messages: 32}

const (
	// Released room is promised again a quarter of the window at a time.
	refillShift = 2
	// A window that is refilled twice within busyGap doubles, up to busyWindow, so that a
	// busy conn seldom needs a frame for it.
	busyGap = 100 * time.Millisecond
)

var busyWindow = Load{Bytes: 4 << 20, Messages: 4096}

// A LevelSet has a bit for each level.
type LevelSet uint8

// Has reports whether the level is in s.
func (s LevelSet) Has(level wire.Level) bool { return s&(1<<level) != 0 }

// Add adds a level.
func (s *LevelSet) Add(level wire.Level) { *s |= 1 << level }

// Remove removes a level.
func (s *LevelSet) Remove(level wire.Level) { *s &^= 1 << level }

// Pop removes and returns the first level of s, which is not empty.
func (s *LevelSet) Pop() wire.Level {
	level := wire.Level(bits.TrailingZeros8(uint8(*s)))
	*s &= *s - 1
	return level
}

// An Intake is the room that a conn has for receiving. At each level it has a window,
// which is the standing room and a lease from the messenger's budget:
//
//	├─ standing ─┼──────────────── lease ────────────────┤
//	├─────── held ───────┼──── promised ────┼─── free ───┤
//
// The peer sends only what has been promised, so its socket can always be read. While the
// budget has plenty, a window grows ahead of a busy peer, and what is released is promised
// again without touching the budget. Once others wait, the free part goes back to them.
//
// An Intake belongs to one goroutine at a time.
type Intake struct {
	// A level has no window until it is used, which keeps an idle conn small. Until then it
	// has been promised the standing room if it is in unusedPromises, and otherwise nothing.
	windows        [wire.Levels]*window
	unusedPromises LevelSet
	ledger         *Ledger
	// limit bounds each window, but for a message that passes alone.
	limit, standing Load
	wake            func()
	// changed has the levels that Review should look at, and wanting those whose
	// peer waits for room.
	changed, wanting LevelSet
}

type window struct {
	lease          Account
	held, promised Load
	// want is the message that the peer waits to send, and backlog all that it has queued.
	want, backlog Load
	refilledAt    time.Duration
	releases      uint32
	toldFull      bool
}

// Init readies an empty intake. Wake is called, from any goroutine, when a budget has room
// that Review should collect.
func (in *Intake) Init(limit Load, wake func()) {
	in.limit, in.standing, in.wake = limit, Standing.Min(limit), wake
}

// Open starts a socket, whose peer has been promised nothing. The first ledger stands.
func (in *Intake) Open(ledger *Ledger) {
	in.ledger = cmp.Or(in.ledger, ledger)
	in.Revoke()
	in.changed = 1<<wire.Levels - 1
}

func (in *Intake) at(level wire.Level) *window {
	if w := in.windows[level]; w != nil {
		return w
	}
	return in.firstUse(level)
}

func (in *Intake) firstUse(level wire.Level) *window {
	in.windows[level] = &window{lease: NewAccount(in.ledger[level]), promised: in.Promised(level)}
	return in.windows[level]
}

// Revoke takes back every promise, since their socket has ended.
func (in *Intake) Revoke() {
	in.unusedPromises = 0
	for level := range wire.Level(wire.Levels) {
		if w := in.windows[level]; w != nil {
			in.Forget(level)
			w.promised = Load{}
			in.Trim(level)
		}
	}
}

// Promised returns what the peer may still send.
func (in *Intake) Promised(level wire.Level) Load {
	if w := in.windows[level]; w != nil {
		return w.promised
	}
	if in.unusedPromises.Has(level) {
		return in.standing
	}
	return Load{}
}

// Held returns what has arrived at a level, or begun to, and has not been released.
func (in *Intake) Held(level wire.Level) Load { return in.at(level).held }

// Take counts messages that have arrived.
func (in *Intake) Take(level wire.Level, l Load) {
	w := in.at(level)
	w.held, w.promised = w.held.Plus(l), w.promised.Minus(l).Max(Load{})
}

// Release counts messages that the application has finished with.
func (in *Intake) Release(level wire.Level, l Load) {
	w := in.at(level)
	w.held = w.held.Minus(l)
	w.releases++
	size := in.size(w)
	if free := size.Minus(w.held).Minus(w.promised); !free.Within(step(size)) || w.scarce() {
		in.changed.Add(level)
	}
}

// Ask says that the peer waits to send a message.
func (in *Intake) Ask(level wire.Level, size int) {
	w := in.at(level)
	w.want, w.toldFull = One(size), false
	if w.want.Within(w.promised) {
		in.Forget(level) // The promise is on its way.
	} else {
		in.wanting.Add(level)
	}
}

// Hint says how much the peer had queued when it ran out of room.
func (in *Intake) Hint(level wire.Level, backlog Load) {
	in.at(level).backlog = backlog.Min(in.limit)
	in.changed.Add(level)
}

// Forget undoes Ask.
func (in *Intake) Forget(level wire.Level) {
	in.at(level).lease.Withdraw()
	in.wanting.Remove(level)
	in.changed.Add(level)
}

// Return takes back a promise that the peer has no use for.
func (in *Intake) Return(level wire.Level, l Load) {
	w := in.at(level)
	w.promised = w.promised.Minus(l)
	in.Trim(level)
}

// Trim gives the free part of a level's lease back to the budget.
func (in *Intake) Trim(level wire.Level) {
	if w := in.windows[level]; w != nil {
		in.shrink(w, in.standing)
	}
}

// step is how much of a window must be free before it is promised again.
func step(size Load) Load { return Load{size.Bytes >> refillShift, size.Messages >> refillShift} }

func (in *Intake) size(w *window) Load { return in.standing.Plus(w.lease.held) }

// shrink cuts a window down to the size, as far as it is free.
func (in *Intake) shrink(w *window, to Load) {
	keep := to.Max(in.standing).Max(w.held.Plus(w.promised))
	if spare := in.size(w).Minus(keep).Max(Load{}); !spare.IsZero() {
		w.lease.Give(spare)
	}
}

// cover makes a window large enough for what it holds and for next, or reports false and
// waits in line.
func (in *Intake) cover(w *window, next Load) bool {
	short := w.held.Plus(next).Minus(in.size(w)).Max(Load{})
	switch {
	case short.IsZero():
		w.lease.Withdraw()
		return true
	case !w.lease.Waiting() && w.lease.Take(short):
		return true
	}
	return w.lease.Claim(short, w.held.Messages == 0, in.wake)
}

// fund is cover for the message that the peer waits to send, within the conn's own limit.
func (in *Intake) fund(w *window) bool {
	if !in.limit.Admits(w.held, w.want.Bytes) {
		w.lease.Withdraw()
		return false
	}
	return in.cover(w, w.promised.Max(w.want))
}

// grow enlarges a window towards the size, if the budget has plenty.
func (in *Intake) grow(w *window, to Load) {
	if more := to.Min(in.limit).Minus(in.size(w)).Max(Load{}); !more.IsZero() && !w.scarce() {
		w.lease.TakeSpare(more)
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
		return in.standing, false
	}
	w := in.at(level)
	if w.scarce() {
		in.shrink(w, in.standing)
	} else if !in.size(w).Within(in.limit) {
		in.shrink(w, in.limit)
	}
	if in.wanting.Has(level) || w.backlog.Messages > 0 {
		return in.meet(level)
	}
	size := in.size(w)
	free, step := size.Minus(w.held).Minus(w.promised), step(size)
	bytesDue, messagesDue := free.Bytes > step.Bytes, free.Messages > step.Messages
	if !bytesDue && !messagesDue {
		return Load{}, false
	}
	if now-w.refilledAt < busyGap && w.refilledAt != 0 {
		in.grow(w, doubled(size, bytesDue, messagesDue).Min(busyWindow))
	}
	w.refilledAt = now
	return in.promiseAll(w), false
}

// scarce reports whether others may be waiting for a window's lease.
func (w *window) scarce() bool { return w.lease.budget.Contended() || !w.lease.outside.IsZero() }

// meet is Review for a peer that has run out of room.
func (in *Intake) meet(level wire.Level) (grant Load, full bool) {
	w := in.at(level)
	before := in.size(w)
	if in.wanting.Has(level) && !in.fund(w) {
		if level == wire.LevelReserve { // Its messages do not wait.
			in.Forget(level)
			w.backlog = Load{}
		}
		full, w.toldFull = !w.toldFull, true
		return Load{}, full
	}
	in.wanting.Remove(level)
	in.grow(w, before.Plus(w.backlog))
	w.backlog = Load{}
	return in.promiseAll(w), false
}

func doubled(l Load, bytes, messages bool) Load {
	if bytes {
		l.Bytes *= 2
	}
	if messages {
		l.Messages *= 2
	}
	return l
}

func (in *Intake) promiseAll(w *window) Load {
	free := in.size(w).Minus(w.held).Minus(w.promised).Max(Load{})
	w.promised = w.promised.Plus(free)
	return free
}

// Admit is for a peer that sends without a promise. It sets room aside for a message whose
// header has come, or reports false, and then the socket must not be read.
func (in *Intake) Admit(level wire.Level, size int) bool {
	w := in.at(level)
	in.Ask(level, size)
	if !in.fund(w) {
		return false
	}
	in.wanting.Remove(level)
	w.promised = w.promised.Max(w.want)
	return true
}

// Covers is for such a peer too. It reports whether there is room for the small messages
// that have come without any being set aside. Unless the peer itself keeps within the
// conn's limit, that must have room for another.
func (in *Intake) Covers(level wire.Level, checkLimit bool) bool {
	w := in.at(level)
	if checkLimit && !in.limit.Admits(w.held, 1) || !in.cover(w, w.promised) {
		in.wanting.Add(level)
		return false
	}
	in.wanting.Remove(level)
	return true
}

// TrimChanged takes the place of Review for a peer that is promised nothing.
func (in *Intake) TrimChanged() {
	for in.changed != 0 {
		in.Trim(in.changed.Pop())
	}
}

// Wanting returns the levels at which the peer is being held back.
func (in *Intake) Wanting() LevelSet { return in.wanting }

// Progress returns a level's account, to be read, and a count that rises with each Release
// there. The level is one of Wanting.
func (in *Intake) Progress(level wire.Level) (lease *Account, releases uint64) {
	w := in.at(level)
	return &w.lease, uint64(w.releases)
}

// ReviewAfter returns how much the application may release before Review is worth a turn
// of the loop. It is nothing if someone waits for that room.
func (in *Intake) ReviewAfter(level wire.Level) Load {
	w := in.at(level)
	if in.wanting.Has(level) || w.scarce() {
		return Load{}
	}
	return step(in.size(w))
}
