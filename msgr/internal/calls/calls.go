// Package calls keeps track of what a conn and its peer are waiting for from each
// other: our calls, the peer's calls, streams and pings. It never waits: the conn does.
package calls

import (
	"iter"
	"sync/atomic"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// Ours are the calls that we have made, and that have not ended. W stands for a
// caller. The conn's lock guards all but Any. The zero value is empty.
type Ours[W any] struct {
	byTID table[W]
	// started counts them all, so that no TID is used twice on a conn.
	started uint64
	// marked is the last TID before Mark, and early how many of the calls up to it are left.
	marked  uint64
	early   int
	byDepth [wire.Depths]int32
	any     atomic.Bool
}

type call[W any] struct {
	tid    uint64
	waiter W
	depth  wire.Depth
}

// Start adds a call, and returns its TID.
func (o *Ours[W]) Start(waiter W, depth wire.Depth) (tid uint64) {
	o.started++
	o.byDepth[depth]++
	o.byTID.add(call[W]{wire.FirstCallTID + o.started, waiter, depth})
	if o.byTID.n == 1 {
		o.any.Store(true)
	}
	return wire.FirstCallTID + o.started
}

// Find returns a call that has not ended.
func (o *Ours[W]) Find(tid uint64) (waiter W, ok bool) {
	k, ok := o.byTID.find(tid)
	return k.waiter, ok
}

// All yields the calls, in no order.
func (o *Ours[W]) All() iter.Seq[W] {
	return func(yield func(W) bool) {
		for k := range o.byTID.all {
			if !yield(k.waiter) {
				return
			}
		}
	}
}

// End removes a call, unless it has ended already. So of an answer, a reset and a
// caller who gives up, only the first has it.
func (o *Ours[W]) End(tid uint64) (waiter W, ok bool) {
	k, ok := o.byTID.remove(tid)
	if ok {
		o.byDepth[k.depth]--
		if tid <= o.marked {
			o.early--
		}
		if o.byTID.n == 0 {
			o.any.Store(false)
		}
	}
	return k.waiter, ok
}

// EndAll removes each call as it yields it.
func (o *Ours[W]) EndAll() iter.Seq[W] {
	return func(yield func(W) bool) {
		for k := range o.byTID.all {
			waiter, _ := o.End(k.tid)
			if !yield(waiter) {
				return
			}
		}
	}
}

// Mark sets the calls that are in progress now apart from later ones.
func (o *Ours[W]) Mark() { o.marked, o.early = wire.FirstCallTID+o.started, o.byTID.n }

// AnyMarked reports whether one of those is left.
func (o *Ours[W]) AnyMarked() bool { return o.early > 0 }

// Shrink frees what it can, for a conn that has fallen quiet.
func (o *Ours[W]) Shrink() { o.byTID.shrink() }

// Len returns how many there are.
func (o *Ours[W]) Len() int { return o.byTID.n }

// Any reports whether there is one. Any goroutine may call it.
func (o *Ours[W]) Any() bool { return o.any.Load() }

// ShallowerThan reports whether one of them has less than the depth.
func (o *Ours[W]) ShallowerThan(depth wire.Depth) bool {
	for _, n := range o.byDepth[:depth] {
		if n > 0 {
			return true
		}
	}
	return false
}

// Theirs counts the peer's calls that we have yet to answer. Any goroutine may use it.
type Theirs struct{ byDepth [wire.Depths]atomic.Int32 }

// Start counts a call that has arrived.
func (t *Theirs) Start(depth wire.Depth) { t.byDepth[depth].Add(1) }

// End counts its answer, and reports whether that was the last at its depth.
func (t *Theirs) End(depth wire.Depth) (last bool) { return t.byDepth[depth].Add(-1) == 0 }

// Any reports whether there is one.
func (t *Theirs) Any() bool { return t.ShallowerThan(wire.Depths) }

// AnyNested reports whether one of them was made by a handler.
func (t *Theirs) AnyNested() bool {
	for depth := wire.Depth(1); depth < wire.Depths; depth++ {
		if t.byDepth[depth].Load() > 0 {
			return true
		}
	}
	return false
}

// ShallowerThan reports whether one of them has less than the depth.
func (t *Theirs) ShallowerThan(depth wire.Depth) bool {
	for i := range depth {
		if t.byDepth[i].Load() > 0 {
			return true
		}
	}
	return false
}
