package proto

import (
	"fmt"
	"net/netip"
)

// This file lets a session that is dialled by a host name be the shared one with
// the name's address, for as long as the name stays there.

// A naming is a shared session's tie to a name. It is zero if there is none.
type naming struct {
	addr netip.AddrPort
	// route is what the session goes by if the name moves.
	route uint64
}

// GoByName says that the session, which is filed under addr, is dialled by a name
// that has just led there.
func (s *Session) GoByName(addr netip.AddrPort, route uint64) { s.id.naming = naming{addr, route} }

// Moved reports whether the session has followed its name away from its address,
// and must now be filed under its route.
func (s *Session) Moved() bool { return s.id.moved() }

func (id *identity) moved() bool { return id.named() && id.route != 0 }

func (id *identity) named() bool { return id.naming.route != 0 }

// followName comes before a dialler asks for a new session. If the name has led
// elsewhere, it asks for a dial that does not claim to be the shared one.
func (id *identity) followName(l *Link) error {
	if !id.named() || id.moved() || l.ends.Remote == id.naming.addr {
		return nil
	}
	id.route, id.own.Endpoint, id.peerRedials = id.naming.route, netip.AddrPort{}, false
	return fmt.Errorf("%w: the name has moved from %v to %v", ErrYielded, id.naming.addr, l.ends.Remote)
}
