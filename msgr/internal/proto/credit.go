package proto

import (
	"math"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/room"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// creditSteps is the part of the window in which credit goes back unasked.
const creditSteps = 4

// credit is the flow control of a peer that has ExtCredits and not ExtLevels. Each end has
// one window for the whole session, and answers need no place in it.
type credit struct {
	// What we have sent, and how much of that the peer has released: refunded <= spent.
	spent, refunded room.Load
	// What the peer has sent, how much of that we have released, and how much of that
	// we have told it of: reported <= released <= received.
	received, released, reported room.Load

	// wanted says that a message of ours waits, and asked that the peer knows.
	wanted, asked bool
	// peerWaits says that it wants to hear of the next release.
	peerWaits bool
}

var unlimited = room.Load{Bytes: math.MaxInt, Messages: math.MaxInt}

func loadOf(l wire.Load) room.Load {
	return room.Load{Bytes: int(min(l.Bytes, math.MaxInt)), Messages: int(min(l.Messages, math.MaxInt))}
}

// roomFor returns how much the peer would take, beginning with e.
func (c *credit) roomFor(peer *Peer, e *Envelope) room.Load {
	if !peer.Has(wire.ExtCredits) || e.Header.Kind.IsAnswer() {
		return unlimited
	}
	held := c.spent.Minus(c.refunded)
	left := loadOf(peer.Offer.Window).Minus(held)
	if first := room.One(e.firstSize()); held.Messages == 0 && !first.Within(left) {
		return first // One that is larger than the window passes alone.
	}
	return left
}

func (c *credit) spend(e *Envelope, l room.Load) {
	if !e.Header.Kind.IsAnswer() {
		c.spent = c.spent.Plus(l)
	}
}

func (c *credit) held() room.Load { return c.received.Minus(c.released) }

// due reports whether there is anything to say to the peer.
func (c *credit) due(window wire.Load) bool {
	owed, step := c.released.Minus(c.reported), loadOf(window).Div(creditSteps)
	return c.wanted && !c.asked || owed.Messages > 0 && (c.peerWaits || owed.Messages >= step.Messages || owed.Bytes >= step.Bytes)
}

func (c *credit) report(f *wire.Credit) {
	f.Released = wire.Load{Bytes: uint64(c.released.Bytes), Messages: uint64(c.released.Messages)}
	f.WantCredit = c.wanted && !c.asked
	c.peerWaits = c.peerWaits && c.released == c.reported
	c.reported, c.asked, c.wanted = c.released, c.asked || c.wanted, false
}

func (c *credit) hear(f *wire.Credit) error {
	released := loadOf(f.Released)
	if !c.refunded.Within(released) || !released.Within(c.spent) {
		return wire.Malformed("the peer has released %d messages of %d bytes, and was sent %d of %d",
			released.Messages, released.Bytes, c.spent.Messages, c.spent.Bytes)
	}
	if released != c.refunded {
		c.asked, c.wanted = false, false
	}
	c.refunded, c.peerWaits = released, c.peerWaits || f.WantCredit
	return nil
}
