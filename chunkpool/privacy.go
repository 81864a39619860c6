package chunkpool

import (
	"errors"
	"sync/atomic"
)

// A privacy says whether other processes may read a pool. It is decided once.
type privacy struct{ state atomic.Int32 }

const (
	undecided = iota
	private
	disclosed
)

// decide reports whether the pool is as wanted, which it is if it was undecided.
func (p *privacy) decide(want int32) bool {
	return p.state.Load() == want || p.state.CompareAndSwap(undecided, want) || p.state.Load() == want
}

// KeepPrivate makes sure that no other process is ever given the pool's memory. It
// fails if that is too late.
func (p *Pool) KeepPrivate() error {
	if !p.arena.privacy.decide(private) {
		return errors.New("chunkpool: other processes can read the pool already")
	}
	return nil
}

// Private reports whether [Pool.KeepPrivate] has succeeded.
func (p *Pool) Private() bool { return p.arena.privacy.state.Load() == private }

// Disclose must be asked before the region's file is given to another process. It
// reports whether that is allowed, and if so the pool can no longer be kept private.
func (r *Region) Disclose() bool { return r.arena != nil && r.arena.privacy.decide(disclosed) }
