package proto

import (
	"fmt"
	"slices"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// This file is the acceptor's half of opening a session.

// Accept decides on a link that is asking for this session. The link may be
// opened, answered or failed; if the session is not its own after all, or has
// ended, the link goes on asking.
func (s *Session) Accept(now Time, l *Link) {
	if l.phase == phaseFailed || s.state == Closed {
		return
	}
	r := l.Request()
	switch wrong := s.wrongFilings(l); {
	case wrong != nil:
		for _, f := range wrong {
			r.ruledOut[f] = true
		}
	case r.ident == nil && s.id.opened && l.auth.vet(s.id.peer.ID): // A reconnect does not repeat the name.
	case s.endIfWeaker(l) != nil:
	case r.ident != nil:
		s.acceptIdent(now, l, r)
	default:
		s.acceptReconnect(now, l, r)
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

func (s *Session) acceptIdent(now Time, l *Link, r *SessionRequest) {
	f := r.ident
	switch {
	case s.id.sameProcess(l) && f.GlobalSeq < s.id.peerGlobalSeq:
		l.Fail(now, fmt.Errorf("%w: the peer has dialled again since", ErrYielded))
	case s.id.opened && s.id.policy.Lossy:
		s.End(fmt.Errorf("%w: it has dialled again", ErrPeerRestart))
	case s.id.serverCookie != 0 && f.Cookie != s.id.clientCookie:
		s.forget()
		s.openAsNew(now, l, r)
	case s.id.serverCookie == 0 && s.state == Dialling && s.id.winsRace(l):
		l.send(&wire.Wait{})
		l.Fail(now, ErrYielded)
	default:
		s.openAsNew(now, l, r)
	}
}

// openAsNew opens l as a new session, or as the same one again if the peer never
// had our answer.
func (s *Session) openAsNew(now Time, l *Link, r *SessionRequest) {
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
	s.id.noteClaimant(l)

	ident := &wire.ServerIdent{Ident: s.ident(l, s.id.serverCookie)}
	if ours && s.id.canDial() {
		ident.Flags |= wire.FlagRedials
	}
	l.send(ident)
	s.open(now, l)
}

func (s *Session) acceptReconnect(now Time, l *Link, r *SessionRequest) {
	switch f := r.reconnect; {
	case f.ClientCookie != s.id.clientCookie || s.id.policy.Lossy:
		r.NoSession()
	case s.id.serverCookie == 0:
		// The peer accepted our dial, and its answer has not come. It is about
		// to drop those cookies, so the answer must not be believed.
		if s.link != nil {
			s.dropLink(ErrYielded)
			s.state, s.redial.at = Backoff, now+s.config.MinBackoff
		}
		r.turnDown(&wire.Reset{})
	case f.ServerCookie != s.id.serverCookie:
		r.NoSession()
	case f.GlobalSeq < s.id.peerGlobalSeq:
		r.turnDown(&wire.RetryGlobal{GlobalSeq: s.id.peerGlobalSeq})
	case f.ConnectSeq < s.id.connectSeq:
		r.turnDown(&wire.Retry{ConnectSeq: s.id.connectSeq})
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

// endIfWeaker ends a session that a link would protect less well than its last one did,
// since what is queued was sent in that trust. It returns the cause.
func (s *Session) endIfWeaker(l *Link) error {
	was, is := &s.id.peer, &l.peer
	rank := func(p *Peer) int {
		return slices.IndexFunc(s.config.Methods, func(m Method) bool { return m.ID == p.Method })
	}
	// When the same process dials back, the method is its choice, and need not be ours.
	fellBack := rank(is) > rank(was) && (l.dialled || !s.id.sameProcess(l))
	weaker := was.Mode == wire.ModeSecure && is.Mode != wire.ModeSecure || was.Authenticated() && (fellBack || !is.Authenticated())
	if !weaker {
		return nil
	}
	err := fmt.Errorf("%w: it had %v in %v mode, and now has only %v in %v mode", ErrPeerRestart, was.Method, was.Mode, is.Method, is.Mode)
	s.End(err)
	return err
}
