package wire

import "strconv"

// A Depth counts the calls that a message is nested in, up to [Deepest].
type Depth uint8

const (
	// Deepest is for calls that are nested four or more deep. They may be nested in each
	// other, and so are refused where others would wait.
	Deepest Depth = 4
	// Depths is how many there are.
	Depths = Deepest + 1
)

// Deeper returns the depth of a call that is made while a message of this depth is handled.
func (d Depth) Deeper() Depth { return min(d+1, Deepest) }

// Urgent is the priority from which a message has room apart from the rest.
const Urgent = 196

// A Level says which room a one-way message or a request takes at its receiver. There is one for
// each depth, and one more for the urgent messages of each depth.
//
// A message that holds room waits only for deeper ones, which have room of their own. So the
// deepest call of any chain can always finish, and then the one that made it.
type Level uint8

// Levels is how many there are.
const Levels = 2 * Level(Depths)

// LevelOf returns the level of a message.
func LevelOf(depth Depth, priority uint8) Level {
	if priority >= Urgent {
		depth += Depths
	}
	return Level(depth)
}

// IsUrgent reports whether the level is for urgent messages.
func (l Level) IsUrgent() bool { return l >= Level(Depths) }

// Depth returns how deeply a message of the level is nested.
func (l Level) Depth() Depth {
	if l.IsUrgent() {
		return Depth(l) - Depths
	}
	return Depth(l)
}

func (l Level) String() string {
	name := "depth-" + strconv.Itoa(int(l.Depth()))
	if l.IsUrgent() {
		return "urgent-" + name
	}
	return name
}
