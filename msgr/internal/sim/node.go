package sim

import (
	"errors"
	"net/netip"
	"slices"
	"time"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/room"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// ErrKilled ends the conns of a node that is killed.
var ErrKilled = errors.New("killed")

// A Node is a messenger. Later nodes have greater addresses.
type Node struct {
	Name   string
	Config proto.Config
	// Window limits what a conn holds at each level.
	Window room.Load
	// Ledger is the room that its conns share.
	Ledger *room.Ledger
	// Direct says that its sockets bypass the kernel, and WriteCopies that they may be given lent memory.
	Direct, WriteCopies bool
	Conns               []*Conn
	// Down refuses dials.
	Down bool

	world     *World
	index     int
	globalSeq wire.GlobalSeq
}

// AddNode adds a node. Its fields may be changed before it is used.
func (w *World) AddNode(name string, policy proto.Policy) *Node {
	n := &Node{Name: name, world: w, index: len(w.Nodes), Window: room.Load{Bytes: 1 << 20, Messages: 1000}}
	n.Ledger = room.NewLedger(room.Load{Bytes: room.MaxBytes, Messages: room.MaxMessages}, &room.Overdraft{})
	n.Config = proto.Config{
		Type: 4, ID: int64(n.index), Instance: w.rand.Uint64(),
		Policy:     func(wire.EntityType) proto.Policy { return policy },
		Methods:    []proto.Method{{ID: 1, Modes: []wire.Mode{wire.ModeCRC}}},
		MaxMessage: 1 << 20, BulkSize: 1024, MaxAnswers: 1000,
		Liveness: 15 * time.Second, HandshakeTimeout: 10 * time.Second, Expiry: 15 * time.Minute,
		MinBackoff: 20 * time.Millisecond, MaxBackoff: 5 * time.Second, KeyBytes: proto.KeyBytes,
		Ledger: func(wire.EntityType) *room.Ledger { return n.Ledger },
		Random: w.rand.Uint64,
		NextGlobalSeq: func(floor wire.GlobalSeq) wire.GlobalSeq {
			n.globalSeq = max(n.globalSeq, floor) + 1
			return n.globalSeq
		},
	}
	w.Nodes = append(w.Nodes, n)
	return n
}

func (n *Node) addr() wire.Addr {
	return wire.Addr{Type: wire.AddrMsgr2, Endpoint: netip.AddrPortFrom(netip.AddrFrom4([4]byte{192, 0, 2, byte(n.index)}), 6800)}
}

// Kill drops all that the node holds, as a crash does. It comes back as a new
// process once Down is cleared.
func (n *Node) Kill() {
	n.Down = true
	for len(n.Conns) > 0 {
		n.Conns[0].End(ErrKilled)
	}
	for _, e := range slices.Clone(n.world.Ends) {
		if e.Node == n {
			e.link.Fail(n.world.Now, ErrKilled)
			e.settle()
		}
	}
	// Ceph tells processes apart by their nonces, which a node here keeps. So
	// one that plays Ceph keeps its count.
	if n.Config.Instance = n.world.rand.Uint64(); !n.Config.AsCeph {
		n.globalSeq = 0
	}
}

// Connect returns the node's shared conn to another, which it dials if need be.
func (n *Node) Connect(to *Node) *Conn {
	key := proto.Key{Peer: to.addr().Endpoint}
	c := n.find(key)
	if c == nil {
		c = n.add(key, to)
		c.Session.Dial(n.world.Now, proto.Route{Policy: n.Config.Policy(0)})
		c.Settle()
	}
	return c
}

func (n *Node) find(key proto.Key) *Conn {
	if i := slices.IndexFunc(n.Conns, func(c *Conn) bool { return c.key == key }); i >= 0 {
		return n.Conns[i]
	}
	return nil
}

func (n *Node) add(key proto.Key, peer *Node) *Conn {
	c := &Conn{Node: n, Peer: peer, key: key, unwanted: map[wire.TransferID]bool{}, landings: map[wire.TransferID]chunkpool.Buf{}}
	c.intake.Init(n.Window, func() { n.world.woken = append(n.world.woken, c) })
	c.Session = proto.NewSession(&n.Config, n.world.work, n.world.Now, &c.intake, (*calls)(c))
	n.Conns = append(n.Conns, c)
	return c
}

func (n *Node) accept(e *End) {
	key, create := e.link.Request().Key(func(key proto.Key) bool { return n.find(key) != nil })
	c := n.find(key)
	if c == nil && !create {
		e.link.Request().NoSession()
		return
	}
	if c == nil {
		c = n.add(key, e.To)
	}
	if c.Session.Accept(n.world.Now, e.link); e.link.Session() != nil {
		if c.end != nil {
			c.end.close()
		}
		c.end, e.conn = e, c
	}
	c.Settle()
}
