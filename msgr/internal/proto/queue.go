package proto

import (
	"cmp"
	"iter"
	"slices"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/fairq"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/room"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// A sendQueue holds the messages that have not been numbered. As a rule they go straight
// from fresh to the link. When one cannot, they are sorted into lanes, which share the
// link by priority, and of which one can wait for room while the others move.
type sendQueue struct {
	// fresh is newer than all that is in the lanes, and has one priority.
	fresh fairq.FIFO[*Envelope]
	lanes []lane // none is empty
	clock fairq.Clock
	// first and last span the places of all that has been sorted.
	first, last place
}

// A place orders the envelopes of all lanes as they were queued.
type place int64

// A lane is a run of messages that stay in order. One-way messages have one for each
// priority. So do answers, and the calls of each level, since no caller can know in what
// order two calls in progress were made.
type lane struct {
	envelopes fairq.FIFO[*Envelope]
	key       laneKey
	load      room.Load
	// finish is the turn of the lane's next frame.
	finish fairq.Stamp
	// transfer is the progress of the first message, if it is going in fragments.
	transfer outgoing
}

type laneKey struct {
	priority uint8
	oneWay   bool
	level    wire.Level // zero for one-way messages
}

func keyOf(e *Envelope) laneKey {
	priority := uint8(min(e.Header.Priority, 255))
	if e.Header.Kind == wire.KindPlain {
		return laneKey{priority: priority, oneWay: true}
	}
	return laneKey{priority: priority, level: e.Level}
}

func (ln *lane) head() *Envelope { return ln.envelopes.Peek().Item }

func (q *sendQueue) empty() bool { return q.fresh.Empty() && len(q.lanes) == 0 }

// add takes over some messages of one priority.
func (q *sendQueue) add(now Time, messages *fairq.FIFO[*Envelope]) {
	if first := q.fresh.Peek(); first != nil && first.Item.Header.Priority != messages.Peek().Item.Header.Priority {
		q.sort(now)
	}
	q.fresh.Append(messages)
}

func (q *sendQueue) sort(now Time) {
	for n := q.fresh.Pop(); n != nil; n = q.fresh.Pop() {
		q.last++
		n.Item.place, n.Item.waitingSince = q.last, now
		q.laneFor(n.Item).envelopes.Push(n)
	}
}

// putBack queues a message ahead of all others.
func (q *sendQueue) putBack(now Time, e *Envelope) {
	e.place, e.waitingSince = q.first, now
	q.first--
	q.laneFor(e).envelopes.PushFront(&e.Node)
}

// laneFor returns the lane that e is about to join, and counts it there.
func (q *sendQueue) laneFor(e *Envelope) *lane {
	key := keyOf(e)
	ln := q.find(key)
	if ln == nil {
		q.lanes = append(q.lanes, lane{key: key, finish: q.clock.Stamp(key.priority, cost(e, 0))})
		ln = &q.lanes[len(q.lanes)-1]
	}
	ln.load = ln.load.Plus(e.Load())
	return ln
}

func (q *sendQueue) find(key laneKey) *lane {
	for i := range q.lanes {
		if q.lanes[i].key == key {
			return &q.lanes[i]
		}
	}
	return nil
}

// cost is the price of e's next frame, when so much of it has been sent.
func cost(e *Envelope, sent int) int {
	return min(e.Size()-sent, typicalFragment) + (e.Count()-1)*fairq.ItemCost
}

// callsAhead yields the lanes of ln's priority whose first call was queued before its first message.
func (q *sendQueue) callsAhead(ln *lane) iter.Seq[*lane] {
	return func(yield func(*lane) bool) {
		for i := range q.lanes {
			other := &q.lanes[i]
			isCalls := other.key.priority == ln.key.priority && !other.key.oneWay && other.key.level != wire.LevelAnswer
			if isCalls && other.head().place < ln.head().place && !yield(other) {
				return
			}
		}
	}
}

// oneWayAhead returns the lane of the one-way messages of ln's priority, if its first was
// queued before the first of ln.
func (q *sendQueue) oneWayAhead(ln *lane) *lane {
	oneWay := q.find(laneKey{priority: ln.key.priority, oneWay: true})
	if oneWay == nil || oneWay.head().place > ln.head().place {
		return nil
	}
	return oneWay
}

// pop takes a lane's first envelope. No pointer to a lane is good afterwards.
func (q *sendQueue) pop(ln *lane) *Envelope {
	e := ln.envelopes.Pop().Item
	ln.load, ln.transfer = ln.load.Minus(e.Load()), outgoing{}
	q.served(ln, 0)
	return e
}

// served gives a lane its next turn. Its last frame had extra bytes beyond its price.
func (q *sendQueue) served(ln *lane, extra int) {
	q.clock.Advance(ln.finish)
	if ln.envelopes.Empty() {
		key := ln.key
		q.lanes = slices.DeleteFunc(q.lanes, func(other lane) bool { return other.key == key })
		return
	}
	ln.finish = q.clock.Stamp(ln.key.priority, max(cost(ln.head(), ln.transfer.sent)+extra, 0))
}

// backlog returns all that waits at a level.
func (q *sendQueue) backlog(level wire.Level) (all room.Load) {
	for i := range q.lanes {
		if ln := &q.lanes[i]; ln.head().Level == level {
			all = all.Plus(ln.load)
		}
	}
	return all
}

// all yields the envelopes in the lanes.
func (q *sendQueue) all() iter.Seq[*Envelope] {
	return func(yield func(*Envelope) bool) {
		for i := range q.lanes {
			for n := q.lanes[i].envelopes.Peek(); n != nil; n = n.Next() {
				if !yield(n.Item) {
					return
				}
			}
		}
	}
}

// drain empties the queue, and returns its envelopes in the order that they came.
func (q *sendQueue) drain() (all []*Envelope) {
	q.sort(0)
	for i := range q.lanes {
		for n := q.lanes[i].envelopes.Pop(); n != nil; n = q.lanes[i].envelopes.Pop() {
			all = append(all, n.Item)
		}
	}
	q.lanes = nil
	slices.SortFunc(all, func(a, b *Envelope) int { return cmp.Compare(a.place, b.place) })
	return all
}
