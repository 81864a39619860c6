package proto

import (
	"net/netip"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// Ends are the addresses of a link's socket.
type Ends struct {
	Remote netip.AddrPort
	// Own is our address as a peer would dial it, or with no port if we do
	// not listen.
	Own wire.Addr
	// Messenger is what Own would be on the shared conn. It is set for a dial.
	Messenger wire.Addr
}

// Peer is what a link has learnt of the other end.
type Peer struct {
	Type     wire.EntityType
	ID       int64
	Addr     wire.Addr
	Features wire.Features
	Identity string
	GlobalID uint64
	Method   wire.AuthMethod
	Mode     wire.Mode
	// Compression is zero if there is none.
	Compression wire.CompressionMethod
	// Offer is zero for Ceph.
	Offer wire.Offer
	// Linux marks the kernel's Ceph client. It hangs up on a keepalive, and
	// leaves out the numbers of messages that it has revoked.
	Linux bool

	// wantsAcks marks a peer that keeps its messages until we acknowledge them,
	// though the session is lossy at our end.
	wantsAcks bool
}

// IsCeph reports whether the peer speaks plain msgr2.1, with none of our extensions.
func (p *Peer) IsCeph() bool { return p.Offer.Version == 0 }

// Authenticated reports whether the peer has passed a method that verifies something.
func (p *Peer) Authenticated() bool { return p.Method > wire.MethodNone }
