package room

import "time"

// Standing is the room that each of a conn's windows has, whatever the others hold. So a conn
// that holds nothing can always move a small message at once.
var Standing = Load{Bytes: 16 << 10, Messages: 32}

const (
	// refillSteps is the part of a window that must be free before it is promised again.
	refillSteps = 4
	// leastGrowth is the least that is worth taking ahead of need, when more is not to be had.
	leastGrowth = 16 << 10

	// StallTime is how long room may be waited for, with none coming back, before that is a stall.
	StallTime = 5 * time.Second
)

// A Window is the room of one queue: a conn's at one level, a stream's, or what a conn sends. It
// is the standing room and a lease from a budget:
//
//	├─ standing ─┼──────────────── lease ────────────────┤
//	├─────── held ───────┼──── promised ────┼─── free ───┤
//
// A peer sends only what has been promised, so its socket can always be read. While the budget has
// plenty, a window grows ahead of need, and what is released is used again without touching the
// budget. Once others wait, the free part goes back to them.
//
// A Window belongs to one goroutine at a time.
type Window struct {
	account         Account
	standing, lease Load
	// limit bounds the window, but for a message that passes alone.
	limit          Load
	held, promised Load
	// want is the message that the peer waits to send, or zero.
	want Load

	// stalled counts the ticks for which room has been waited for in vain, and returns is the
	// budget's count at the last.
	stalled int32
	returns uint64
}

// NewWindow returns a window that holds nothing, and has promised nothing.
func NewWindow(budget *Budget, standing, limit Load) Window {
	return Window{account: Account{budget: budget}, standing: standing.Min(limit), limit: limit}
}

// Held returns what has arrived, or begun to, and has not been released.
func (w *Window) Held() Load { return w.held }

// Promised returns what the peer may still send.
func (w *Window) Promised() Load { return w.promised }

// Size returns all of the window.
func (w *Window) Size() Load { return w.standing.Plus(w.lease) }

// Leased reports whether the window has room from its budget, and so needs [Window.Tend].
func (w *Window) Leased() bool { return !w.lease.IsZero() }

func (w *Window) free() Load { return w.Size().Minus(w.held).Beyond(w.promised) }

// refillDue reports whether enough is free to be worth a grant.
func (w *Window) refillDue() bool { return !w.free().Within(w.Size().Div(refillSteps)) }

// Arrive counts a message, and reports whether it had been promised room.
func (w *Window) Arrive(size int) bool {
	if w.promised.Messages == 0 || w.promised.Bytes < size {
		return false
	}
	w.held, w.promised = w.held.Plus(One(size)), w.promised.Minus(One(size))
	return true
}

// Release counts messages that have left the queue.
func (w *Window) Release(l Load) {
	w.held = w.held.Minus(l)
	w.account.moved += l.Weight()
}

// Ask says that the peer waits to send a message.
func (w *Window) Ask(size int) {
	if w.want = One(size); w.want.Within(w.promised) {
		w.Forget() // The promise is on its way.
	}
}

// Forget undoes Ask, and gives up the window's place in its budget's line.
func (w *Window) Forget() {
	w.want = Load{}
	w.account.withdraw()
}

// Return takes back a promise that the peer has no use for, and reports whether it was made.
func (w *Window) Return(l Load) bool {
	if !l.Within(w.promised) {
		return false
	}
	w.promised = w.promised.Minus(l)
	w.Trim()
	return true
}

// Revoke takes back every promise, since nothing more will come.
func (w *Window) Revoke() {
	w.Forget()
	w.Return(w.promised)
}

// Trim gives the free part of the lease back to the budget.
func (w *Window) Trim() { w.shrink(Load{}) }

// shrink cuts the window down to a size, as far as it is free.
func (w *Window) shrink(to Load) {
	keep := to.Max(w.standing).Max(w.held.Plus(w.promised))
	if spare := w.Size().Beyond(keep); !spare.IsZero() {
		w.lease = w.lease.Minus(spare)
		w.account.give(spare)
	}
}

// grow enlarges the window towards a size, as far as the budget can spare.
func (w *Window) grow(to Load) {
	if w.account.scarce() {
		return
	}
	for more := to.Min(w.limit).Beyond(w.Size()); !more.IsZero(); more = more.Div(2) {
		if w.account.takeSpare(more) {
			w.lease = w.lease.Plus(more)
			return
		}
		if more.Weight() < 2*leastGrowth {
			return
		}
	}
}

// cover makes the window large enough for what it holds and for next. If it cannot, and wake is
// not nil, it waits in the budget's line.
func (w *Window) cover(next Load, wake func()) bool {
	short := w.held.Plus(next).Beyond(w.Size())
	if short.IsZero() {
		w.account.withdraw()
		return true
	}
	// What the standing room holds does not count, or a long poll would starve its conn.
	if !w.account.take(short, w.held.Within(w.standing), wake) {
		return false
	}
	w.lease = w.lease.Plus(short)
	return true
}

// force makes the window large enough for next, whatever the budget has.
func (w *Window) force(next Load) {
	if short := w.held.Plus(next).Beyond(w.Size()); !short.IsZero() {
		w.lease = w.lease.Plus(short)
		w.account.exempt(short)
	}
}

// fund is cover for one more message, within the window's own limit.
func (w *Window) fund(size int, wake func()) bool {
	if !w.limit.Admits(w.held, size) {
		w.account.withdraw()
		return false
	}
	return w.cover(w.promised.Max(One(size)), wake)
}

// promise promises all that is free, and returns that.
func (w *Window) promise() Load {
	free := w.free()
	w.promised, w.want = w.promised.Plus(free), Load{}
	return free
}

// A Stall says which limit has had no room for [StallTime].
type Stall uint8

// The stalls.
const (
	NoStall Stall = iota
	StalledAtLimit
	StalledAtBudget
)

// Tend is called at each [Tick] while the window is leased, or someone waits for it. Progress is
// the bytes that have moved in messages which are not finished yet. It reports each stall once.
func (w *Window) Tend(waits bool, progress int) Stall {
	a := &w.account
	returns := a.budget.returns.Load()
	if !waits || a.moved > 0 || a.claiming && returns != w.returns {
		w.stalled = 0
	} else {
		w.stalled++
	}
	w.returns = returns
	if a.moved == 0 && !waits {
		w.Trim()
	}
	a.tick(progress)
	switch {
	case w.stalled != int32(StallTime/Tick):
		return NoStall
	case a.claiming:
		return StalledAtBudget
	}
	return StalledAtLimit
}

// sendStep is how far ahead a window of our own messages takes its lease, so that few of them
// touch the budget.
var sendStep = Load{Bytes: 256 << 10, Messages: 128}

// Admit takes room for a message of our own, which needs no promise. If there is none, and wake
// is not nil, that is called when the budget has some. Try again, too, after a Refund.
func (w *Window) Admit(size int, wake func()) bool {
	after := w.held.Plus(One(size))
	if !after.Within(w.Size().Min(w.limit)) || w.account.claiming {
		if after.Within(w.limit) && size <= sendStep.Bytes {
			w.grow(after.Plus(sendStep))
		}
		if !w.fund(size, wake) {
			return false
		}
	}
	w.held = after
	return true
}

// AdmitAlone takes a message, whatever the budget has, if the window holds no other.
func (w *Window) AdmitAlone(size int) bool {
	if w.held.Messages > 0 {
		return false
	}
	w.Forget()
	w.force(One(size))
	w.held = One(size)
	return true
}

// Refund undoes Admit.
func (w *Window) Refund(l Load) {
	w.Release(l)
	switch {
	case !w.Leased():
	case w.account.scarce():
		w.Trim()
	default:
		w.shrink(w.held.Plus(sendStep.Times(2)))
	}
}
