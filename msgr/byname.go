package msgr

import (
	"context"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"time"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
)

// This file lets authenticated lossless peers that dial each other by name share
// one conn. It is filed under the name's address, where the peer's own dial finds
// it, and still dials by the name.

// lookUpTime bounds how long Connect waits to learn a name's address.
const lookUpTime = 500 * time.Millisecond

// A connName is the name that a shared conn goes by. It never changes once set.
type connName struct {
	hostPort string
	key      proto.Key      // where the name's own conn would be filed
	addr     netip.AddrPort // where the name led
}

// dialShared returns the conn to an address that all callers share.
func (m *Messenger) dialShared(a address) (*Conn, error) {
	key := a.key()
	if a.literal.IsValid() || !m.mayShareByName() {
		return m.dial(a, key, m.clientNonce)
	}
	m.mu.Lock()
	c := m.findNameLocked(key)
	m.mu.Unlock()
	if c != nil {
		return c, nil
	}
	name := &connName{hostPort: a.hostPort, key: key, addr: m.soleAddress(a.hostPort)}

	m.mu.Lock()
	defer m.mu.Unlock()
	shared := proto.Key{Peer: name.addr}
	switch c, atAddress := m.findNameLocked(key), m.byKey[shared]; {
	case c != nil:
		return c, nil
	case !name.addr.IsValid(), atAddress != nil && atAddress.name.Load() != nil:
		return m.connLocked(key, m.startDial(a, key, m.clientNonce))
	}
	c, err := m.connLocked(shared, m.startDial(a, shared, m.clientNonce))
	if err == nil {
		m.byName[key] = c
		c.name.Store(name)
		c.worker.loop.Post(func() { c.driver.session.GoByName(name.addr, key.Route) })
	}
	return c, err
}

func (m *Messenger) findNameLocked(key proto.Key) *Conn {
	if c := m.byName[key]; c != nil {
		return c
	}
	return m.byKey[key]
}

// mayShareByName asks for authentication, since an address may pass to another
// host, and then only an identity tells the two apart.
func (m *Messenger) mayShareByName() bool {
	c := &m.config
	peers := c.Policy == LosslessPeer || slices.Contains(slices.Collect(maps.Values(c.Policies)), LosslessPeer)
	return peers && len(c.Auth) > 0 && !c.Loop.Portable
}

// soleAddress returns a name's address in our listener's family, or zero if it has
// not exactly one, or that cannot be learnt at once.
func (m *Messenger) soleAddress(hostPort string) netip.AddrPort {
	own := m.Addrs()
	if len(own) == 0 || caller() == onLoop {
		return netip.AddrPort{}
	}
	ctx, cancel := context.WithTimeout(context.Background(), lookUpTime)
	defer cancel()
	host, digits, _ := net.SplitHostPort(hostPort) // It has been parsed before.
	port, _ := strconv.ParseUint(digits, 10, 16)
	ips, _ := net.DefaultResolver.LookupNetIP(ctx, "ip", host) // The dial reports a failure.
	if bound := own[0].Addr(); bound != netip.IPv6Unspecified() {
		ips = slices.DeleteFunc(ips, func(ip netip.Addr) bool { return ip.Unmap().Is4() != bound.Is4() })
	}
	if len(ips) != 1 {
		return netip.AddrPort{}
	}
	return onWire(netip.AddrPortFrom(ips[0], uint16(port)))
}

// dialTarget returns the "host:port" that the conn dials.
func (c *Conn) dialTarget() string {
	if name := c.name.Load(); name != nil {
		return name.hostPort
	}
	return c.target
}

// refileIfMoved takes a conn that has followed its name from under its old address.
func (m *Messenger) refileIfMoved(c *Conn) {
	if !c.driver.session.Moved() {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if key := c.name.Load().key; m.byName[key] == c {
		delete(m.byName, key)
		delete(m.byKey, c.key)
		c.key, m.byKey[key] = key, c
	}
}
