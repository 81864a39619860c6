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

// A claim is what a session remembers of those who have given its peer's address.
type claim struct {
	// host is where the peer's dial came from, if it was not that address.
	host netip.Addr
	// displaced is the instance of the process that the peer seemed to succeed.
	displaced uint64
}

// Target returns the address that an accepted link's peer set out to dial.
func (l *Link) Target() netip.AddrPort { return l.shake.request.target.Endpoint }

// AnswerAsTarget says that [Link.Target] is ours, though the socket arrived at
// another of our addresses. Call it before [Link.SessionKey].
func (l *Link) AnswerAsTarget() { l.ends.Own.Endpoint = l.Target() }

// SessionKey returns the key of the session that the link is asking for, and
// whether to make one if there is none. The driver passes in its table.
func (l *Link) SessionKey(exists func(Key) bool) (key Key, create bool) {
	r := l.shake.request
	r.ruledOut[shared] = r.ruledOut[shared] || !l.mayShare()
	for _, f := range []filing{apart, private, shared} {
		if !r.ruledOut[f] && exists(l.key(f)) {
			r.filing = f
			return l.key(f), false
		}
	}
	r.filing = shared
	for r.filing < apart && r.ruledOut[r.filing] {
		r.filing++
	}
	if r.ident == nil {
		return Key{Inbound: true}, false // No session has it.
	}
	return l.key(r.filing), true
}

func (l *Link) key(f filing) Key {
	peer := &l.peer
	if f == shared {
		return Key{Peer: peer.Addr.Endpoint}
	}
	key := Key{Peer: peer.Addr.Endpoint, Route: peer.Offer.Route, Inbound: true, Target: l.Target(), Identity: peer.Identity}
	if f == apart || key.Peer.Port() == 0 {
		key.Nonce = peer.Addr.Nonce
	}
	if f == apart {
		key.Apart, key.Instance = true, peer.Offer.Instance
	}
	return key
}

// mayShare reports whether our own dials to the peer's address would reach the
// same session at the other end.
func (l *Link) mayShare() bool {
	peer := &l.peer
	switch {
	case peer.Addr.Endpoint.Port() == 0, peer.Offer.Route != 0:
		return false
	case !peer.IsCeph() && peer.Offer.Instance == l.config.Instance:
		return false
	case l.shake.request.ident == nil:
		return true // A reconnect has cookies to show, and may come by any way.
	default:
		// Where peers are told apart by their credentials, one of them could
		// otherwise take what we send to another.
		return l.Target() == l.ends.Own.Endpoint && (peer.Identity == "" || !l.translatedHost().IsValid())
	}
}

// translatedHost returns where the socket comes from, unless that is the address
// that the peer claims.
func (l *Link) translatedHost() netip.Addr {
	if host := l.ends.Remote.Addr(); host != l.peer.Addr.Endpoint.Addr() {
		return host
	}
	return netip.Addr{}
}

// wrongFilings returns nil if the link is this session's. If it only has its key,
// it returns the filings that this rules out.
func (s *Session) wrongFilings(l *Link) []filing {
	switch r := l.shake.request; {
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
	second := l.shake.request.ident != nil && !s.id.peerRedials && s.id.sameProcess(l)
	return second || s.Moved() ||
		s.id.policy.Lossy && (s.id.opened || s.state != Standby) ||
		s.id.opened && s.id.peer.Identity != l.peer.Identity || s.id.peer.Authenticated() && !l.peer.Authenticated() ||
		s.id.own.Endpoint.IsValid() && s.id.own.Endpoint != l.Target()
}

// hasNamesake reports whether the link is from another process that lives beside
// the peer, at the same address behind NAT, and is not its successor. It is if
// they come from different hosts, or if it returns after being displaced.
func (id *identity) hasNamesake(l *Link, open bool) bool {
	if !id.opened || l.peer.IsCeph() || id.sameProcess(l) {
		return false
	}
	host := l.translatedHost()
	return l.peer.Offer.Instance == id.claim.displaced ||
		host.IsValid() && id.claim.host.IsValid() && host != id.claim.host && open
}

func (id *identity) sameProcess(l *Link) bool {
	return id.opened && id.peer.Offer.Instance == l.peer.Offer.Instance && id.peer.Addr.Nonce == l.peer.Addr.Nonce
}

// noteClaim records who is about to be granted the session.
func (id *identity) noteClaim(l *Link) {
	id.claim.host = l.translatedHost()
	if id.opened && !id.sameProcess(l) {
		id.claim.displaced = id.peer.Offer.Instance
	}
}
