package outbox

import (
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/fairq"
)

// A Waiter is a sender's place in line.
type Waiter struct {
	account Account
	size    int
	rank    *rank
	node    fairq.Node[*Waiter]
	turn    chan struct{}
}

// Turn signals when it is worth calling [Outbox.Retry].
func (w *Waiter) Turn() <-chan struct{} { return w.turn }

func (w *Waiter) wake() {
	select {
	case w.turn <- struct{}{}:
	default:
	}
}

// A line has the senders that wait for one account. Those of a priority are a rank, which is served
// in order, so that small messages cannot starve a large one. The ranks take turns.
type line struct {
	ranks    map[uint8]*rank
	schedule fairq.Schedule[*rank]
}

type rank struct {
	priority uint8
	waiters  fairq.List[*Waiter]
	turn     fairq.Turn[*rank]
}

func (l *line) empty() bool    { return l.schedule.Len() == 0 }
func (l *line) first() *Waiter { return l.schedule.First().waiters.First().Item }

func (l *line) wakeFirst() {
	if !l.empty() {
		l.first().wake()
	}
}

// Enter puts a sender in an account's line. It must Leave again.
func (o *Outbox) Enter(a Account, priority uint8, size int) *Waiter {
	l := &o.at(a).line
	r := l.ranks[priority]
	if r == nil {
		if l.ranks == nil {
			l.ranks = map[uint8]*rank{}
		}
		r = &rank{priority: priority}
		r.turn.Flow, l.ranks[priority] = r, r
		l.schedule.Set(&r.turn, priority, size)
	}
	w := &Waiter{account: a, size: size, rank: r, turn: make(chan struct{}, 1)}
	w.node.Item = w
	r.waiters.Push(&w.node)
	o.waiters++
	return w
}

// Retry takes room for a waiter's message, if it is first in line and there is some.
func (o *Outbox) Retry(w *Waiter) bool {
	at := o.accounts[w.account]
	return at.line.first() == w && (at.window.Admit(w.size, w.wake) || at.window.AdmitAlone(w.size))
}

// Leave takes a waiter out of its line, whether or not it was admitted.
func (o *Outbox) Leave(w *Waiter) {
	at, r := o.accounts[w.account], w.rank
	l, wasFirst := &at.line, at.line.first() == w
	o.waiters--
	r.waiters.Remove(&w.node)
	if wasFirst {
		at.window.Forget()
		l.schedule.Served(&r.turn)
	}
	if r.waiters.Empty() {
		l.schedule.Remove(&r.turn)
		delete(l.ranks, r.priority)
	} else if wasFirst {
		l.schedule.Set(&r.turn, r.priority, r.waiters.First().Item.size)
	}
	if wasFirst {
		l.wakeFirst()
	}
}

// WakeAll has every waiter look again at whether the conn still takes its message.
func (o *Outbox) WakeAll() {
	for a := range o.used {
		for _, r := range a.line.ranks {
			for w := range r.waiters.All {
				w.wake()
			}
		}
	}
}
