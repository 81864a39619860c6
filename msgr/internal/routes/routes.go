// Package routes asks the kernel about this host's addresses. It sends no packet.
package routes

import (
	"net"
	"net/netip"
	"slices"
)

// Source returns the address that a socket to the peer is given if it asks for
// none, or zero if there is no route. It does not block.
func Source(peer netip.AddrPort) netip.Addr {
	conn, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(peer))
	if err != nil {
		return netip.Addr{}
	}
	defer conn.Close()
	return conn.LocalAddr().(*net.UDPAddr).AddrPort().Addr().Unmap()
}

// IsLocal reports whether ip is an address of this host. It does not block.
func IsLocal(ip netip.Addr) bool {
	conn, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.AddrPortFrom(ip, 0)))
	if err != nil {
		return false
	}
	_ = conn.Close()
	return true
}

// Neighbours reports whether two addresses lie in one subnet of this host, so that
// a peer's route back to one serves for the other. It may block.
func Neighbours(a, b netip.Addr) bool {
	assigned, _ := net.InterfaceAddrs() // With none, they do not.
	return slices.ContainsFunc(assigned, func(addr net.Addr) bool {
		subnet, err := netip.ParsePrefix(addr.String())
		return err == nil && subnet.Contains(a) && subnet.Contains(b)
	})
}
