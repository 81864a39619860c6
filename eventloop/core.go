package eventloop

import "time"

const (
	// shareInterval is how often a spinning loop offers its core to other
	// threads, one of which may be the peer that it is waiting for. Once an
	// offer is taken up, the loop makes one whenever it has nothing to do.
	shareInterval = 10 * time.Microsecond
	// An offer that is shorter than takenAfter was not taken up. A longer one may
	// only have been slow, so the kernel is asked, at most each shareInterval.
	takenAfter = 2 * time.Microsecond

	// An offer that lasts for a timeSlice went to a thread that only computes, and cost hundreds of round
	// trips. None is then made for as long again. If the next such offer comes within calmSlices, the host is
	// crowded, and the back-off grows by backoffGrowth.
	timeSlice     = time.Millisecond
	calmSlices    = 32
	backoffGrowth = 8
	maxBackoff    = time.Second
)

// A coreSharer decides when a spinning loop offers its core.
type coreSharer struct {
	lastOffer time.Duration
	offered   bool // in the last turn
	shared    bool // the last offer was taken up
	lastAsked time.Duration
	switches  int64 // the kernel's answer then

	backoff, crowdedUntil time.Duration
}

// offers reports whether to make an offer now.
func (c *coreSharer) offers(now time.Duration) bool {
	if c.offered = now >= c.crowdedUntil && (c.shared || now-c.lastOffer >= shareInterval); c.offered {
		c.lastOffer = now
	}
	return c.offered
}

// look notes the start of a turn, and so what became of an offer.
func (c *coreSharer) look(now time.Duration) {
	if !c.offered {
		return
	}
	pause := now - c.lastOffer
	switch c.offered = false; {
	case pause <= takenAfter:
		c.shared = false
	case !c.shared || now-c.lastAsked >= shareInterval:
		switches := coreSwitches()
		c.shared, c.switches, c.lastAsked = switches != c.switches, switches, now
	}
	if pause > timeSlice {
		if now-c.crowdedUntil > calmSlices*pause {
			c.backoff = 0
		}
		c.backoff = min(max(backoffGrowth*c.backoff, pause), maxBackoff)
		c.crowdedUntil = now + c.backoff
	}
}
