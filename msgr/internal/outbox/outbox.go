// Package outbox holds a conn's messages on their way from their senders to its loop,
// and counts them until they have been delivered. It decides who may send now, and
// keeps the lines of those who may not. It never waits: the conn does, and its lock
// guards the Outbox.
package outbox

import (
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/room"
)

// An Account says which room a message takes until it is written or, on a lossless conn,
// acknowledged. Each has room of its own, so that what is stuck in one stops no other.
type Account = uint8

// The accounts.
const (
	// Uncharged is for what waits in its sender's own memory, and for what the messenger itself says.
	Uncharged Account = iota
	// OneWay is for one-way messages, and Urgent for those of high priority.
	OneWay
	Urgent
	// Reserve is for a handler whose message has found its own account full.
	Reserve
	// Requests is for the copies of those, and Answers for the copies of replies and of streams' messages.
	Requests
	Answers

	accounts
)

// shares divide a messenger's limit to give each account's.
var shares = [accounts]int{OneWay: 1, Urgent: 8, Reserve: 2, Requests: 8, Answers: 2}

// A Ledger has a messenger's budget for each account.
type Ledger [accounts]*room.Budget

// NewLedger returns a ledger whose one-way messages have the limit.
func NewLedger(limit room.Load, overdraft *room.Overdraft) *Ledger {
	var ledger Ledger
	for a := OneWay; a < accounts; a++ {
		ledger[a] = room.NewBudget(limit.Div(shares[a]), overdraft)
	}
	return &ledger
}

// An Outbox is one conn's.
type Outbox struct {
	limit  room.Load
	ledger *Ledger
	// An account is nil until it is used, which keeps an idle conn small.
	accounts [accounts]*account
	waiters  int

	batch  Batch
	spares spares
}

type account struct {
	window room.Window
	line   line
}

// New returns an empty outbox, each of whose accounts has the limit.
func New(limit room.Load, ledger *Ledger) Outbox { return Outbox{limit: limit, ledger: ledger} }

func (o *Outbox) at(a Account) *account {
	if o.accounts[a] == nil {
		o.accounts[a] = &account{window: room.NewWindow(o.ledger[a], room.Standing, o.limit)}
	}
	return o.accounts[a]
}

// used yields the accounts that have been used.
func (o *Outbox) used(yield func(*account) bool) {
	for _, a := range &o.accounts {
		if a != nil && !yield(a) {
			return
		}
	}
}

// Admit takes room for a message, if it need not wait.
func (o *Outbox) Admit(a Account, size int) bool {
	at := o.at(a)
	return at.line.empty() && at.window.Admit(size, nil)
}

// AdmitAlone takes a message that has nowhere else to wait, if its account has no other. So what
// other conns hold never stops one that is keeping up.
func (o *Outbox) AdmitAlone(a Account, size int) bool {
	at := o.at(a)
	return at.line.empty() && at.window.AdmitAlone(size)
}

// Refund returns room to an account.
func (o *Outbox) Refund(a Account, l room.Load) {
	if at := o.accounts[a]; at != nil {
		at.window.Refund(l)
		at.line.wakeFirst()
	}
}

// Held returns all that has been admitted, and not refunded.
func (o *Outbox) Held() (held room.Load) {
	for a := range o.used {
		held = held.Plus(a.window.Held())
	}
	return held
}

// Pressed reports whether a sender waits for room, or has had to use the reserve.
func (o *Outbox) Pressed() bool {
	reserve := o.accounts[Reserve]
	return o.waiters > 0 || reserve != nil && reserve.window.Held().Messages > 0
}

// NeedsTending reports whether Tend should be called at the next [room.Tick].
func (o *Outbox) NeedsTending() bool {
	for a := range o.used {
		if a.window.Leased() {
			return true
		}
	}
	return o.waiters > 0
}

// Tend tends each account, and returns a stall if there is one. Delivered is the bytes that the
// peer has read since the last tick.
func (o *Outbox) Tend(delivered int) (stall room.Stall) {
	for a := range o.used {
		stall = max(stall, a.window.Tend(!a.line.empty(), delivered))
	}
	return stall
}

// Trim gives the budgets all that is not in use, for a conn that has ended.
func (o *Outbox) Trim() {
	for a := range o.used {
		a.window.Trim()
	}
}
