//go:build linux

package ibverbs

// #include "shim.h"
import "C"

import (
	"encoding/binary"
	"net"
	"net/netip"
	"strconv"
	"syscall"
	"unsafe"
)

// rdma_cm keeps an address of either family in a sockaddr_in6.

func toSockaddr(addr netip.AddrPort) (storage C.struct_sockaddr_in6) {
	port := swapOrder(addr.Port())
	switch ip := addr.Addr().Unmap(); {
	case ip.Is4():
		*(*syscall.RawSockaddrInet4)(unsafe.Pointer(&storage)) = syscall.RawSockaddrInet4{Family: syscall.AF_INET, Port: port, Addr: ip.As4()}
	case ip.Is6():
		*(*syscall.RawSockaddrInet6)(unsafe.Pointer(&storage)) = syscall.RawSockaddrInet6{
			Family: syscall.AF_INET6, Port: port, Addr: ip.As16(), Scope_id: zoneIndex(ip.Zone()),
		}
	}
	return storage
}

func fromSockaddr(storage *C.struct_sockaddr_in6) netip.AddrPort {
	switch storage.sin6_family {
	case syscall.AF_INET:
		raw := (*syscall.RawSockaddrInet4)(unsafe.Pointer(storage))
		return netip.AddrPortFrom(netip.AddrFrom4(raw.Addr), swapOrder(raw.Port))
	case syscall.AF_INET6:
		raw := (*syscall.RawSockaddrInet6)(unsafe.Pointer(storage))
		ip := netip.AddrFrom16(raw.Addr).Unmap()
		if ip.IsLinkLocalUnicast() && raw.Scope_id != 0 {
			ip = ip.WithZone(zoneName(int(raw.Scope_id)))
		}
		return netip.AddrPortFrom(ip, swapOrder(raw.Port))
	}
	return netip.AddrPort{}
}

// swapOrder converts between the host's byte order and the network's.
func swapOrder(n uint16) uint16 {
	var bytes [2]byte
	binary.BigEndian.PutUint16(bytes[:], n)
	return binary.NativeEndian.Uint16(bytes[:])
}

func zoneName(index int) string {
	if link, err := net.InterfaceByIndex(index); err == nil {
		return link.Name
	}
	return strconv.Itoa(index)
}
