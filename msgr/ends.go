package msgr

import (
	"net/netip"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// acceptedEnds names the ends of an accepted socket.
func (m *Messenger) acceptedEnds(info SocketInfo) proto.Ends {
	own := info.Local
	if m.config.Advertise.IsValid() {
		own = m.config.Advertise
	}
	return proto.Ends{
		Remote: onWire(info.Remote),
		Own:    wire.Addr{Type: wire.AddrMsgr2, Nonce: wire.Nonce(m.config.Nonce), Endpoint: onWire(own)},
	}
}

// dialledEnds names the ends of a dialled socket. A conn with a nonce of its own
// passes for a client that does not listen.
func (m *Messenger) dialledEnds(info SocketInfo, nonce wire.Nonce) proto.Ends {
	addrs := m.Addrs()
	if len(addrs) == 0 || nonce != m.clientNonce {
		own := wire.Addr{Type: wire.AddrAny, Nonce: nonce, Endpoint: onWire(netip.AddrPortFrom(info.Local.Addr(), 0))}
		return proto.Ends{Remote: onWire(info.Remote), Own: own}
	}
	if addrs[0].Addr().IsUnspecified() {
		addrs[0] = netip.AddrPortFrom(info.Local.Addr(), addrs[0].Port())
	}
	info.Local = addrs[0]
	return m.acceptedEnds(info)
}
