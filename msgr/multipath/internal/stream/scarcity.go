package stream

import "slices"

const (
	// Links lend their chunks only while this share of the quota is unused. It is
	// less than the pool's reserve, so what is lent cannot pin all of that.
	lendingShare = 4

	sinkSize = 32 << 10
)

// A scarcity keeps a stream hearing its peer when memory is short.
//
// The acks that free what we have sent share each link with the peer's data. Were
// that data left unread for want of memory, an owner that will not read until it
// can write would wait for ever. So a stream reads frugally, into memory that is
// not the pool's, and at worst clears its links: it drops the data, which the peer
// still has, and asks for it again when the reader comes back.
type scarcity struct {
	stream    *Stream
	exhausted bool // the links have had no memory to read into
	clearing  bool // data that cannot be stored is dropped
	sink      []byte
}

// frugal reports whether links must be read without the pool's memory.
func (c *scarcity) frugal() bool {
	quota := c.stream.memory.Quota
	return c.exhausted || c.clearing || quota.Used() > quota.Limit/lendingShare
}

// nowhere returns space to read bytes that are dropped.
func (c *scarcity) nowhere() []byte {
	if c.sink == nil {
		c.sink = make([]byte, sinkSize)
	}
	return c.sink
}

// review is a heartbeat's look at memory. It reports whether links cannot be read.
func (c *scarcity) review() (unreadable bool) {
	s := c.stream
	s.store.dropTail()
	silent := slices.ContainsFunc(s.paths.up, func(p *Path) bool { return p.health.asked && !p.health.heard })
	unreadable = silent && s.memory.exhausted()
	// The pool may be full of runs that wait for a segment that cannot be read without memory.
	if unreadable && len(s.reorder.runs) > 0 {
		s.reorder.drop()
		s.reorder.dropped = true
	}
	s.store.account()
	c.exhausted, c.sink = unreadable || c.exhausted && s.memory.exhausted(), nil
	if unreadable {
		for _, p := range s.paths.up {
			if p.link != nil {
				p.in.spill() // Its link has been waiting for the pool.
			}
		}
		s.reader.tell()
	}
	c.reviewClearing()
	if s.store.starved && (s.receiver.unread.Len() == 0 || s.memory.plentiful()) {
		s.store.starved = false
	}
	if s.paths.anyHeld() {
		s.delay()
	}
	return unreadable
}

func (c *scarcity) reviewClearing() {
	s := c.stream
	awaitsAcks := s.sender.segments.len > 0 || s.sender.blocked
	switch {
	case !c.clearing && s.store.starved && s.paths.anyHeld() && awaitsAcks:
		c.clearing = true
		s.reader.tell() // One that is waiting says so.
	case !c.clearing || !s.store.starved && s.memory.plentiful():
		c.stopClearing()
	}
}

func (c *scarcity) stopClearing() {
	c.clearing = false
	c.stream.reorder.askAgain()
}
