package room

import "github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"

// shares divide a messenger's limit to give each level's.
var shares = [wire.Levels]int{
	wire.LevelOrdinary: 1,
	wire.LevelNested1:  2,
	wire.LevelNested2:  8,
	wire.LevelNested3:  8,
	wire.LevelReserve:  2,
	wire.LevelAnswer:   2,
	wire.LevelControl:  8,
}

// A Ledger has a budget for each level, in one direction.
type Ledger [wire.Levels]*Budget

// NewLedger returns a ledger whose ordinary level has the limit.
func NewLedger(limit Load) *Ledger {
	var ledger Ledger
	for level, share := range shares {
		ledger[level] = NewBudget(limit.Div(share))
	}
	return &ledger
}
