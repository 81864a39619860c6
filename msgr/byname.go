package msgr

import (
	"context"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strconv"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/dial"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
)

// This file is Connect for a messenger that authenticates. What a dial verifies depends on
// the name or address that it is given, so a conn goes by only one of those. It is filed under
// the address where it can be, so that a lossless peer's own dial finds it.

// A connName is what Connect was given for a conn. It never changes once set.
type connName struct {
	dial.Address
	key  proto.Key      // where a conn of its own would be filed
	addr netip.AddrPort // where it led, or zero
}

func (m *Messenger) authenticates() bool {
	return slices.ContainsFunc(m.config.Auth, func(a Auth) bool { return a.Method() != methodNone })
}

// dialShared returns the conn to an address that all callers share.
func (m *Messenger) dialShared(a dial.Address) (*Conn, error) {
	if !m.authenticates() {
		m.mu.Lock()
		defer m.mu.Unlock()
		return m.sharedLocked(a, a.Key(), nil)
	}
	key := a.RouteKey()
	m.mu.Lock()
	c := m.findNameLocked(key)
	m.mu.Unlock()
	if c != nil {
		return c, nil
	}

	ctx, cancel := context.WithTimeout(context.Background(), scoutTime)
	defer cancel()
	name := &connName{Address: a, key: key, addr: a.Key().Peer}
	if !a.Literal.IsValid() && m.mayShareByName() {
		name.addr = m.soleAddress(ctx, a.HostPort)
	}
	atAddress := proto.Key{Peer: name.addr}

	m.mu.Lock()
	defer m.mu.Unlock()
	if accepted := m.byKey[atAddress]; accepted != nil && accepted.name.Load() == nil && caller() != onLoop {
		m.mu.Unlock()
		accepted.nameIfThere(ctx, name)
		m.mu.Lock()
	}
	switch c := m.findNameLocked(key); {
	case c != nil:
		return c, nil
	case !name.addr.IsValid() || m.byKey[atAddress] != nil:
		return m.sharedLocked(a, key, nil)
	}
	return m.sharedLocked(a, atAddress, func(c *Conn) { m.nameLocked(c, name) })
}

// nameIfThere gives the name to a conn that the peer dialled, if a scout finds that peer there.
func (c *Conn) nameIfThere(ctx context.Context, name *connName) {
	m, done := c.messenger, make(chan struct{})
	c.worker.loop.Post(func() {
		if c.driver.ended() {
			close(done)
			return
		}
		c.sendScout(name.HostPort, name.PeerType, func(scout *proto.Link) {
			defer close(done)
			m.mu.Lock()
			defer m.mu.Unlock()
			if scout.Met(c.driver.session.Peer()) && !c.driver.ended() && c.name.Load() == nil && m.findNameLocked(name.key) == nil {
				m.nameLocked(c, name)
			}
		})
	})
	select {
	case <-done:
	case <-ctx.Done():
	}
}

// nameLocked is called on the conn's loop, or before the conn has been given to it.
func (m *Messenger) nameLocked(c *Conn, name *connName) {
	m.byName[name.key] = c
	c.name.Store(name)
	if !name.Literal.IsValid() {
		c.driver.session.GoByName(name.addr, name.key.Route)
	}
}

func (m *Messenger) findNameLocked(key proto.Key) *Conn {
	if c := m.byName[key]; c != nil {
		return c
	}
	return m.byKey[key]
}

func (m *Messenger) mayShareByName() bool {
	c := &m.config
	peers := c.Policy == LosslessPeer || slices.Contains(slices.Collect(maps.Values(c.Policies)), LosslessPeer)
	return peers && !c.Loop.Portable
}

// soleAddress returns a name's address in our listener's family, or zero if it has
// not exactly one, or that cannot be learnt at once.
func (m *Messenger) soleAddress(ctx context.Context, hostPort string) netip.AddrPort {
	own := m.Addrs()
	if len(own) == 0 || caller() == onLoop {
		return netip.AddrPort{}
	}
	host, digits, _ := net.SplitHostPort(hostPort) // It has been parsed before.
	port, _ := strconv.ParseUint(digits, 10, 16)
	ips, _ := net.DefaultResolver.LookupNetIP(ctx, "ip", host) // The dial reports a failure.
	if bound := own[0].Addr(); bound != netip.IPv6Unspecified() {
		ips = slices.DeleteFunc(ips, func(ip netip.Addr) bool { return ip.Unmap().Is4() != bound.Is4() })
	}
	if len(ips) != 1 {
		return netip.AddrPort{}
	}
	return dial.OnWire(netip.AddrPortFrom(ips[0], uint16(port)))
}

// dialTarget returns the "host:port" that the conn dials.
func (c *Conn) dialTarget() string {
	if name := c.name.Load(); name != nil {
		return name.HostPort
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
