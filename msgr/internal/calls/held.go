package calls

import (
	"maps"
	"slices"
)

// A Request is one of the peer's calls.
type Request interface {
	TID() uint64
	// Released reports whether the application has finished with it.
	Released() bool
}

// Held finds the peer's calls that the application holds, so that they can be cancelled. It
// belongs to the loop. Few calls are cancelled, so adding one is only an append, a release
// does not touch it, and the index is made when it is needed. The zero value is empty.
type Held[R Request] struct {
	recent  []R
	indexed map[uint64]R
	// repeated are those whose TID a later call has, which only a faulty peer sends.
	repeated []R
	// sweepAt is the length at which the released ones are swept out.
	sweepAt int
}

// Add adds a call.
func (h *Held[R]) Add(r R) {
	if h.len() >= h.sweepAt {
		h.Sweep()
	}
	h.recent = append(h.recent, r)
}

func (h *Held[R]) len() int { return len(h.recent) + len(h.indexed) + len(h.repeated) }

// Sweep forgets the calls that have been released.
func (h *Held[R]) Sweep() {
	const least = 64
	h.recent = slices.DeleteFunc(h.recent, R.Released)
	h.repeated = slices.DeleteFunc(h.repeated, R.Released)
	maps.DeleteFunc(h.indexed, func(_ uint64, r R) bool { return r.Released() })
	if len(h.indexed) == 0 {
		h.indexed = nil
	}
	h.sweepAt = max(2*h.len(), least)
	if cap(h.recent) > 4*h.sweepAt {
		h.recent = slices.Clone(h.recent)
	}
}

// Take removes and returns the call with the TID.
func (h *Held[R]) Take(tid uint64) (r R, ok bool) {
	if h.indexed == nil {
		h.indexed = map[uint64]R{}
	}
	for _, r := range h.recent {
		if earlier, ok := h.indexed[r.TID()]; ok {
			h.repeated = append(h.repeated, earlier)
		}
		h.indexed[r.TID()] = r
	}
	clear(h.recent)
	h.recent = h.recent[:0]
	r, ok = h.indexed[tid]
	delete(h.indexed, tid)
	return r, ok
}

// TakeAll removes and returns them all.
func (h *Held[R]) TakeAll() []R {
	all := slices.AppendSeq(append(h.recent, h.repeated...), maps.Values(h.indexed))
	*h = Held[R]{}
	return all
}
