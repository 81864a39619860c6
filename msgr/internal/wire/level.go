package wire

// A Level says which room a message takes, at either end. Each level has room of
// its own, and a message that holds some waits only for messages of a deeper level:
//
//	ordinary ─┬→ nested 1 → nested 2 → nested 3 → reserve        answer
//	control ──┘
//
// So the deepest call of any chain can always finish, and then the one that made it.
// The level travels with a message only with ExtLevels.
type Level uint8

// The levels.
const (
	LevelOrdinary Level = iota
	// LevelNested1 is for a call that is made while an ordinary message is handled,
	// LevelNested2 for one made while that call is handled, and so on.
	LevelNested1
	LevelNested2
	LevelNested3
	// LevelReserve is for what cannot wait: calls that are nested deeper still, and
	// the sends of a dispatcher whose own level is full.
	LevelReserve
	LevelAnswer
	// LevelControl is for what would be ordinary, but for its high priority.
	LevelControl

	// Levels is how many there are.
	Levels = iota
)

// A Depth counts the calls that a message is nested in, as far as levels tell.
type Depth uint8

// Depths is how many there are.
const Depths = Depth(LevelReserve) + 1

// Depth returns how deeply a message of the level is nested.
func (l Level) Depth() Depth {
	if l > LevelReserve {
		return 0
	}
	return Depth(l)
}

// Deeper returns the level of a call that is made while a message of this level is handled.
func (l Level) Deeper() Level { return min(Level(l.Depth())+1, LevelReserve) }

func (l Level) String() string {
	return [...]string{"ordinary", "nested-1", "nested-2", "nested-3", "reserve", "answer", "control"}[l]
}
