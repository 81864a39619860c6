package room

import (
	"sync"
	"sync/atomic"

	"github.com/google/btree"
)

// HeadroomShare is the part of its limit that a budget has on top, for light users.
const HeadroomShare = 8

// A Budget is room that conns share, each through an [Account]. It has three parts:
//
//	├────────────── the limit ──────────────┼─ headroom ─┤   ├─ the slot ─┤
//	 first come, first served                light users      one message
//
// An account may enter the headroom only while it would hold no more than it leaves
// free, so neither greedy nor slow conns can shut out the rest. Those that must wait
// are served lightest first. The slot takes one message of any size, from the account
// that holds nothing and has waited longest. So none starves, and none is too large.
type Budget struct {
	limit Load
	used  Meter // all but the slot, and what is exempt
	// contended is set while claims wait. Nobody may then pass them without the lock.
	contended atomic.Bool
	// returns counts the times that room came back while claims waited.
	returns atomic.Uint64

	mu        sync.Mutex
	byWeight  *btree.BTreeG[*claim] // every waiting claim
	byAge     *btree.BTreeG[*claim] // those that may have the slot
	slotTaken bool
	tickets   uint64
}

// A claim is an account's request for room. The budget's lock guards it.
type claim struct {
	want Load
	// total is what the account would then hold.
	total Load
	// idle says that the account holds no message.
	idle   bool
	ticket uint64
	wake   func()
	state  claimState
}

type claimState uint8

const (
	waiting claimState = iota
	hasRoom
	hasSlot
)

// messageWeight is the bytes that a message weighs when claims are compared.
const messageWeight = 1024

func weight(l Load) int { return l.Bytes + messageWeight*l.Messages }

// NewBudget returns an empty budget.
func NewBudget(limit Load) *Budget {
	const degree = 8
	older := func(a, b *claim) bool { return a.ticket < b.ticket }
	lighter := func(a, b *claim) bool {
		if x, y := weight(a.total), weight(b.total); x != y {
			return x < y
		}
		return older(a, b)
	}
	return &Budget{limit: limit, byWeight: btree.NewG(degree, lighter), byAge: btree.NewG(degree, older)}
}

// Used returns what is taken, apart from the slot.
func (b *Budget) Used() Load { return b.used.Load() }

// HasPlenty reports whether so much more would leave the budget at most half full.
func (b *Budget) HasPlenty(more Load) bool {
	return !b.contended.Load() && b.used.Load().Plus(more).Within(b.limit.Div(2))
}

// Contended reports whether anyone is waiting for room.
func (b *Budget) Contended() bool { return b.contended.Load() }

// Returns rises whenever room comes back while someone waits for it.
func (b *Budget) Returns() uint64 { return b.returns.Load() }

// fit takes room for an account that would then hold total, if there is any.
func (b *Budget) fit(want, total Load) bool {
	withHeadroom := b.limit.Plus(b.limit.Div(HeadroomShare))
	return b.used.addWithin(want, b.limit.Max(withHeadroom.Minus(total)))
}

// give returns room, the slot, or both.
func (b *Budget) give(l Load, slot bool) {
	b.used.Subtract(l)
	if !slot && !b.contended.Load() {
		return
	}
	b.returns.Add(1)
	b.mu.Lock()
	defer b.mu.Unlock()
	b.slotTaken = b.slotTaken && !slot
	b.serveLocked()
}

func (b *Budget) enterLocked(c *claim) {
	c.state = waiting
	b.byWeight.ReplaceOrInsert(c)
	if c.idle {
		b.byAge.ReplaceOrInsert(c)
	}
	b.contended.Store(true) // Before serveLocked looks, so that no return goes unseen.
}

// removeLocked takes a claim out of the line, or takes back what it was given.
func (b *Budget) removeLocked(c *claim) {
	switch c.state {
	case waiting:
		b.byWeight.Delete(c)
		b.byAge.Delete(c)
	case hasRoom:
		b.used.Subtract(c.want)
	case hasSlot:
		b.slotTaken = false
	}
}

// serveLocked meets every claim that can be met.
func (b *Budget) serveLocked() {
	for {
		c, state := b.nextLocked()
		if c == nil {
			break
		}
		b.removeLocked(c)
		c.state = state
		c.wake()
	}
	b.contended.Store(b.byWeight.Len() > 0)
}

func (b *Budget) nextLocked() (*claim, claimState) {
	if c, ok := b.byWeight.Min(); ok && b.fit(c.want, c.total) {
		return c, hasRoom
	}
	if c, ok := b.byAge.Min(); ok && !b.slotTaken {
		b.slotTaken = true
		return c, hasSlot
	}
	return nil, waiting
}
