package room

import "time"

// ReturnInterval is how long a sender keeps room that it does not use.
const ReturnInterval = time.Second

// Credit is the far end of a [Window]: what its sender has been promised. The zero Credit has nothing.
type Credit struct {
	// left is what may still be sent, and used what has been since the last call of Unused.
	left, used Load
}

// Left returns what may still be sent.
func (c *Credit) Left() Load { return c.left }

// Fits reports whether a message may be sent.
func (c *Credit) Fits(size int) bool { return c.left.Messages > 0 && size <= c.left.Bytes }

// Grant takes a promise, and reports whether a window could have made it.
func (c *Credit) Grant(l Load) bool {
	c.left = c.left.Plus(l)
	return c.left.Within(Load{MaxBytes, MaxMessages}.Times(2))
}

// Spend counts a message that fits.
func (c *Credit) Spend(size int) { c.left, c.used = c.left.Minus(One(size)), c.used.Plus(One(size)) }

// Unused is called at each [ReturnInterval]. It gives up and returns what is more than keep, and
// more than twice what has been used meanwhile.
func (c *Credit) Unused(keep Load) Load {
	spare := c.left.Beyond(keep.Max(c.used.Times(2)))
	c.left, c.used = c.left.Minus(spare), Load{}
	return spare
}
