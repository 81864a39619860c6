package proto

import (
	"fmt"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// This file is the acceptor's half of opening a session.

// A request is what an accepted link has asked for. One of the two is set.
type request struct {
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

func (l *Link) handleRequest(frame wire.Control) (err error) {
	r := &request{target: l.ends.Own}
	ours := !l.peer.IsCeph()
	lossy := l.config.Policy(l.peer.Type).Lossy
	switch f := frame.(type) {
	case *wire.ClientIdent:
		r.ident, r.target = f, f.Target
		lossy = lossy || f.Flags&wire.FlagLossy != 0
		if err = l.checkTarget(f.Target); err != nil {
			return err
		}
		if missing := l.config.Required &^ f.Supported; missing != 0 {
			l.send(&wire.MissingFeatures{Missing: missing})
		}
		l.vet(f.ID)
		err = l.learnIdent(&f.Ident)
	case *wire.Reconnect:
		if r.reconnect = f; ours {
			r.target = l.peer.Offer.Target
		}
		l.peer.Addr, err = pickAddr(f.Addrs)
	default:
		return l.unexpected(wire.TagOf(frame))
	}
	// Nothing of a lossy session outlives its process, or is worth a race.
	r.ruledOut[shared], r.ruledOut[private] = lossy, lossy
	l.shake.request = r
	return err
}

// checkTarget refuses a client that wanted someone else. Our own clients may
// have come through NAT or a port forward, and need not know our nonce.
func (l *Link) checkTarget(target wire.Addr) error {
	own := l.ends.Own
	ok := target.Nonce == own.Nonce && target.Endpoint == own.Endpoint
	if !l.peer.IsCeph() {
		ok = target.Nonce == own.Nonce || target.Nonce == 0
	}
	if !ok {
		return fmt.Errorf("%w: the peer dialled %v, and this is %v", ErrIncompatible, target, own)
	}
	return nil
}

// NoSession answers a link that asked to resume a session that we do not have.
func (l *Link) NoSession() { l.answer(&wire.Reset{Full: true}) }

// answer turns a request down. The peer may make another on the same link.
func (l *Link) answer(f wire.Control) {
	l.shake.request = nil
	l.send(f)
}

// Accept decides on a link that is asking for this session. The link may be
// opened, answered or failed; if the session is not its own after all, or has
// ended, the link goes on asking.
func (s *Session) Accept(now Time, l *Link) {
	if l.phase == phaseFailed || s.state == Closed {
		return
	}
	r := l.shake.request
	switch wrong := s.wrongFilings(l); {
	case wrong != nil:
		for _, f := range wrong {
			r.ruledOut[f] = true
		}
	case r.ident == nil && s.id.opened && l.vet(s.id.peer.ID): // A reconnect does not repeat the name.
	case s.endIfWeaker(l) != nil:
	case r.ident != nil:
		s.acceptIdent(now, l, r)
	default:
		s.acceptReconnect(now, l, r.reconnect)
	}
}

// winsRace reports whether our dial, and not the peer's, should stand.
func (id *identity) winsRace(l *Link) bool {
	own := id.own
	if !own.Endpoint.IsValid() {
		own = l.ends.Own
	}
	return id.canDial() && l.peer.Addr.Compare(own) > 0
}

func (s *Session) acceptIdent(now Time, l *Link, r *request) {
	f := r.ident
	switch {
	case s.id.sameProcess(l) && f.GlobalSeq < s.id.peerGlobalSeq:
		l.Fail(now, fmt.Errorf("%w: the peer has dialled again since", ErrYielded))
	case s.id.opened && s.id.policy.Lossy:
		s.End(fmt.Errorf("%w: it has dialled again", ErrPeerRestart))
	case s.id.serverCookie != 0 && f.Cookie != s.id.clientCookie:
		s.forget()
		s.grant(now, l, r)
	case s.id.serverCookie == 0 && s.state == Dialling && s.id.winsRace(l):
		l.send(&wire.Wait{})
		l.Fail(now, ErrYielded)
	default:
		s.grant(now, l, r)
	}
}

// grant opens l as a new session, or as the same one again if the peer never
// had our answer.
func (s *Session) grant(now Time, l *Link, r *request) {
	f := r.ident
	ours := !l.peer.IsCeph()
	s.id.policy = s.config.Policy(l.peer.Type)
	s.id.policy.Lossy = s.id.policy.Lossy || f.Flags&wire.FlagLossy != 0
	s.id.own, s.id.target, s.id.inbound = l.ends.Own, l.peer.Addr, r.filing != shared
	s.id.clientCookie, s.id.peerGlobalSeq, s.id.connectSeq = f.Cookie, f.GlobalSeq, 0
	if ours {
		s.id.target.Nonce = 0 // So that a dial finds the peer's successor, and learns of the restart.
	}
	if s.id.serverCookie == 0 && s.Lossless() {
		s.id.serverCookie = s.config.newCookie()
	}
	s.id.confirmed = s.id.confirmed || !ours || s.id.policy.Lossy
	s.id.peerRedials = true
	s.id.noteClaim(l)

	answer := &wire.ServerIdent{Ident: s.ident(l, s.id.serverCookie)}
	if ours && s.id.canDial() {
		answer.Flags |= wire.FlagRedials
	}
	l.send(answer)
	s.open(now, l)
}

func (s *Session) acceptReconnect(now Time, l *Link, f *wire.Reconnect) {
	switch {
	case f.ClientCookie != s.id.clientCookie || s.id.policy.Lossy:
		l.NoSession()
	case s.id.serverCookie == 0:
		// The peer granted our dial, and its answer has not come. It is about
		// to drop those cookies, so the answer must not be believed.
		if s.link != nil {
			s.dropLink(ErrYielded)
			s.state, s.redial.at = Backoff, now+s.config.MinBackoff
		}
		l.answer(&wire.Reset{})
	case f.ServerCookie != s.id.serverCookie:
		l.NoSession()
	case f.GlobalSeq < s.id.peerGlobalSeq:
		l.answer(&wire.RetryGlobal{GlobalSeq: s.id.peerGlobalSeq})
	case f.ConnectSeq < s.id.connectSeq:
		l.answer(&wire.Retry{ConnectSeq: s.id.connectSeq})
	case f.ConnectSeq == s.id.connectSeq && s.id.winsRace(l):
		l.send(&wire.Wait{})
		l.Fail(now, ErrYielded)
		if s.link == nil {
			s.dial(now)
		}
	default:
		l.send(&wire.ReconnectOK{Received: s.Receiver.acks.received})
		if err := s.resume(now, l, f.Received); err != nil {
			l.Out().Reset()
			l.Fail(now, err)
			return
		}
		s.id.peerGlobalSeq, s.id.connectSeq = f.GlobalSeq, f.ConnectSeq
	}
}
