package proto

import (
	"fmt"
	"slices"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// This file is the dialler's half of opening a session.

// requestOn requests the session on a link that has authenticated.
func (s *Session) requestOn(l *Link) error {
	if s.id.route == scoutRoute {
		return errScouted
	}
	if err := s.endIfWeaker(l); err != nil {
		return err
	}
	if s.id.opened && l.peer.Identity != s.id.peer.Identity {
		return s.meetStranger(l)
	}
	if s.id.serverCookie != 0 {
		s.requestResume(l, 0)
		return nil
	}
	if err := s.id.followName(l); err != nil {
		return err
	}
	// A Ceph MDS keeps even a lossy client's session, and needs a cookie to tell
	// a new conn from the last one.
	if s.id.clientCookie == 0 && (s.Lossless() || l.peer.IsCeph()) {
		s.id.clientCookie = s.config.newCookie()
	}
	l.send(&wire.ClientIdent{Ident: s.ident(l, s.id.clientCookie), Target: s.id.target})
	return nil
}

// meetStranger deals with a dial that has reached another identity than the
// session's. Nothing queued may go to it. The same process may only be between
// credentials, but another has taken the peer's place for good.
func (s *Session) meetStranger(l *Link) error {
	change := fmt.Sprintf("the session is with %q, and its address now answers as %q", s.id.peer.Identity, l.peer.Identity)
	if !l.peer.IsCeph() && l.peer.Offer.Instance == s.id.peer.Offer.Instance {
		return fmt.Errorf("%w: %s", ErrAuth, change)
	}
	err := fmt.Errorf("%w: %s", ErrPeerRestart, change)
	s.End(err)
	return err
}

func (s *Session) requestResume(l *Link, above wire.GlobalSeq) {
	s.id.connectSeq++
	l.send(&wire.Reconnect{
		Addrs: s.id.addrs(l), ClientCookie: s.id.clientCookie, ServerCookie: s.id.serverCookie,
		GlobalSeq: s.config.NextGlobalSeq(above), ConnectSeq: s.id.connectSeq, Received: s.Receiver.acks.received,
	})
}

func (s *Session) ident(l *Link, cookie wire.Cookie) wire.Ident {
	c := s.config
	ident := wire.Ident{
		Addrs: s.id.addrs(l), ID: c.ID, GlobalSeq: c.NextGlobalSeq(0),
		Supported: c.Features, Required: c.Required, Cookie: cookie,
	}
	if c.ID < 0 && l.dialled && l.peer.GlobalID != 0 {
		ident.ID = int64(l.peer.GlobalID) // Ceph's clients are named by their monitor.
	}
	if s.id.policy.Lossy {
		ident.Flags |= wire.FlagLossy
	}
	return ident
}

func (s *Session) handleReply(now Time, l *Link, frame wire.Control) error {
	resuming := s.id.serverCookie != 0
	switch f := frame.(type) {
	case *wire.Wait:
		// The peer's own dial should arrive before this backoff is over.
		s.redial.backoff = max(s.redial.backoff, s.config.MinBackoff)
		return ErrYielded
	case *wire.MissingFeatures:
		return missingFeatures("this end", f.Missing)
	case *wire.AuthBadMethod:
		return refusedBy(f)
	case *wire.ServerIdent:
		if l.handshake.vetBefore(f, f.ID) {
			return nil
		}
		if !resuming {
			return s.handleServerIdent(now, l, f)
		}
	case *wire.ReconnectOK:
		if l.handshake.vetBefore(f, s.id.peer.ID) {
			return nil
		}
		if resuming {
			return s.resume(now, l, f.Received)
		}
	case *wire.Retry:
		if resuming {
			s.id.connectSeq = max(s.id.connectSeq, f.ConnectSeq)
			s.requestResume(l, 0)
			return nil
		}
	case *wire.RetryGlobal:
		if resuming {
			s.requestResume(l, f.GlobalSeq)
			return nil
		}
	case *wire.Reset:
		if resuming {
			s.handleReset(l, f.Full)
			return s.requestOn(l)
		}
	}
	return l.unexpected(wire.TagOf(frame))
}

func (s *Session) handleReset(l *Link, full bool) {
	// A Ceph peer that never saw the session open has had none of what we sent
	// it, so that goes again. But Ceph also answers so after a restart, for
	// some policies, which shows if anything has got through.
	if !full && l.peer.IsCeph() && s.Receiver.acks.received == 0 && s.Sender.acked == 0 {
		s.id.confirmed = false
	}
	s.forget()
}

func (s *Session) handleServerIdent(now Time, l *Link, f *wire.ServerIdent) error {
	ours := !l.peer.IsCeph()
	isTarget := func(a wire.Addr) bool { return a.Endpoint == s.id.target.Endpoint && a.Nonce == s.id.target.Nonce }
	if !ours && !slices.ContainsFunc(f.Addrs, isTarget) {
		return fmt.Errorf("%w: we dialled %v, and the peer says that it is %v", ErrIncompatible, s.id.target, f.Addrs)
	}
	if err := l.handshake.learnIdent(&f.Ident); err != nil {
		return err
	}
	// The server decides, though none can make a session last that we would drop.
	serverIsLossy := f.Flags&wire.FlagLossy != 0
	s.id.policy.Lossy = s.id.policy.Lossy || serverIsLossy
	l.peer.wantsAcks = !serverIsLossy
	if s.Lossless() {
		if f.Cookie == 0 {
			return wire.Malformed("a lossless %v frame has no cookie", wire.TagServerIdent)
		}
		s.id.serverCookie = f.Cookie
	}
	s.id.peerGlobalSeq, s.id.confirmed = f.GlobalSeq, true
	s.id.peerRedials = !ours || f.Flags&wire.FlagRedials != 0
	s.open(now, l)
	return nil
}

// resume opens l and replays what the peer lacks.
func (s *Session) resume(now Time, l *Link, received wire.Seq) error {
	if received < s.Sender.acked {
		return wire.Malformed("the peer resumes after message %d, and has acknowledged %d", received, s.Sender.acked)
	}
	if err := s.Sender.acknowledged(received); err != nil {
		return err
	}
	// A reconnect does not repeat the ident.
	l.peer.ID, l.peer.Addr, l.peer.Features, l.peer.Linux = s.id.peer.ID, s.id.peer.Addr, s.id.peer.Features, s.id.peer.Linux
	s.id.confirmed = true
	s.open(now, l)
	return nil
}
