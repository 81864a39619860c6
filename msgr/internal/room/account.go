package room

// An Account is one conn's part of a [Budget]. It belongs to one goroutine at a time.
type Account struct {
	budget *Budget
	// held is all that the account has. Of that, outside is in the slot or exempt,
	// and is the first to be paid back.
	held, outside Load
	hasSlot       bool
	gives         uint32
	claim         *claim // nil unless the account waits, or has yet to see that it was served
}

// NewAccount returns an empty account.
func NewAccount(budget *Budget) Account { return Account{budget: budget} }

// Budget returns the budget that the account draws on.
func (a *Account) Budget() *Budget { return a.budget }

// Held returns all that the account holds.
func (a *Account) Held() Load { return a.held }

// Gives rises with each Give.
func (a *Account) Gives() uint64 { return uint64(a.gives) }

// Waiting reports whether the account has a claim.
func (a *Account) Waiting() bool { return a.claim != nil }

// Take takes room if that needs no waiting, nor the slot.
func (a *Account) Take(want Load) bool {
	if b := a.budget; b.contended.Load() || !b.used.addWithin(want, b.limit) {
		return a.takeInTurn(want)
	}
	a.held = a.held.Plus(want)
	return true
}

// takeInTurn is Take from a budget that is short. It may pass only heavier claims.
func (a *Account) takeInTurn(want Load) bool {
	b, total := a.budget, a.held.Plus(want)
	b.mu.Lock()
	defer b.mu.Unlock()
	if lightest, ok := b.byWeight.Min(); ok && weight(lightest.total) <= weight(total) || !b.fit(want, total) {
		return false
	}
	a.held = total
	return true
}

// TakeSpare takes room that is not needed yet, unless that would leave the budget
// more than half full.
func (a *Account) TakeSpare(want Load) bool {
	b := a.budget
	if b.contended.Load() || !b.used.addWithin(want, b.limit.Div(2)) {
		return false
	}
	a.held = a.held.Plus(want)
	return true
}

// Charge takes room that [Budget.HasPlenty] has vouched for.
func (a *Account) Charge(l Load) {
	a.budget.used.Add(l)
	a.held = a.held.Plus(l)
}

// Exempt adds to the account without charging the budget.
func (a *Account) Exempt(l Load) { a.held, a.outside = a.held.Plus(l), a.outside.Plus(l) }

// Claim takes room, or else keeps the account's place in line and reports false.
// Then wake is called when it is time to claim again; it must neither block nor use the
// budget. Claim again, too, when the account has given room back. An account that is
// idle holds no message, and may have the slot.
func (a *Account) Claim(want Load, idle bool, wake func()) bool {
	if idle && a.hasSlot { // Its one message has turned out to be larger.
		a.Withdraw()
		a.Exempt(want)
		return true
	}
	b := a.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	c := a.claim
	if c == nil || c.state == waiting || c.want != want {
		if c == nil {
			b.tickets++
			c = &claim{ticket: b.tickets}
		} else {
			b.removeLocked(c)
		}
		c.want, c.total, c.idle, c.wake = want, a.held.Plus(want), idle, func() {}
		b.enterLocked(c)
		b.serveLocked()
	}
	if c.state == waiting {
		a.claim, c.wake = c, wake
		return false
	}
	a.claim, a.held = nil, a.held.Plus(want)
	if c.state == hasSlot {
		a.outside, a.hasSlot = a.outside.Plus(want), true
	}
	return true
}

// Withdraw gives up the account's claim, if it has one.
func (a *Account) Withdraw() {
	if a.claim == nil {
		return
	}
	b := a.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	b.removeLocked(a.claim)
	a.claim = nil
	b.serveLocked()
}

// LeaveSlot frees the slot, if the account has it. What was in it becomes exempt.
func (a *Account) LeaveSlot() {
	if a.hasSlot {
		a.hasSlot = false
		a.budget.give(Load{}, true)
	}
}

// Give returns room.
func (a *Account) Give(l Load) {
	a.held = a.held.Minus(l)
	a.gives++
	vacated := false
	if !a.outside.IsZero() {
		paid := l.Min(a.outside)
		a.outside, l = a.outside.Minus(paid), l.Minus(paid)
		if a.outside.IsZero() {
			vacated, a.hasSlot = a.hasSlot, false
		}
	}
	a.budget.give(l, vacated)
}
