package msgr

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

const (
	// refusalDelay is how long a new conn waits before it dials an address
	// that has just refused our credentials.
	refusalDelay = time.Second
	maxRefusals  = 1024

	// selfRoute files the conn to ourselves. Other conns' routes are odd.
	selfRoute = 2
)

// table is a messenger's conns. The messenger's lock guards it.
type table struct {
	byKey map[proto.Key]*Conn
	// byName has those of them that are filed under an address, and have a [connName].
	byName map[proto.Key]*Conn
	// all also has the conns that have ended, until their dispatch is done.
	all     map[*Conn]struct{}
	lastID  ConnID
	retired Counters
	// draining says that Shutdown is closing the conns, so there may be no new one.
	draining bool
	// refusals is when each address last refused our credentials.
	refusals map[string]time.Time
}

func newTable() table {
	return table{byKey: map[proto.Key]*Conn{}, byName: map[proto.Key]*Conn{}, all: map[*Conn]struct{}{}, refusals: map[string]time.Time{}}
}

// Connect returns the conn to addr, which all callers share, and starts to dial
// if there is none. It does not wait: messages queue meanwhile. Once a conn has
// ended, Connect makes a new one.
//
// The address is "host:port", or as Ceph writes it: "v2:10.0.0.2:6800/1234" or
// "[v2:…,v1:…]". Lossless peers share one conn in both directions when each
// dials the other by the IP address and port that it listens on. Authenticated
// ones may use a name that has one address, and share only once a dial has met the
// same process there. For that, their first Connect to a name, or to a peer that has
// dialled in, may wait up to 0.5 s, though never on a loop.
func (m *Messenger) Connect(addr string) (*Conn, error) {
	a, err := m.parseTarget(addr)
	if err != nil {
		return nil, err
	}
	return m.connect(a)
}

// ConnectTo is like Connect, for a peer that must be of the given type, as Ceph's
// own dials are. A dial that finds another type sends it no credentials and no
// message, and fails with [ErrIncompatible]. So does ConnectTo itself, if the shared
// conn has already met one.
func (m *Messenger) ConnectTo(peer EntityType, addr string) (*Conn, error) {
	a, err := m.parseTarget(addr)
	if err != nil {
		return nil, err
	}
	a.peerType = wire.EntityType(peer)
	c, err := m.connect(a)
	if err != nil {
		return nil, err
	}
	if met := c.Peer().Name.Type; met != 0 && met != peer {
		return nil, fmt.Errorf("msgr: %w: the peer at %s is of type %v, not %v", ErrIncompatible, addr, met, peer)
	}
	return c, nil
}

func (m *Messenger) parseTarget(addr string) (address, error) {
	a, err := parseAddress(addr)
	if err != nil {
		return a, err
	}
	if err := m.checkDialAddr(a.literal); err != nil {
		return a, fmt.Errorf("msgr: connect to %w", err)
	}
	return a, nil
}

func (m *Messenger) connect(a address) (*Conn, error) {
	if a.literal.IsValid() && (a.literal == m.config.Advertise || slices.Contains(m.Addrs(), a.literal)) {
		return m.Self()
	}
	for {
		c, err := m.dialShared(a)
		if err != nil {
			return nil, err
		}
		if nonce := c.peerNonce(); a.nonce == 0 || nonce == 0 || nonce == a.nonce {
			return c, nil
		}
		c.markDown(fmt.Errorf("%w: the address now has nonce %d", resetError(ErrRemoteReset), a.nonce))
	}
}

// ConnectNew is like Connect, but makes a conn that nobody else shares, and
// that the peer sees as one more client. Its messages are not ordered with any
// other conn's. Ceph's blocklist still fences it with the messenger's other conns.
func (m *Messenger) ConnectNew(addr string) (*Conn, error) {
	a, err := m.parseTarget(addr)
	if err != nil {
		return nil, err
	}
	return m.dial(a, proto.Key{Route: random() | 1}, wire.Nonce(random())&^1)
}

// Self returns the conn whose messages come back to this messenger, through no
// socket. Connect returns it for the messenger's own address.
func (m *Messenger) Self() (*Conn, error) {
	return m.conn(proto.Key{Route: selfRoute}, func(c *Conn) {
		c.target = "self"
		c.worker.loop.Post(c.driver.openLoopback)
	})
}

func (m *Messenger) dial(a address, key proto.Key, ownNonce wire.Nonce) (*Conn, error) {
	return m.conn(key, m.startDial(a, key, ownNonce))
}

func (m *Messenger) startDial(a address, key proto.Key, ownNonce wire.Nonce) func(*Conn) {
	return func(c *Conn) {
		c.target, c.ownNonce, c.status.peer.Nonce = a.hostPort, ownNonce, uint32(a.nonce)
		c.status.peer.Addr = a.literal
		route := proto.Route{Name: key.Route, Nonce: a.nonce, Type: a.peerType, Policy: policies[m.config.Policy].Policy}
		if refused, ok := m.refusals[a.hostPort]; ok {
			route.Delay = max(0, refusalDelay-time.Since(refused))
		}
		c.driver.session.Dial(m.now(), route)
		c.status.state = ConnState(c.driver.session.State())
		c.driver.service.Post()
	}
}

// conn returns the conn filed under key, or makes one and calls start, under the
// lock.
func (m *Messenger) conn(key proto.Key, start func(*Conn)) (*Conn, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.connLocked(key, start)
}

func (m *Messenger) connLocked(key proto.Key, start func(*Conn)) (*Conn, error) {
	if c := m.byKey[key]; c != nil {
		return c, nil
	}
	if m.stopping.Load() || m.draining {
		return nil, errMessengerClosed
	}
	c := m.add(key, m.workers[m.loops.Pick()])
	start(c)
	return c, nil
}

// connFor returns the conn that an accepted link asks for, or nil if it asks to
// resume one that we do not have. A new conn stays on the link's loop.
func (m *Messenger) connFor(link *proto.Link, w *worker) (*Conn, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	key, create := link.SessionKey(func(key proto.Key) bool { return m.byKey[key] != nil })
	switch c := m.byKey[key]; {
	case m.stopping.Load(), m.draining && c == nil:
		return nil, errMessengerClosed
	case c != nil || !create:
		return c, nil
	}
	c := m.add(key, w)
	c.target, c.ownNonce = key.Peer.String(), m.clientNonce
	return c, nil
}

func (m *Messenger) add(key proto.Key, w *worker) *Conn {
	m.lastID++
	c := newConn(w, m.lastID, key)
	if m.goingAway.Load() {
		c.life.advance(stageGoingAway, nil)
	}
	m.byKey[key], m.all[c] = c, struct{}{}
	m.running.Add(1)
	w.loop.AddLoad(1)
	return c
}

// unfile stops c from being found, because of the cause.
func (m *Messenger) unfile(c *Conn, cause error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.byKey[c.key] == c {
		delete(m.byKey, c.key)
	}
	if name := c.name.Load(); name != nil && m.byName[name.key] == c {
		delete(m.byName, name.key)
	}
	if errors.Is(cause, ErrAuth) {
		if len(m.refusals) >= maxRefusals {
			clear(m.refusals)
		}
		m.refusals[c.target] = time.Now()
	}
}

// forget drops a conn that has retired, and keeps its counters.
func (m *Messenger) forget(c *Conn) {
	counters := c.Stats().Counters
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.all, c)
	m.retired.add(counters)
	c.worker.loop.AddLoad(-1)
}

// Conns returns the conns that have not ended, oldest first.
func (m *Messenger) Conns() []*Conn {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.SortedFunc(maps.Values(m.byKey), olderFirst)
}

// unretired is Conns with those that have ended, and are still dispatching.
func (m *Messenger) unretired() []*Conn {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.SortedFunc(maps.Keys(m.all), olderFirst)
}

func olderFirst(a, b *Conn) int { return cmp.Compare(a.id, b.id) }
