package peers

import (
	"sync/atomic"
	"time"
)

const (
	// Every so many requests earn one more, and a set may be so many ahead of what it has earned.
	requestsPerExtra = 20
	maxDebt          = 10
	// reserve is the part of that which is kept for reads that have waited overdueFactor times their delay.
	reserve       = 3
	overdueFactor = 8
	// stuckTime is how long it takes to be sure of a peer that answers other calls, and not this one.
	stuckTime = time.Second
	// refusalMemory is how long a peer counts as overloaded after it has said so.
	refusalMemory = 10 * time.Second
)

// A budget bounds the hedges, retries and probes that a set adds to its callers' requests, so that
// a cluster in trouble is not asked twice for everything.
//
// It is not for the trouble of one peer. A request that moves from a peer that is plainly sick to one
// that is plainly well is free, since any number of calls may be caught when a peer freezes.
type budget struct {
	// debt is in requests. It stays at zero in a healthy set, which so only reads it.
	debt atomic.Int64
}

func (b *budget) earn(requests int) {
	for debt := b.debt.Load(); debt > 0 && !b.debt.CompareAndSwap(debt, max(debt-int64(requests), 0)); {
		debt = b.debt.Load()
	}
}

func (b *budget) spend(mayUseReserve bool) bool {
	limit := int64(maxDebt * requestsPerExtra)
	if !mayUseReserve {
		limit -= reserve * requestsPerExtra
	}
	for debt := b.debt.Load(); debt+requestsPerExtra <= limit; debt = b.debt.Load() {
		if b.debt.CompareAndSwap(debt, debt+requestsPerExtra) {
			return true
		}
	}
	return false
}

// allowsRetry is asked before a request that one peer has refused goes to the next.
func (b *budget) allowsRetry(next *peer, now instant) bool {
	refusedAt := next.health.refusedAt.get()
	return refusedAt == 0 || now-refusedAt > refusalMemory || b.spend(false)
}

// allowsHedge is asked before a request, which a peer has had since askedAt, goes to the next too.
func (b *budget) allowsHedge(late, next *peer, askedAt, now instant, delay time.Duration) bool {
	waited := now - askedAt
	isSick := late.health.answeredAt.get() <= askedAt || waited >= stuckTime
	isWell := next.health.answeredAt.get() > askedAt && waited > overdueFactor*next.health.expected(now)
	isUnsent := !late.link.up.Load() && next.link.up.Load()
	return isSick && isWell || isUnsent || b.spend(waited >= overdueFactor*delay)
}
