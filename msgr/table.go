package msgr

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/dial"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

const (
	// refusalDelay is how long a new conn waits before it dials an address
	// that has just refused our credentials.
	refusalDelay = time.Second

	// selfRoute files the conn to ourselves. Other conns' routes are odd.
	selfRoute = 2
)

// table is a messenger's conns. The messenger's lock guards it.
type table struct {
	byKey map[proto.Key]*Conn
	// byName has those of them that are filed under an address, and have a [connName].
	byName map[proto.Key]*Conn
	// vacated has the conns whose peers are shutting down, and have left their address to a successor.
	vacated map[*Conn]vacancy
	// all also has the conns that have ended, until they hold nothing.
	all     map[*Conn]struct{}
	lastID  ConnID
	retired Counters
	// draining says that Shutdown is closing the conns, so there may be no new one.
	draining bool
	// backoff has the shared conns that ended without ever opening.
	backoff dial.Backoff[*Conn]
}

// A vacancy is where a conn was filed, and which process its peer is.
type vacancy struct {
	key      proto.Key
	instance uint64
}

func newTable() table {
	return table{byKey: map[proto.Key]*Conn{}, byName: map[proto.Key]*Conn{}, all: map[*Conn]struct{}{}, vacated: map[*Conn]vacancy{}}
}

// Connect returns the conn to addr, which all callers share, and starts to dial
// if there is none. It does not wait: messages queue meanwhile. Once a conn has
// ended, or its peer has begun to shut down, Connect makes a new one. If dials to the address keep
// failing, it rests between them for up to a second, and meanwhile returns the last conn, whose
// calls fail at once as not run.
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
	a.PeerType = wire.EntityType(peer)
	c, err := m.connect(a)
	if err != nil {
		return nil, err
	}
	if met := c.Peer().Name.Type; met != 0 && met != peer {
		return nil, fmt.Errorf("msgr: %w: the peer at %s is of type %v, not %v", ErrIncompatible, addr, met, peer)
	}
	return c, nil
}

func (m *Messenger) parseTarget(addr string) (dial.Address, error) {
	a, err := dial.Parse(addr)
	if err != nil {
		return a, err
	}
	if err := m.checkDialAddr(a.Literal); err != nil {
		return a, fmt.Errorf("msgr: connect to %w", err)
	}
	return a, nil
}

func (m *Messenger) connect(a dial.Address) (*Conn, error) {
	if a.Literal.IsValid() && (a.Literal == m.config.Advertise || slices.Contains(m.Addrs(), a.Literal)) {
		return m.Self()
	}
	for {
		c, err := m.dialShared(a)
		if err != nil {
			return nil, err
		}
		if nonce := c.peerNonce(); a.Nonce == 0 || nonce == 0 || nonce == a.Nonce {
			return c, nil
		}
		c.fence(stageMarkedDown, fmt.Errorf("%w: the address now has nonce %d", resetError(ErrRemoteReset), a.Nonce))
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
	key := proto.Key{Route: random() | 1}
	return m.conn(key, m.startDial(a, key, wire.Nonce(random())&^1))
}

// Self returns the conn whose messages come back to this messenger, through no
// socket. Connect returns it for the messenger's own address.
func (m *Messenger) Self() (*Conn, error) {
	return m.conn(proto.Key{Route: selfRoute}, func(c *Conn) {
		c.target = "self"
		c.worker.loop.Post(c.driver.openLoopback)
	})
}

// sharedLocked returns the conn that is filed under key, or else starts one to an address,
// unless that is being left alone.
func (m *Messenger) sharedLocked(a dial.Address, key proto.Key, prepare func(*Conn)) (*Conn, error) {
	if last, _, resting := m.backoff.Last(a.HostPort); resting && !last.refused && m.byKey[key] == nil && !m.goingAway.Load() {
		return last, nil
	}
	return m.connLocked(key, func(c *Conn) {
		if c.shared = true; prepare != nil {
			prepare(c)
		}
		c.predecessor.Store(m.predecessorLocked(a))
		m.startDial(a, key, m.clientNonce)(c)
	})
}

// predecessorLocked returns the conn that Connect would have, if its peer were not leaving, or nil.
func (m *Messenger) predecessorLocked(a dial.Address) (last *Conn) {
	key := a.Key()
	if m.authenticates() { // What a peer says of its own address counts for nothing.
		key = a.RouteKey()
	}
	for c, was := range m.vacated {
		if name := c.name.Load(); (was.key == key || name != nil && name.key == key) && (last == nil || c.id > last.id) {
			last = c
		}
	}
	return last
}

func (m *Messenger) startDial(a dial.Address, key proto.Key, ownNonce wire.Nonce) func(*Conn) {
	return func(c *Conn) {
		c.target, c.ownNonce, c.status.peer.Nonce = a.HostPort, ownNonce, uint32(a.Nonce)
		c.status.peer.Addr = a.Literal
		route := proto.Route{Name: key.Route, Nonce: a.Nonce, Type: a.PeerType, Policy: policies[m.config.Policy].Policy}
		if last, ago, _ := m.backoff.Last(a.HostPort); last != nil && last.refused {
			route.Delay = max(0, refusalDelay-ago)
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
	find := func(key proto.Key) *Conn {
		for c, was := range m.vacated {
			if was == (vacancy{key, link.Peer().Offer.Instance}) {
				return c
			}
		}
		return m.byKey[key]
	}
	key, create := link.Request().Key(func(key proto.Key) bool { return find(key) != nil })
	switch c := find(key); {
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

// unfile stops c from being found. If it has ended without ever opening, the cause is why.
func (m *Messenger) unfile(c *Conn, cause error, opened bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.unfileLocked(c)
	delete(m.vacated, c)
	c.refused = c.refused || errors.Is(cause, ErrAuth)
	if cause != nil && (c.refused || c.shared && !opened && !errors.Is(cause, ErrClosed)) {
		m.backoff.Failed(c.target, c)
	}
}

func (m *Messenger) unfileLocked(c *Conn) (wasFiled bool) {
	if wasFiled = m.byKey[c.key] == c; wasFiled {
		delete(m.byKey, c.key)
	}
	if name := c.name.Load(); name != nil && m.byName[name.key] == c {
		delete(m.byName, name.key)
	}
	return wasFiled
}

// vacate leaves c's place to a conn with its peer's successor.
func (m *Messenger) vacate(c *Conn, peerInstance uint64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.goingAway.Load() && m.unfileLocked(c) {
		m.vacated[c] = vacancy{c.key, peerInstance}
	}
}

// reached notes that a dial of c's has got through.
func (m *Messenger) reached(c *Conn) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.backoff.Succeeded(c.target)
}

// forget drops a conn that has retired and holds nothing, and keeps its counters.
func (m *Messenger) forget(c *Conn) {
	counters := c.Stats().Counters
	m.mu.Lock()
	defer m.mu.Unlock()
	if _, listed := m.all[c]; listed {
		delete(m.all, c)
		m.retired.add(counters)
		c.worker.loop.AddLoad(-1)
	}
}

// FailedDials describes the last conn to each address that Connect has failed to reach of late, and
// has no newer conn to. Their state is [StateBackoff].
func (m *Messenger) FailedDials() (failed []ConnStats) {
	m.mu.Lock()
	conns := slices.DeleteFunc(slices.SortedFunc(m.backoff.All, olderFirst), func(c *Conn) bool { return m.byKey[c.key] != nil })
	m.mu.Unlock()
	for _, c := range conns {
		stats := c.Stats()
		stats.State = StateBackoff
		failed = append(failed, stats)
	}
	return failed
}

// Conns returns the conns that have not ended, oldest first.
func (m *Messenger) Conns() []*Conn {
	m.mu.Lock()
	defer m.mu.Unlock()
	conns := slices.AppendSeq(slices.Collect(maps.Values(m.byKey)), maps.Keys(m.vacated))
	slices.SortFunc(conns, olderFirst)
	return conns
}

// unretired is Conns with those that have ended, and are still dispatching or hold messages.
func (m *Messenger) unretired() []*Conn {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.SortedFunc(maps.Keys(m.all), olderFirst)
}

func olderFirst(a, b *Conn) int { return cmp.Compare(a.id, b.id) }
