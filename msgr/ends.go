package msgr

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/dial"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/routes"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// This file names the two ends of a session. The names are the addresses that
// the application gave to Listen and Connect, since a socket's own may be those
// of whichever path happened to open it.

// acceptedEnds names the ends of an accepted socket.
func (m *Messenger) acceptedEnds(info SocketInfo) proto.Ends {
	return proto.Ends{Remote: dial.OnWire(info.Remote), Own: m.listenerAddr(info.Local)}
}

// listenerAddr returns how peers know a listener of ours.
func (m *Messenger) listenerAddr(bound netip.AddrPort) wire.Addr {
	return wire.Addr{Type: wire.AddrMsgr2, Nonce: wire.Nonce(m.config.Nonce), Endpoint: dial.OnWire(cmp.Or(m.config.Advertise, bound))}
}

// answerAsDialled lets an accepted link go by the address that its peer set out
// to dial, if that is another of ours than the one that it arrived at.
func (m *Messenger) answerAsDialled(link *proto.Link, info SocketInfo) {
	target, arrival := link.Request().Target(), dial.OnWire(info.Local)
	// Another host's loopback address is not ours, however alike they look.
	elsewhere := target.Addr().IsLoopback() && !arrival.Addr().IsLoopback()
	if target != arrival && !elsewhere && !m.config.Advertise.IsValid() && m.listensOn(target) {
		link.Request().AnswerAsTarget()
	}
}

func (m *Messenger) listensOn(addr netip.AddrPort) bool {
	return slices.ContainsFunc(m.Addrs(), func(bound netip.AddrPort) bool {
		wildcard := bound.Addr().IsUnspecified() && bound.Port() == addr.Port()
		return dial.OnWire(bound) == addr || wildcard && routes.IsLocal(addr.Addr())
	})
}

// dialledEnds names the ends of a socket that was dialled to target. A conn with a
// nonce of its own passes for a client that does not listen.
func (m *Messenger) dialledEnds(info SocketInfo, target string, nonce wire.Nonce) proto.Ends {
	ends := proto.Ends{Remote: dial.OnWire(info.Remote)}
	if literal, err := netip.ParseAddrPort(target); err == nil && !literal.Addr().IsUnspecified() {
		ends.Remote = dial.OnWire(literal)
	}
	local, addrs := cmp.Or(info.Origin, info.Local.Addr()), m.Addrs()
	asClient := func(nonce wire.Nonce) wire.Addr {
		return wire.Addr{Type: wire.AddrAny, Nonce: nonce, Endpoint: dial.OnWire(netip.AddrPortFrom(local, 0))}
	}
	switch {
	case len(addrs) == 0:
		ends.Messenger = asClient(m.clientNonce)
	case addrs[0].Addr().IsUnspecified():
		ends.Messenger = m.listenerAddr(netip.AddrPortFrom(local, addrs[0].Port()))
	default:
		ends.Messenger = m.listenerAddr(addrs[0])
	}
	ends.Own = ends.Messenger
	if nonce != m.clientNonce {
		ends.Own = asClient(nonce)
	}
	return ends
}

// dialStream starts to connect to the conn's peer.
func (c *Conn) dialStream(handler SocketHandler) ConnectedSocket {
	m, loop := c.messenger, c.worker.loop
	to := m.dialTo(c.dialTarget())
	if _, err := netip.ParseAddrPort(to.Addr); err == nil {
		return m.network.Dial(loop, to, handler)
	}
	d := &nameDial{
		network: m.network, loop: loop, target: to, handler: handler,
		banner: m.protocol.Banner(), last: c.Stats().Socket.Remote, spread: !c.driver.session.Lossless(),
	}
	if name := c.name.Load(); name != nil && !c.driver.session.Moved() {
		d.last = name.addr
	}
	d.start()
	return d
}

func (m *Messenger) dialTo(addr string) DialTarget {
	return DialTarget{Addr: addr, Source: m.config.Source, PreferredSource: m.claimedHost(), Timeout: m.config.HandshakeTimeout}
}

// claimedHost returns the address that our dials should come from, if any: an
// authenticated peer shares a conn only with the host that we claim to be.
func (m *Messenger) claimedHost() netip.Addr {
	addrs := m.Addrs()
	if len(m.config.Auth) == 0 || len(addrs) == 0 {
		return netip.Addr{}
	}
	if host := cmp.Or(m.config.Advertise, addrs[0]).Addr(); !host.IsUnspecified() {
		return host
	}
	return netip.Addr{}
}
