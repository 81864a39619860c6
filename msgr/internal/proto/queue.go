package proto

import (
	"cmp"
	"slices"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/fairq"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/room"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// keptFlows bounds the empty flows that a queue keeps for its next messages.
const keptFlows = 16

// A queue holds the messages that have not been numbered. As a rule they go straight from fresh
// to the link. When one cannot, they are sorted into flows, of which some can wait while the
// others move.
//
//	fresh ─┬──────────────────────────────────────────────┬→ the link
//	       ├→ signals ────────────────────────────────────┤
//	       └→ a flow, in the schedule ⇄ or parked ────────┘
type queue struct {
	// fresh is newer than all that has been sorted, and has one priority.
	fresh Envelopes
	// signals pass all data.
	signals Envelopes

	// flows has those that are not empty, and shared those that are no stream's.
	flows    fairq.List[*Flow]
	shared   []*Flow
	schedule fairq.Schedule[*Flow]
	// parked flows wait for the peer's room, or for another flow.
	parked []*Flow
	// turnSize is the most that one turn sends.
	turnSize int

	// answers finds those that wait, by their call.
	answers map[uint64]*Envelope
	// first and last span the positions of all that has been sorted.
	first, last position
}

// A position orders the envelopes of all flows as they were queued.
type position int64

func passesData(e *Envelope) bool {
	return e.Header.Kind.IsSignal() && wire.Signal(e.Header.Type).PassesData()
}

// add puts a message at the end of its flow, or else at the start.
func (q *queue) add(now Time, e *Envelope, atStart bool) {
	list, f := &q.signals, (*Flow)(nil)
	if !passesData(e) {
		f = q.flowFor(e)
		list, f.load = &f.envelopes, f.load.Plus(room.One(e.Size()))
	}
	e.flow, e.waitingSince = f, now
	wasEmpty := list.Empty()
	if atStart {
		e.position, q.first = q.first, q.first-1
		list.PushFront(&e.Node)
	} else {
		e.position, q.last = q.last+1, q.last+1
		list.Push(&e.Node)
	}
	if f != nil && wasEmpty {
		f.node.Item, f.turn.Flow = f, f
		q.flows.Push(&f.node)
		q.giveTurn(f)
	}
	if e.Header.Kind.IsAnswer() {
		if q.answers == nil {
			q.answers = map[uint64]*Envelope{}
		}
		q.answers[e.Header.TID] = e
	}
}

func (q *queue) flowFor(e *Envelope) *Flow {
	key := keyOf(e)
	if key.class == streamFlow {
		e.Stream.key = key
		return e.Stream
	}
	f := q.find(key)
	if f == nil {
		if len(q.shared) >= keptFlows {
			q.shared = slices.DeleteFunc(q.shared, func(f *Flow) bool { return f.envelopes.Empty() })
		}
		f = &Flow{key: key}
		q.shared = append(q.shared, f)
	}
	return f
}

func (q *queue) find(key flowKey) *Flow {
	for _, f := range q.shared {
		if f.key == key {
			return f
		}
	}
	return nil
}

// giveTurn schedules a flow's next frame.
func (q *queue) giveTurn(f *Flow) {
	q.schedule.Set(&f.turn, f.key.priority, min(f.head().Size()-f.sent, q.turnSize))
}

// remove takes a message out of its flow.
func (q *queue) remove(e *Envelope) {
	f := e.flow
	wasHead := f.head() == e
	f.envelopes.Remove(&e.Node)
	f.load, e.flow = f.load.Minus(room.One(e.Size())), nil
	if e.Header.Kind.IsAnswer() && q.answers[e.Header.TID] == e {
		delete(q.answers, e.Header.TID)
	}
	if !wasHead {
		return
	}
	f.begun, f.sent = false, 0
	if f.needsRoom() {
		q.unpark()
	}
	if f.envelopes.Empty() {
		q.schedule.Remove(&f.turn)
		q.flows.Remove(&f.node)
	} else {
		q.giveTurn(f)
	}
}

// park takes a flow out of the schedule, until something has changed that it may be waiting for.
func (q *queue) park(f *Flow) {
	q.schedule.Remove(&f.turn)
	q.parked = append(q.parked, f)
}

func (q *queue) unpark() {
	for _, f := range q.parked {
		if !f.envelopes.Empty() {
			q.schedule.Resume(&f.turn)
		}
	}
	q.parked = q.parked[:0]
}

// backlog returns all that waits at a level.
func (q *queue) backlog(level wire.Level) (all room.Load) {
	for _, f := range q.shared {
		if e := f.head(); f.needsRoom() && e != nil && e.Header.Level == level {
			all = all.Plus(f.load)
		}
	}
	return all
}

// sorted yields the messages of every flow.
func (q *queue) sorted(yield func(*Envelope) bool) {
	for f := range q.flows.All {
		for e := range f.envelopes.All {
			if !yield(e) {
				return
			}
		}
	}
}

// drain empties a queue that has been sorted, and returns its messages in the order that they came.
func (q *queue) drain() []*Envelope {
	all := slices.Collect(q.sorted)
	for _, e := range all {
		q.remove(e)
	}
	for n := q.signals.Pop(); n != nil; n = q.signals.Pop() {
		all = append(all, n.Item)
	}
	slices.SortFunc(all, func(a, b *Envelope) int { return cmp.Compare(a.position, b.position) })
	return all
}
