package rdma

import (
	"errors"
	"net/netip"
	"time"

	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/lobby"
)

const (
	// A dialler has stepTime for its record or its greeting, and as long for each offer.
	stepTime = 10 * time.Second
	// maxHandshakes bounds those in progress on one listener. Past it, a newcomer
	// takes the place of the oldest.
	maxHandshakes = 2048
)

// A listener is what the two ways of setting up have in common at a listening end.
type listener struct {
	network *Network
	accept  func(msgr.ConnectedSocket)
	lobby   *lobby.Lobby
}

func (n *Network) newListener(accept func(msgr.ConnectedSocket)) listener {
	return listener{
		network: n, accept: accept,
		lobby: lobby.New(n.host.Loops.Loops(), lobby.Limits{Places: maxHandshakes, Timeout: stepTime}),
	}
}

func (l *listener) logFailure(peer netip.AddrPort, err error) {
	event := l.network.host.Logger.Warn
	switch {
	case errors.Is(err, lobby.ErrClosed):
		return
	case errors.Is(err, errHungUp):
		event = l.network.host.Logger.Debug // The dialler knows why, and has told its user.
	}
	event().Err(err).Stringer("peer", peer).Msg("rdma: set-up failed")
}
