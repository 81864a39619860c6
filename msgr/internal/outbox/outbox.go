// Package outbox holds a conn's messages on their way from their senders to its loop,
// and counts them until they have been delivered. It decides who may send now, and
// keeps the lines of those who may not. It never waits: the conn does, and its lock
// guards the Outbox.
package outbox

import (
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/room"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// failureSlack keeps a small limit from ending conns over a burst of failed calls.
const failureSlack = 16 << 10

// Failures is the account of what the messenger itself says of calls: errors, signals and
// the ends of streams. They have no sender to turn away, so they are bounded by number alone.
// The other accounts are the levels.
const Failures wire.Level = wire.Levels

// An Outbox is one conn's.
type Outbox struct {
	// limit bounds each level of this conn.
	limit room.Load
	// exemptCopy is the most that may be copied for a message that the budget has no room for.
	exemptCopy int

	// A level is nil until it is used, which keeps an idle conn small.
	levels   [wire.Levels]*levelState
	ledger   *room.Ledger
	failures room.Load
	waiters  int

	batch  Batch
	spares spares
}

type levelState struct {
	// account counts each message until it is written or, on a lossless conn, acknowledged.
	account room.Account
	// line is served in turn, so that small messages cannot starve a large one.
	line line
}

func (o *Outbox) at(level wire.Level) *levelState {
	if o.levels[level] == nil {
		o.levels[level] = &levelState{account: room.NewAccount(o.ledger[level])}
	}
	return o.levels[level]
}

// used yields the levels that have been used.
func (o *Outbox) used(yield func(*levelState) bool) {
	for _, l := range o.levels {
		if l != nil && !yield(l) {
			return
		}
	}
}

// New returns an empty outbox.
func New(limit room.Load, exemptCopy int, ledger *room.Ledger) Outbox {
	return Outbox{limit: limit, exemptCopy: exemptCopy, ledger: ledger}
}

// A Size describes a message: all of its payload, and the part that must be copied.
type Size struct{ Total, Copied int }

// AdmitAtOnce takes room for a message, if there is plenty.
func (o *Outbox) AdmitAtOnce(level wire.Level, size int) bool {
	o.pay()
	l := o.at(level)
	return l.line.first == nil && o.limit.Admits(l.account.Held(), size) && l.account.Take(room.One(size))
}

// Admit takes room for a message, if it need not wait.
func (o *Outbox) Admit(level wire.Level, size Size) bool {
	if o.at(level).line.first != nil {
		return false
	}
	admitted := o.claim(level, size, func() {})
	o.at(level).account.Withdraw()
	return admitted
}

// claim takes room, or has wake called when the budget has some.
func (o *Outbox) claim(level wire.Level, size Size, wake func()) bool {
	o.pay()
	account, want := &o.at(level).account, room.One(size.Total)
	idle := account.Held().Messages == 0
	switch {
	case !o.limit.Admits(account.Held(), size.Total):
		return false
	case !account.Waiting() && account.Take(want):
		return true
	case idle && size.Copied <= o.exemptCopy:
		// So peers that are slow or absent cannot silence the conns to those that are not.
		account.Exempt(want)
		return true
	}
	return account.Claim(want, idle, wake)
}

// LeaveSlots is for a conn that has lost its socket. Its peer may be gone until the session
// expires, and other conns' large messages must not wait for that.
func (o *Outbox) LeaveSlots() {
	for l := range o.used {
		l.account.LeaveSlot()
	}
}

// AdmitFailure takes room in [Failures]. If there is none, the peer makes calls and
// reads no answers.
func (o *Outbox) AdmitFailure(size int) bool {
	if o.failures.Messages >= o.limit.Messages+failureSlack {
		return false
	}
	o.failures = o.failures.Plus(room.One(size))
	return true
}

// Refund returns room to an account.
func (o *Outbox) Refund(account wire.Level, l room.Load) {
	if account == Failures {
		o.failures = o.failures.Minus(l)
		return
	}
	at := o.levels[account]
	at.account.Give(l)
	at.line.wakeFirst()
}

// Held returns all that is queued or unacknowledged.
func (o *Outbox) Held() room.Load {
	held := o.failures.Plus(o.batch.unpaid)
	for l := range o.used {
		held = held.Plus(l.account.Held())
	}
	return held
}

// Account returns a level's account, to be read.
func (o *Outbox) Account(level wire.Level) *room.Account { return &o.at(level).account }
