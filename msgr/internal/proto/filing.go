package proto

import (
	"net/netip"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// This file decides which of a messenger's sessions an accepted link is for.
//
// The address that a peer gives is only a claim. Containers on two hosts may give
// the same one, and an authenticated peer may give another's. So a session is
// filed in one of three ways, each by more than the last:
//
//	shared   the peer's address                   our dials find it too
//	private  and its identity, route and target   only the peer finds it
//	apart    and its process                      its successor does not
//
// A link looks for a session that exists, from the last of these to the first,
// and a new one is filed in the first way that nothing has ruled out.

type filing uint8

const (
	shared filing = iota
	private
	apart
)

// A Key is what a messenger files a session under.
type Key struct {
	// Peer is the peer's address. Nonce is used only if that has no port, or
	// the session is filed apart: a listener that restarts with a new nonce
	// should find its old session, and reset it.
	Peer  netip.AddrPort
	Nonce wire.Nonce
	// The rest is zero for the shared session with a peer that listens.
	Route    uint64
	Inbound  bool
	Target   netip.AddrPort
	Identity string
	// Apart is set, with the peer's Instance, for a session of one process.
	Apart    bool
	Instance uint64
}

// claimants is what a session remembers of those who have given its peer's address.
type claimants struct {
	// host is where the peer's dial came from, if it was not that address.
	host netip.Addr
	// displaced is the instance of the process that the peer seemed to succeed.
	displaced uint64
}

// wrongFilings returns nil if the link is this session's. If it only has its key,
// it returns the filings that this rules out.
func (s *Session) wrongFilings(l *Link) []filing {
	switch r := l.Request(); {
	case r.filing == apart:
		return nil
	case r.ident != nil && s.id.hasNamesake(l, s.state == Open):
		return []filing{shared, private}
	case r.filing == shared && s.foreign(l):
		return []filing{shared}
	case r.filing == private && r.reconnect != nil && r.reconnect.ClientCookie != s.id.clientCookie:
		// When both ends dialled at once, the peer may have kept the other session.
		return []filing{private}
	default:
		return nil
	}
}

// foreign reports whether the link, for all that it claims the peer's address,
// must not touch the shared session.
func (s *Session) foreign(l *Link) bool {
	// A peer that will not dial back has filed this session privately, so a
	// new one from the same process is a second conn, and no reset of this one.
	second := l.Request().ident != nil && !s.id.peerRedials && s.id.sameProcess(l)
	return second || s.Moved() ||
		s.id.policy.Lossy && (s.id.opened || s.state != Standby) ||
		s.id.opened && s.id.peer.Identity != l.peer.Identity || s.id.peer.Authenticated() && !l.peer.Authenticated() ||
		s.id.own.Endpoint.IsValid() && s.id.own.Endpoint != l.Request().Target()
}

// hasNamesake reports whether the link is from another process that lives beside
// the peer, at the same address behind NAT, and is not its successor. It is if
// they come from different hosts, or if it returns after being displaced.
func (id *identity) hasNamesake(l *Link, open bool) bool {
	if !id.opened || l.peer.IsCeph() || id.sameProcess(l) {
		return false
	}
	host := l.Request().translatedHost()
	return l.peer.Offer.Instance == id.claimants.displaced ||
		host.IsValid() && id.claimants.host.IsValid() && host != id.claimants.host && open
}

func (id *identity) sameProcess(l *Link) bool {
	return id.opened && id.peer.Offer.Instance == l.peer.Offer.Instance && id.peer.Addr.Nonce == l.peer.Addr.Nonce
}

// noteClaimant records who is about to be granted the session.
func (id *identity) noteClaimant(l *Link) {
	id.claimants.host = l.Request().translatedHost()
	if id.opened && !id.sameProcess(l) {
		id.claimants.displaced = id.peer.Offer.Instance
	}
}
