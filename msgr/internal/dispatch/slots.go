package dispatch

import (
	"container/heap"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/fairq"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// Slots decide which jobs of a concurrent dispatcher may run. Each depth has slots of its
// own, so that handlers never shut out the nested calls that they wait for.
//
//	Add ─┬─ a slot is free ──────────────────────────┬→ ready → Next → running → Done
//	     └─ a line for its conn and priority ─ Done ─┘
//
// The lines share the slots by priority, and equally within one. C identifies a conn, and
// J is a job. The caller locks.
type Slots[C comparable, J any] struct {
	limit  int
	depths [wire.Depths]depth[C, J]
	ready  fairq.FIFO[J]
}

// A Place says where a job waits, if it must.
type Place[C comparable] struct {
	Conn     C
	Priority uint8
	Depth    wire.Depth
}

type depth[C comparable, J any] struct {
	// used counts the jobs that are ready or running. Lines exist only while it is at the limit.
	used    int
	byPlace map[Place[C]]*line[C, J]
	byTurn  lines[C, J]
	clock   fairq.Clock
}

type line[C comparable, J any] struct {
	jobs  fairq.FIFO[J] // never empty
	place Place[C]
	turn  fairq.Stamp
}

// NewSlots returns so many slots at each depth.
func NewSlots[C comparable, J any](limit int) Slots[C, J] { return Slots[C, J]{limit: limit} }

// Full reports whether a job of the depth would have to wait.
func (s *Slots[C, J]) Full(at wire.Depth) bool { return s.depths[at].used == s.limit }

// AnyUsed reports whether a job is ready or running.
func (s *Slots[C, J]) AnyUsed() bool {
	for i := range s.depths {
		if s.depths[i].used > 0 {
			return true
		}
	}
	return false
}

// Add adds a job.
func (s *Slots[C, J]) Add(job *fairq.Node[J], at Place[C]) {
	d := &s.depths[at.Depth]
	if d.used < s.limit {
		d.used++
		s.ready.Push(job)
		return
	}
	l := d.byPlace[at]
	if l == nil {
		if d.byPlace == nil {
			d.byPlace = map[Place[C]]*line[C, J]{}
		}
		l = &line[C, J]{place: at, turn: d.clock.Stamp(at.Priority, 0)}
		d.byPlace[at] = l
		heap.Push(&d.byTurn, l)
	}
	l.jobs.Push(job)
}

// Peek returns the job that Next would take, or nil.
func (s *Slots[C, J]) Peek() *fairq.Node[J] { return s.ready.Peek() }

// Next takes a job that has a slot, or returns nil.
func (s *Slots[C, J]) Next() *fairq.Node[J] { return s.ready.Pop() }

// Done gives a job's slot to the line whose turn it is.
func (s *Slots[C, J]) Done(at wire.Depth) {
	d := &s.depths[at]
	if len(d.byTurn) == 0 {
		d.used--
		return
	}
	l := d.byTurn[0]
	s.ready.Push(l.jobs.Pop())
	d.clock.Advance(l.turn)
	if l.jobs.Empty() {
		delete(d.byPlace, l.place)
		heap.Pop(&d.byTurn)
		return
	}
	l.turn = d.clock.Stamp(l.place.Priority, 0)
	heap.Fix(&d.byTurn, 0)
}

// Remove takes out and returns those of a conn's waiting jobs that are unwanted.
func (s *Slots[C, J]) Remove(conn C, unwanted func(J) bool) (removed fairq.FIFO[J]) {
	for i := range s.depths {
		d := &s.depths[i]
		kept := d.byTurn[:0]
		for _, l := range d.byTurn {
			if l.place.Conn == conn {
				l.remove(unwanted, &removed)
			}
			if l.jobs.Empty() {
				delete(d.byPlace, l.place)
			} else {
				kept = append(kept, l)
			}
		}
		clear(d.byTurn[len(kept):])
		d.byTurn = kept
		heap.Init(&d.byTurn)
	}
	return removed
}

func (l *line[C, J]) remove(unwanted func(J) bool, to *fairq.FIFO[J]) {
	all := l.jobs.Take()
	for n := all.Pop(); n != nil; n = all.Pop() {
		if unwanted(n.Item) {
			to.Push(n)
		} else {
			l.jobs.Push(n)
		}
	}
}

// lines is a heap, with the earliest turn first.
type lines[C comparable, J any] []*line[C, J]

func (h lines[C, J]) Len() int           { return len(h) }
func (h lines[C, J]) Less(i, j int) bool { return h[i].turn.Before(h[j].turn) }
func (h lines[C, J]) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *lines[C, J]) Push(l any)        { *h = append(*h, l.(*line[C, J])) }

func (h *lines[C, J]) Pop() any {
	last := len(*h) - 1
	l := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	return l
}
