package proto

import (
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// An identity is all that says which session this is, and with whom.
type identity struct {
	policy Policy
	// peer is as of the last open link, and opened says that there has been one.
	peer   Peer
	opened bool

	// own and target name the two ends for as long as the session lives,
	// whatever addresses later sockets have.
	own, target wire.Addr
	route       uint64
	// wantType is the type of peer that a dial must find, or zero.
	wantType wire.EntityType
	// inbound marks a session that only the peer can find, so we never dial.
	inbound bool
	// peerRedials says that the peer will dial us if it has something to send.
	peerRedials bool
	claimants   claimants
	naming      naming

	clientCookie, serverCookie wire.Cookie
	// confirmed says that the peer is known to hold both cookies. Until then
	// we send it no message, so the cookies can be dropped with nothing lost.
	confirmed     bool
	announced     bool // the application has been told of these cookies' session
	connectSeq    wire.ConnectSeq
	peerGlobalSeq wire.GlobalSeq
}

func (id *identity) learnEnds(ends Ends) {
	if !id.own.Endpoint.IsValid() {
		id.own = ends.Own
		id.target.Type, id.target.Endpoint = wire.AddrMsgr2, ends.Remote
	}
}

// canDial reports whether it is for us to bring the session back. A server
// leaves that to the peer, unless it dialled a peer that will not.
func (id *identity) canDial() bool { return !id.inbound && (!id.policy.Server || !id.peerRedials) }

func (id *identity) dropCookies() {
	id.announced = id.announced && !id.confirmed
	id.clientCookie, id.serverCookie, id.confirmed = 0, 0, false
	id.connectSeq, id.peerGlobalSeq = 0, 0
}
