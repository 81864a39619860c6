package room

import (
	"sync"
	"sync/atomic"

	"github.com/google/btree"
)

const (
	// keptShare is the part of its limit that a budget has on top, for accounts that are moving.
	keptShare = 2
	// allowanceShare bounds one account's allowance, as a part of the limit.
	allowanceShare = 8
)

// A Budget is room that conns or streams share, each through an [Account]. It has three parts:
//
//	├──────── common: the limit ────────┼─── kept: half more ───┤   ├─ the slot ─┤
//	 first come, first served            modest claims only          one message
//
// Whatever has stopped moving ends up with the common part. A claim is modest if it is for an
// account's only message, or leaves the account with no more than it has lately turned over. So the
// kept part goes round, and what stops there is written off to an [Overdraft].
//
// The slot takes one message of any size, from the account that holds nothing and has waited
// longest. So none starves, and none is too large.
type Budget struct {
	limit     Load
	common    Meter
	overdraft *Overdraft
	// contended is set while claims wait, and starved while modest ones do. Nobody may then
	// pass them without the lock.
	contended, starved atomic.Bool
	// returns counts the times that room came back while claims waited.
	returns atomic.Uint64
	// moved counts the bytes that its accounts have moved, as of their last ticks.
	moved atomic.Int64

	mu      sync.Mutex
	kept    Meter
	slot    int                   // the bytes that the slot was taken for, or zero
	inTurn  *btree.BTreeG[*claim] // every waiting claim: the modest first, then by magnitude, then by age
	byAge   *btree.BTreeG[*claim] // those that may have the slot
	tickets uint64
}

// An Overdraft counts the room that a messenger's budgets have written off.
type Overdraft struct {
	// Limit is the bytes past which nothing more is written off.
	Limit   int
	used    atomic.Int64
	budgets []*Budget
}

// Total returns the bytes that its budgets have given out, with those that they have written off.
func (o *Overdraft) Total() int {
	total := int(o.used.Load())
	for _, b := range o.budgets {
		b.mu.Lock()
		total += b.Used().Bytes + b.slot
		b.mu.Unlock()
	}
	return total
}

// A part is where an account's room is counted. They are in the order of being paid back.
type part uint8

const (
	partExempt part = iota // nowhere
	partSlot
	partWrittenOff
	partKept
	partCommon
	parts
)

// A claim is an account's request for room. The budget's lock guards it.
type claim struct {
	want Load
	// magnitude is the binary length of the bytes that the account would then hold. It is coarse so
	// that claims of much the same size go by age: the heaviest of them would otherwise get only the slot.
	magnitude int
	// idle says that the account has no message in the budget.
	idle, modest bool
	ticket       uint64
	wake         func()
	// met says that it has been given room, from a part.
	met  bool
	from part
}

// NewBudget returns an empty budget.
func NewBudget(limit Load, overdraft *Overdraft) *Budget {
	const degree = 8
	older := func(a, b *claim) bool { return a.ticket < b.ticket }
	sooner := func(a, b *claim) bool {
		switch {
		case a.modest != b.modest:
			return a.modest
		case a.magnitude != b.magnitude:
			return a.magnitude < b.magnitude
		}
		return older(a, b)
	}
	b := &Budget{limit: limit, overdraft: overdraft, inTurn: btree.NewG(degree, sooner), byAge: btree.NewG(degree, older)}
	overdraft.budgets = append(overdraft.budgets, b)
	return b
}

// Used returns what is taken, apart from the slot and what has been written off.
func (b *Budget) Used() Load { return b.common.Load().Plus(b.kept.Load()) }

// spare returns what may still be taken before it is needed: up to half of the common part.
func (b *Budget) spare() Load {
	if b.contended.Load() {
		return Load{}
	}
	return b.limit.Div(2).Beyond(b.common.Load())
}

// give returns room to a part. For the slot that is all of it.
func (b *Budget) give(to part, l Load) {
	switch to {
	case partCommon:
		b.common.Subtract(l)
	case partKept:
		b.kept.Subtract(l)
	case partSlot:
	case partWrittenOff:
		b.overdraft.used.Add(-int64(l.Bytes))
		return
	default:
		return
	}
	if to != partSlot && !b.contended.Load() {
		return
	}
	b.returns.Add(1)
	b.mu.Lock()
	defer b.mu.Unlock()
	if to == partSlot {
		b.slot = 0
	}
	b.serveLocked()
}

func (b *Budget) enterLocked(c *claim) {
	c.met = false
	b.inTurn.ReplaceOrInsert(c)
	if c.idle {
		b.byAge.ReplaceOrInsert(c)
	}
	b.contended.Store(true) // Before serveLocked looks, so that no return goes unseen.
}

// removeLocked takes a claim out of the line, or takes back what it was given.
func (b *Budget) removeLocked(c *claim) {
	switch {
	case !c.met:
		b.inTurn.Delete(c)
		b.byAge.Delete(c)
	case c.from == partCommon:
		b.common.Subtract(c.want)
	case c.from == partKept:
		b.kept.Subtract(c.want)
	default:
		b.slot = 0
	}
}

// serveLocked meets every claim that can be met.
func (b *Budget) serveLocked() {
	for c, from := b.nextLocked(); c != nil; c, from = b.nextLocked() {
		b.removeLocked(c)
		c.met, c.from = true, from
		if c.wake != nil {
			c.wake()
		}
	}
	first, waits := b.inTurn.Min()
	b.contended.Store(waits)
	b.starved.Store(waits && first.modest)
}

func (b *Budget) nextLocked() (*claim, part) {
	switch c, ok := b.inTurn.Min(); {
	case !ok:
	case b.common.addWithin(c.want, b.limit):
		return c, partCommon
	case c.modest && b.kept.addWithin(c.want, b.limit.Div(keptShare)):
		return c, partKept
	}
	if c, ok := b.byAge.Min(); ok && b.slot == 0 {
		b.slot = c.want.Bytes
		return c, partSlot
	}
	return nil, 0
}
