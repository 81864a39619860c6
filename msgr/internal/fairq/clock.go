package fairq

const (
	// ItemCost is the price of an item beyond its bytes.
	ItemCost = 256
	// A priority's share doubles with each doublingStep that it rises.
	doublingStep = 16
	topPriority  = 255
)

// A Stamp is a virtual time, which counts weighted bytes. It wraps, so stamps are
// compared only with Before.
type Stamp int64

// Before reports whether s is the earlier turn.
func (s Stamp) Before(other Stamp) bool { return s-other < 0 }

// after returns when an item that starts at s would finish.
func (s Stamp) after(priority uint8, size int) Stamp {
	below := topPriority - priority
	return s + Stamp(size+ItemCost)*Stamp(doublingStep+below%doublingStep)<<(below/doublingStep)
}

// A Clock shares bytes among priorities, by self-clocked fair queueing (Golestani, 1994):
// each item is stamped with the virtual time at which it would finish, the earliest goes
// first, and the clock then moves to its stamp.
type Clock struct{ now Stamp }

// Stamp returns the turn of an item that starts now.
func (c *Clock) Stamp(priority uint8, size int) Stamp { return c.now.after(priority, size) }

// Advance notes that the item with the stamp has gone.
func (c *Clock) Advance(served Stamp) {
	if c.now.Before(served) {
		c.now = served
	}
}
