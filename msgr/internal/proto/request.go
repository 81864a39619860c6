package proto

import (
	"fmt"
	"net/netip"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// A SessionRequest is what an accepted link has asked for.
type SessionRequest struct {
	link *Link
	// One of these two is set.
	ident     *wire.ClientIdent
	reconnect *wire.Reconnect
	target    wire.Addr
	// filing is that of the session in hand, and ruledOut those that cannot be
	// the link's.
	filing   filing
	ruledOut [apart + 1]bool
	// scouted is the session whose scout has looked for the link's peer.
	scouted *Session
}

// checkTarget refuses a client that wanted someone else. Our own clients may
// have come through NAT or a port forward, and need not know our nonce.
func (r *SessionRequest) checkTarget() error {
	l, own, target := r.link, r.link.ends.Own, r.target
	ok := target.Nonce == own.Nonce && target.Endpoint == own.Endpoint
	if !l.peer.IsCeph() {
		ok = target.Nonce == own.Nonce || target.Nonce == 0
	}
	if !ok {
		return fmt.Errorf("%w: the peer dialled %v, and this is %v", ErrIncompatible, target, own)
	}
	return nil
}

// Target returns the address that the peer set out to dial.
func (r *SessionRequest) Target() netip.AddrPort { return r.target.Endpoint }

// AnswerAsTarget says that Target is ours, though the socket arrived at
// another of our addresses. Call it before Key.
func (r *SessionRequest) AnswerAsTarget() { r.link.ends.Own.Endpoint = r.Target() }

// Key returns the key of the session that the link is asking for, and
// whether to make one if there is none. The driver passes in its table.
func (r *SessionRequest) Key(exists func(Key) bool) (key Key, create bool) {
	r.ruledOut[shared] = r.ruledOut[shared] || !r.mayShare()
	for _, f := range []filing{apart, private, shared} {
		if !r.ruledOut[f] && exists(r.key(f)) {
			r.filing = f
			return r.key(f), false
		}
	}
	r.filing = shared
	for r.filing < apart && r.ruledOut[r.filing] {
		r.filing++
	}
	if r.ident == nil {
		return Key{Inbound: true}, false // No session has it.
	}
	return r.key(r.filing), true
}

func (r *SessionRequest) key(f filing) Key {
	peer := &r.link.peer
	if f == shared {
		return Key{Peer: peer.Addr.Endpoint}
	}
	key := Key{Peer: peer.Addr.Endpoint, Route: peer.Offer.Route, Inbound: true, Target: r.Target(), Identity: peer.Identity}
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
func (r *SessionRequest) mayShare() bool {
	l, peer := r.link, &r.link.peer
	switch {
	case peer.Addr.Endpoint.Port() == 0, peer.Offer.Route != 0:
		return false
	case !peer.IsCeph() && peer.Offer.Instance == l.config.Instance:
		return false
	case r.ident == nil:
		return true // A reconnect has cookies to show, and may come by any way.
	default:
		// Where peers are told apart by their credentials, one of them could
		// otherwise take what we send to another.
		return r.Target() == l.ends.Own.Endpoint && (peer.Identity == "" || !r.translatedHost().IsValid())
	}
}

// translatedHost returns where the socket comes from, unless that is the address
// that the peer claims.
func (r *SessionRequest) translatedHost() netip.Addr {
	l := r.link
	if host := l.ends.Remote.Addr(); host != l.peer.Addr.Endpoint.Addr() {
		return host
	}
	return netip.Addr{}
}

// NoSession answers a link that asked to resume a session that we do not have.
func (r *SessionRequest) NoSession() { r.turnDown(&wire.Reset{Full: true}) }

// turnDown answers the request. The peer may make another on the same link.
func (r *SessionRequest) turnDown(f wire.Control) {
	r.link.handshake.request = nil
	r.link.send(f)
}
