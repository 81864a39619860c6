package room

import (
	"math/bits"
	"time"
)

const (
	// Tick is how often the owner of a window that holds room from a budget tends it.
	Tick = 100 * time.Millisecond

	// An account is slow in a tick if it moves less than one drainTicks-th of what it holds beyond the
	// common part. So is a budget, if all its accounts move less than that much of the kept part.
	drainTicks = 16
	// An account has stopped after stoppedTicks in which both are slow. While the budget moves, the account
	// may only be waiting its turn at a full link or a busy loop, which more room would make worse. It
	// then has crowdedTicks.
	stoppedTicks = 2
	crowdedTicks = uint8(StallTime / Tick)

	// notAwaited is the progress of an account that waits for nothing from its peer.
	notAwaited = -1
)

// An Account is one window's part of a [Budget]. Its amounts are weights, so that records are
// counted with their payloads. It belongs to one goroutine at a time.
type Account struct {
	budget *Budget
	held   [parts]Load
	// claim is nil until it is needed. While claiming, it waits, or has been met unseen.
	claim    *claim
	claiming bool
	// slow counts the ticks in a row in which it has been, and bothSlow those in which its budget has too.
	slow, bothSlow uint8
	// moved is what has been turned over in this tick, and movedBefore in the last. allMoved is the
	// budget's count at the last.
	moved, movedBefore int
	allMoved           int64
}

func weighed(l Load) Load { return Load{l.Weight(), l.Messages} }

func (a *Account) bytes() (n int) {
	for _, l := range &a.held {
		n += l.Bytes
	}
	return n
}

// allowance is what the account may hold when the common part is full: what it turns over in
// half a tick, which covers a round trip on most paths.
func (a *Account) allowance() int {
	return min(max(a.moved, a.movedBefore)/2, a.budget.limit.Bytes/allowanceShare)
}

// scarce reports whether the account should give back whatever it is not using.
func (a *Account) scarce() bool {
	if h := &a.held; h[partExempt].Bytes|h[partSlot].Bytes|h[partWrittenOff].Bytes != 0 {
		return true
	}
	b := a.budget
	return b.contended.Load() && (b.starved.Load() || a.bytes() > a.allowance())
}

// take takes room. If it cannot, and wake is not nil, it keeps the account's place in line,
// and wake is called when it is time to take again. Wake must neither block nor use the
// budget. An account that is idle has no message in the budget, and may have the slot.
func (a *Account) take(l Load, idle bool, wake func()) bool {
	b, want := a.budget, weighed(l)
	switch {
	case idle && a.held[partSlot].Bytes > 0: // Its one message has turned out to be larger.
		a.withdraw()
		a.add(partSlot, want)
		return true
	case !a.claiming && !b.contended.Load() && b.common.addWithin(want, b.limit):
		a.add(partCommon, want)
		return true
	case a.claim == nil:
		a.claim = &claim{}
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	c := a.claim
	if !a.claiming || !c.met || c.want != want {
		a.enterLocked(want, idle)
	}
	a.claiming, c.wake = !c.met && wake != nil, wake
	switch {
	case c.met:
		a.add(c.from, want)
	case !a.claiming:
		b.removeLocked(c)
		b.serveLocked()
		return false
	}
	return c.met
}

func (a *Account) enterLocked(want Load, idle bool) {
	b, c := a.budget, a.claim
	if a.claiming {
		b.removeLocked(c)
	} else {
		b.tickets++
		c.ticket = b.tickets
	}
	total := a.bytes() + want.Bytes
	c.want, c.magnitude, c.idle, c.wake = want, bits.Len(uint(total)), idle, nil
	c.modest = idle || total <= a.allowance()
	b.enterLocked(c)
	b.serveLocked()
}

// takeSpare takes room that is not needed yet: up to half of what the budget can spare, or else
// within the account's allowance.
func (a *Account) takeSpare(l Load) bool {
	b, want := a.budget, weighed(l)
	if want.Within(b.spare().Div(2)) {
		b.common.Add(want)
		a.add(partCommon, want)
		return true
	}
	return !a.claiming && a.bytes()+want.Bytes <= a.allowance() && !b.starved.Load() && a.take(l, false, nil)
}

// exempt adds to the account without charging the budget.
func (a *Account) exempt(l Load) { a.add(partExempt, weighed(l)) }

func (a *Account) add(to part, l Load) { a.held[to] = a.held[to].Plus(l) }

// withdraw gives up the account's claim, if it has one.
func (a *Account) withdraw() {
	if !a.claiming {
		return
	}
	b := a.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	a.claiming = false
	b.removeLocked(a.claim)
	b.serveLocked()
}

// give returns room.
func (a *Account) give(l Load) {
	left := weighed(l)
	for p := range parts {
		paid := left.Min(a.held[p])
		if paid.IsZero() {
			continue
		}
		a.held[p], left = a.held[p].Minus(paid), left.Minus(paid)
		if p != partSlot || a.held[p].Bytes == 0 {
			a.budget.give(p, paid)
		}
		if p == partSlot && a.held[p].Bytes == 0 { // No slot is left to count its messages in.
			a.add(partExempt, a.held[p])
			a.held[p] = Load{}
		}
	}
}

// tick starts a new tick, and writes off what an account that has stopped holds of the kept part
// and the slot. Progress is the bytes that have moved in messages which are not finished yet.
func (a *Account) tick(progress int) {
	stuck := a.held[partKept].Plus(a.held[partSlot])
	stopped, overdraft := a.judge(progress, stuck.Bytes), a.budget.overdraft
	a.moved, a.movedBefore = 0, a.moved
	if !stopped || !a.budget.starved.Load() || overdraft.used.Load() >= int64(overdraft.Limit) {
		return
	}
	overdraft.used.Add(int64(stuck.Bytes))
	a.add(partWrittenOff, stuck)
	for _, p := range [...]part{partKept, partSlot} {
		if l := a.held[p]; !l.IsZero() {
			a.held[p] = Load{}
			a.budget.give(p, l)
		}
	}
}

// judge counts a tick in which the account should have moved a part of stuck, and reports whether it has stopped.
func (a *Account) judge(progress, stuck int) (stopped bool) {
	b, moved := a.budget, a.moved+max(progress, 0)
	allMoved := b.moved.Add(int64(moved))
	slow := progress != notAwaited && moved < stuck/drainTicks
	a.slow = streak(a.slow, slow)
	a.bothSlow = streak(a.bothSlow, slow && allMoved-a.allMoved <= int64(b.limit.Bytes/keptShare/drainTicks))
	a.allMoved = allMoved
	return a.bothSlow >= stoppedTicks || a.slow >= crowdedTicks
}

func streak(ticks uint8, goesOn bool) uint8 {
	if !goesOn {
		return 0
	}
	return min(ticks+1, crowdedTicks)
}
