package room

import (
	"math/bits"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// depthShares divide a messenger's limit to give each depth's, and urgentShare that to give the
// limit of its urgent messages.
var depthShares = [wire.Depths]int{1, 2, 8, 8, 4}

const urgentShare = 8

// A Ledger has a budget for each level of what a messenger receives.
type Ledger [wire.Levels]*Budget

// NewLedger returns a ledger whose ordinary messages have the limit.
func NewLedger(limit Load, overdraft *Overdraft) *Ledger {
	var ledger Ledger
	for level := range wire.Levels {
		share := depthShares[level.Depth()]
		if level.IsUrgent() {
			share *= urgentShare
		}
		ledger[level] = NewBudget(limit.Div(share), overdraft)
	}
	return &ledger
}

// A LevelSet has a bit for each level.
type LevelSet uint16

// Has reports whether the level is in s.
func (s LevelSet) Has(level wire.Level) bool { return s&(1<<level) != 0 }

// Add adds a level.
func (s *LevelSet) Add(level wire.Level) { *s |= 1 << level }

// Remove removes a level.
func (s *LevelSet) Remove(level wire.Level) { *s &^= 1 << level }

// All yields the levels that s had when it was called.
func (s LevelSet) All(yield func(wire.Level) bool) {
	for s != 0 && yield(wire.Level(bits.TrailingZeros16(uint16(s)))) {
		s &= s - 1
	}
}
