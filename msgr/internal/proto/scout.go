package proto

import (
	"errors"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// A scout is a dial that authenticates, learns which process holds an address, and hangs
// up. A peer that dials in has only claimed its address, and has passed only the checks
// that we make of a client. So it gets what is sent to that address only once a scout
// has met the same process there.

// scoutRoute marks a scout's offer. No session has it.
const scoutRoute = 4

var errScouted = errors.New("the scout has met its peer")

// NewScout returns a scout's link, which fails when it is done. The peer must be of the
// type, unless that is zero.
func NewScout(config *Config, work *Workspace, now Time, peerType wire.EntityType) *Link {
	l := newLink(config, work, now)
	l.session, l.dialled = &Session{config: config, id: identity{route: scoutRoute, wantType: peerType}}, true
	return l
}

// FromScout reports whether an accepted link is a scout's, which is expected to hang up.
func (l *Link) FromScout() bool { return l.peer.Offer.Route == scoutRoute }

// Met reports whether a scout has found the peer, and with the same protection.
func (l *Link) Met(peer *Peer) bool {
	found := &l.peer
	return errors.Is(l.err, errScouted) && found.Identity == peer.Identity && found.Offer.Instance == peer.Offer.Instance &&
		found.Authenticated() == peer.Authenticated() && found.Mode == peer.Mode
}

// Doubts reports whether the session would take a link from a process that it has not
// met, and that no scout has looked for.
func (s *Session) Doubts(l *Link) bool {
	r := l.Request()
	return r.ident != nil && r.filing == shared && r.scouted != s && !s.id.sameProcess(l) && s.wrongFilings(l) == nil
}

// Scouted settles those doubts. A link whose peer the scout did not meet goes on to ask for
// a session of its own.
func (s *Session) Scouted(l, scout *Link) {
	r := l.Request()
	met := scout.Met(&l.peer) || s.id.sameProcess(l) // Its own dial may have got through meanwhile.
	r.scouted, r.ruledOut[shared] = s, !met
}
