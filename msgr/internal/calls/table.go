// Package calls keeps track of what a conn and its peer are waiting for from each other: calls
// and pings. It never waits: the conn does.
package calls

import (
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/fairq"
)

// A Call is what a table holds.
type Call interface {
	// CallID returns the TID by which it is found, or zero if it never is.
	CallID() uint64
}

// A Table has a conn's calls in progress, ours or the peer's, oldest first. Most end in that order
// or are never looked for, so it keeps an index only from the first look that needs one until it
// is empty again. The zero Table is empty.
type Table[C Call] struct {
	list    fairq.List[C]
	n       int
	indexed bool
	index   map[uint64]*fairq.Node[C]
}

// Len returns how many there are.
func (t *Table[C]) Len() int { return t.n }

// All yields them, oldest first. The one that it has yielded may be removed meanwhile.
func (t *Table[C]) All(yield func(C) bool) { t.list.All(yield) }

// Add adds a call, by a node that holds it.
func (t *Table[C]) Add(n *fairq.Node[C]) {
	t.list.Push(n)
	t.n++
	if t.indexed {
		t.addToIndex(n)
	}
}

func (t *Table[C]) addToIndex(n *fairq.Node[C]) {
	if id := n.Item.CallID(); id != 0 {
		t.index[id] = n
	}
}

// Remove undoes Add.
func (t *Table[C]) Remove(n *fairq.Node[C]) {
	t.list.Remove(n)
	t.n--
	if !t.indexed {
		return
	}
	if id := n.Item.CallID(); t.index[id] == n {
		delete(t.index, id)
	}
	t.indexed = t.n > 0
}

// FindOldest is Find for a table in which no two calls have the same id.
func (t *Table[C]) FindOldest(id uint64) (call C, ok bool) {
	if first := t.list.First(); first != nil && first.Item.CallID() == id {
		return first.Item, true
	}
	return t.Find(id)
}

// Find returns the latest call with an id.
func (t *Table[C]) Find(id uint64) (call C, ok bool) {
	if !t.indexed && t.n > 0 {
		if t.indexed = true; t.index == nil {
			t.index = map[uint64]*fairq.Node[C]{}
		}
		for n := t.list.First(); n != nil; n = n.Next() {
			t.addToIndex(n)
		}
	}
	if n := t.index[id]; n != nil {
		return n.Item, true
	}
	return call, false
}

// Shrink frees what it can, for a conn that has fallen quiet.
func (t *Table[C]) Shrink() {
	if t.n == 0 {
		t.index = nil
	}
}
