package calls

import (
	"slices"
	"sort"
	"time"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// timelineStep is how closely a Timeline knows when a call began.
const timelineStep = time.Millisecond

// A Timeline knows when each of [Ours] began, with no work for each call. TIDs rise, so the loop
// need only note now and then which is next. The conn's lock guards it. The zero value is empty.
type Timeline[W any] struct {
	// seen counts the calls that had started at the last Mark.
	seen  uint64
	marks []mark
	// sweepAt is the length at which the marks whose calls have all ended are swept out.
	sweepAt int
}

// A mark stands for the calls from its own TID up to the next mark's.
type mark struct {
	tid uint64
	at  proto.Time
	// inUse is for sweep.
	inUse bool
}

// Mark takes the calls that have started since it was last called to have begun now.
func (t *Timeline[W]) Mark(now proto.Time, ours *Ours[W]) {
	if t.seen != ours.started {
		t.advance(now, ours)
	}
}

func (t *Timeline[W]) advance(now proto.Time, ours *Ours[W]) {
	if n := len(t.marks); n == 0 || now-t.marks[n-1].at >= timelineStep {
		t.marks = append(t.marks, mark{tid: wire.FirstCallTID + t.seen + 1, at: now})
		if n >= t.sweepAt {
			t.sweep(ours)
		}
	}
	t.seen = ours.started
}

func (t *Timeline[W]) sweep(ours *Ours[W]) {
	const least = 8
	t.marks[len(t.marks)-1].inUse = true
	for k := range ours.byTID.all {
		t.markOf(k.tid).inUse = true
	}
	t.marks = slices.DeleteFunc(t.marks, func(m mark) bool { return !m.inUse })
	for i := range t.marks {
		t.marks[i].inUse = false
	}
	t.sweepAt = len(t.marks) + max(ours.Len(), least)
	if cap(t.marks) > 4*t.sweepAt {
		t.marks = slices.Clone(t.marks)
	}
}

func (t *Timeline[W]) markOf(tid uint64) *mark {
	return &t.marks[sort.Search(len(t.marks), func(i int) bool { return t.marks[i].tid > tid })-1]
}

// Began returns when a call in progress began, unless that was after the last Mark.
func (t *Timeline[W]) Began(tid uint64) (at proto.Time, marked bool) {
	if tid > wire.FirstCallTID+t.seen {
		return 0, false
	}
	return t.markOf(tid).at, true
}
