package msgr

import (
	"fmt"
	"net"
	"net/netip"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
)

// This file keeps a messenger whose Config says nothing of security to its own host.

// ErrInsecure means that an address is not a loopback one, and the Config does not say how
// to treat other hosts.
var ErrInsecure = proto.ErrInsecure

// InProcess reports whether a stack's sockets never leave the process, as those of
// msgrtest.Memory do not. A stack says so with a method InProcess() bool, and one that wraps
// others should pass their answer on. On such a stack any address is allowed, and the
// messenger's own pool is a Debug one.
func InProcess(stack Stack) bool {
	s, ok := stack.(interface{ InProcess() bool })
	return ok && s.InProcess()
}

// checkReach refuses an address that the messenger must neither listen on nor talk to.
func (m *Messenger) checkReach(addr netip.Addr) error {
	if m.loopbackOnly && !addr.Unmap().IsLoopback() {
		return fmt.Errorf("%v: %w", addr, ErrInsecure)
	}
	return nil
}

// checkListenAddr is checkReach for what can be told before an address is bound.
func (m *Messenger) checkListenAddr(addr string) error {
	host, _, err := net.SplitHostPort(addr)
	if err == nil && host == "" {
		return m.checkReach(netip.IPv4Unspecified())
	}
	if ip, err := netip.ParseAddr(host); err == nil {
		return m.checkReach(ip)
	}
	return nil
}

// checkDialAddr is checkReach for a dial, which takes the unspecified address for this host.
func (m *Messenger) checkDialAddr(addr netip.AddrPort) error {
	if !addr.IsValid() || addr.Addr().IsUnspecified() {
		return nil
	}
	return m.checkReach(addr.Addr())
}
