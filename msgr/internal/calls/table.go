package calls

// A table finds calls by their TIDs. Those are handed out in order, and most calls end soon, so
// the low bits of a TID are as a rule a free slot. A call that outlasts a whole turn of the
// slots moves to a map. The zero table is empty.
type table[W any] struct {
	slots []call[W] // a power of two of them, of which the free have no TID
	older map[uint64]call[W]
	n     int
}

const minSlots = 2

func (t *table[W]) slot(tid uint64) *call[W] { return &t.slots[tid&uint64(len(t.slots)-1)] }

func (t *table[W]) add(k call[W]) {
	if 2*t.n >= len(t.slots) {
		t.grow()
	}
	t.n++
	slot := t.slot(k.tid)
	if slot.tid != 0 {
		t.evict(*slot)
	}
	*slot = k
}

// grow doubles the slots. Calls that had different ones still have.
func (t *table[W]) grow() {
	old := t.slots
	t.slots = make([]call[W], max(2*len(old), minSlots))
	for _, k := range old {
		if k.tid != 0 {
			*t.slot(k.tid) = k
		}
	}
}

func (t *table[W]) evict(k call[W]) {
	if t.older == nil {
		t.older = map[uint64]call[W]{}
	}
	t.older[k.tid] = k
}

func (t *table[W]) find(tid uint64) (call[W], bool) {
	if t.n > 0 && tid != 0 && t.slot(tid).tid == tid {
		return *t.slot(tid), true
	}
	k, ok := t.older[tid]
	return k, ok
}

func (t *table[W]) remove(tid uint64) (k call[W], ok bool) {
	if t.n == 0 || tid == 0 {
		return k, false
	}
	if slot := t.slot(tid); slot.tid == tid {
		k, ok, *slot = *slot, true, call[W]{}
	} else if k, ok = t.older[tid]; ok {
		delete(t.older, tid)
	}
	if ok {
		t.n--
	}
	return k, ok
}

// all yields each call, which may be removed meanwhile.
func (t *table[W]) all(yield func(call[W]) bool) {
	for _, k := range t.slots {
		if k.tid != 0 && !yield(k) {
			return
		}
	}
	for _, k := range t.older {
		if !yield(k) {
			return
		}
	}
}

// shrink lets go of the slots, if there is no call.
func (t *table[W]) shrink() {
	if t.n == 0 {
		*t = table[W]{}
	}
}
