package dial

import (
	"errors"
	"fmt"
	"hash/fnv"
	"net"
	"net/netip"
	"strconv"
	"strings"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// An Address is one that a user wrote.
type Address struct {
	HostPort string
	Literal  netip.AddrPort // zero if the host is a name
	Nonce    wire.Nonce
	PeerType wire.EntityType // zero if any will do
}

// Parse reads "host:port", or one of Ceph's forms: "v2:host:port/nonce",
// or a list of those in brackets, of which it takes the first for msgr2.
func Parse(text string) (Address, error) {
	a, err := parseAddressList(strings.TrimSpace(text))
	if err != nil {
		return Address{}, fmt.Errorf("msgr: address %q: %w", text, err)
	}
	return a, nil
}

func parseAddressList(text string) (Address, error) {
	// A lone IPv6 address starts with a bracket too, but ends with its port.
	listed := strings.HasPrefix(text, "[") && strings.HasSuffix(text, "]")
	if listed {
		text = text[1 : len(text)-1]
	}
	if !listed && strings.Contains(text, ",") || strings.Contains(text, "[v") {
		return Address{}, errors.New("it lists several addresses, and a conn has one peer")
	}
	for entry := range strings.SplitSeq(text, ",") {
		entry = strings.TrimSpace(entry)
		prefix, rest, _ := strings.Cut(entry, ":")
		if !strings.Contains(rest, ":") {
			prefix = "" // It is a host's name.
		}
		switch prefix {
		case "v1":
		case "v2", "any":
			return parseOneAddress(rest)
		default:
			return parseOneAddress(entry)
		}
	}
	return Address{}, fmt.Errorf("%w: %w", proto.ErrIncompatible, wire.ErrMsgr1)
}

func parseOneAddress(text string) (a Address, err error) {
	text, nonce, hasNonce := strings.Cut(text, "/")
	host, port, err := net.SplitHostPort(text)
	if err != nil || port == "" {
		return a, errors.New("it is not host:port, [IPv6]:port or v2:host:port/nonce")
	}
	if hasNonce {
		n, err := strconv.ParseUint(nonce, 10, 32)
		if err != nil {
			return a, fmt.Errorf("the nonce %q is not a 32-bit number", nonce)
		}
		a.Nonce = wire.Nonce(n)
	}
	n, err := strconv.ParseUint(port, 10, 16)
	if err != nil || n == 0 {
		return a, fmt.Errorf("the port %q is not a number from 1 to 65535", port)
	}
	if host == "" {
		host = "localhost"
	}
	a.HostPort = net.JoinHostPort(host, port)
	if ip, err := netip.ParseAddr(host); err == nil {
		a.Literal = Unmap(netip.AddrPortFrom(ip, uint16(n)))
		a.HostPort = a.Literal.String()
	}
	return a, nil
}

// Key returns where the shared conn to the address is filed.
func (a Address) Key() proto.Key {
	if a.Literal.IsValid() && a.Literal.Addr().Zone() == "" {
		return proto.Key{Peer: a.Literal}
	}
	return a.RouteKey()
}

// RouteKey files a conn that no peer's dial can find, as a name's is, since that may resolve
// to anything. It is the same after a restart.
func (a Address) RouteKey() proto.Key {
	hash := fnv.New64a()
	hash.Write([]byte(strings.ToLower(a.HostPort)))
	return proto.Key{Route: hash.Sum64() | 1}
}

// Unmap returns an IPv4 address as one, though it was written as IPv6.
func Unmap(a netip.AddrPort) netip.AddrPort { return netip.AddrPortFrom(a.Addr().Unmap(), a.Port()) }

// OnWire returns a socket's address as it reads after a trip through a frame.
func OnWire(a netip.AddrPort) netip.AddrPort {
	return netip.AddrPortFrom(a.Addr().Unmap().WithZone(""), a.Port())
}
