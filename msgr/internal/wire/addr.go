package wire

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"net/netip"
)

// AddrType says which protocol an address is for.
type AddrType uint32

// The address types.
const (
	AddrMsgr1 AddrType = 1
	AddrMsgr2 AddrType = 2
	AddrAny   AddrType = 3 // a client that does not listen
)

// A Nonce tells apart the processes that have had one address.
type Nonce uint32

// Linux's address families, which Ceph uses on every platform.
const (
	familyIPv4 uint16 = 2
	familyIPv6 uint16 = 10
)

// Addr is Ceph's address of an entity.
type Addr struct {
	Type     AddrType
	Nonce    Nonce
	Endpoint netip.AddrPort
}

// String returns the address as Ceph writes it.
func (a Addr) String() string {
	prefix := map[AddrType]string{AddrMsgr1: "v1:", AddrMsgr2: "v2:"}[a.Type]
	return fmt.Sprintf("%s%v/%d", prefix, a.Endpoint, a.Nonce)
}

// Compare orders addresses as Ceph does, by the bytes of their fields. Both
// ends of a race must agree on it.
func (a Addr) Compare(b Addr) int {
	image := func(a Addr) []byte {
		var c codec
		u32(&c, &a.Type)
		u32(&c, &a.Nonce)
		sockaddr(&c, &a.Endpoint)
		return c.b
	}
	return bytes.Compare(image(a), image(b))
}

func addr(c *codec, a *Addr) {
	c.marker(1, "an address")
	c.versioned(func(c *codec) {
		u32(c, &a.Type)
		u32(c, &a.Nonce)
		c.sized(func(c *codec) { sockaddr(c, &a.Endpoint) })
	})
}

func addrs(c *codec, v *[]Addr) {
	c.marker(2, "a list of addresses")
	list(c, v, addr)
}

// sockaddr carries Linux's sockaddr_in or sockaddr_in6, or nothing at all.
func sockaddr(c *codec, endpoint *netip.AddrPort) {
	if c.parsing && len(c.b) == 0 || !c.parsing && !endpoint.IsValid() {
		return
	}
	family, ip := familyIPv6, endpoint.Addr().As16()
	if endpoint.Addr().Is4() {
		family = familyIPv4
	}
	var port [2]byte
	var unused [8]byte
	binary.BigEndian.PutUint16(port[:], endpoint.Port())
	u16(c, &family)
	c.fixed(port[:])
	switch family {
	case 0:
		return
	case familyIPv4:
		ip[10], ip[11] = 0xff, 0xff
		c.fixed(ip[12:])
		c.fixed(unused[:])
	case familyIPv6:
		c.fixed(unused[:4]) // The flow label.
		c.fixed(ip[:])
		c.fixed(unused[:4]) // The scope, which means nothing on another host.
	default:
		c.fail("an address has the unknown family %d", family)
	}
	if c.parsing {
		*endpoint = netip.AddrPortFrom(netip.AddrFrom16(ip).Unmap(), binary.BigEndian.Uint16(port[:]))
	}
}
