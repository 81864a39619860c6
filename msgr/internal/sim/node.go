package sim

import (
	"errors"
	"net/netip"
	"slices"
	"time"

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
	Conns  []*Conn
	// Down refuses dials.
	Down bool

	world     *World
	index     int
	globalSeq wire.GlobalSeq
}

// AddNode adds a node. Its Config may be changed before it is used.
func (w *World) AddNode(name string, policy proto.Policy) *Node {
	n := &Node{Name: name, world: w, index: len(w.Nodes), Window: room.Load{Bytes: 1 << 20, Messages: 1000}}
	ledger := room.NewLedger(room.Load{Bytes: room.MaxBytes, Messages: room.MaxMessages}, &room.Overdraft{})
	n.Config = proto.Config{
		Type: 4, ID: int64(n.index), Instance: w.rand.Uint64(),
		Policy:     func(wire.EntityType) proto.Policy { return policy },
		Methods:    []proto.Method{{ID: 1, Modes: []wire.Mode{wire.ModeCRC}}},
		MaxMessage: 1 << 20, BulkSize: 1024, MaxAnswers: 1000,
		Liveness: 15 * time.Second, HandshakeTimeout: 10 * time.Second, Expiry: 15 * time.Minute,
		MinBackoff: 20 * time.Millisecond, MaxBackoff: 5 * time.Second, KeyBytes: proto.KeyBytes,
		Ledger: func(wire.EntityType) *room.Ledger { return ledger },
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
	c := &Conn{Node: n, Peer: peer, key: key}
	c.intake.Init(n.Window, func() {})
	c.Session = proto.NewSession(&n.Config, n.world.work, n.world.Now, &c.intake, noCalls{})
	n.Conns = append(n.Conns, c)
	return c
}

func (n *Node) accept(e *End) {
	key, create := e.link.SessionKey(func(key proto.Key) bool { return n.find(key) != nil })
	c := n.find(key)
	if c == nil && !create {
		e.link.NoSession()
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

// A Conn is a node's session with another.
type Conn struct {
	Node, Peer *Node
	Session    *proto.Session
	// Held are the messages that the application has not released.
	Held []Held

	intake room.Intake
	key    proto.Key
	end    *End
}

// Held is the room that a message takes.
type Held struct {
	Level wire.Level
	Size  int
}

type noCalls struct{}

func (noCalls) Any() bool          { return false }
func (noCalls) Awaits(uint64) bool { return false }

// Send queues a message. Data goes by reference, in two pieces.
func (c *Conn) Send(header wire.Header, front, middle, data []byte) {
	w, e := c.Node.world, proto.NewEnvelope()
	e.Header, e.Lens = header, [...]uint32{uint32(len(front)), uint32(len(middle)), uint32(len(data))}
	e.Head = append(slices.Clone(front), middle...)
	for _, piece := range [][]byte{data[:len(data)/3], data[len(data)/3:]} {
		buf := w.get(len(piece))
		copy(buf.Bytes(), piece)
		e.Tail.Append(buf)
	}
	c.Queue(e)
}

// Queue queues a message.
func (c *Conn) Queue(e *proto.Envelope) {
	var one proto.Envelopes
	one.Push(&e.Node)
	c.Session.Sender.Queue(c.Node.world.Now, &one, false)
	c.Session.Wake(c.Node.world.Now)
	c.Settle()
}

// Release releases the oldest n held messages.
func (c *Conn) Release(n int) {
	for _, held := range c.Held[:n] {
		c.intake.Release(held.Level, room.One(held.Size))
	}
	c.Held = c.Held[n:]
	if e := c.end; e != nil && e.needsRoom {
		e.needsRoom, e.mayHaveRoom = false, true
	}
	c.Settle()
}

// End marks the conn down.
func (c *Conn) End(cause error) {
	c.Session.End(cause)
	c.Settle()
}

func (c *Conn) deliver(m *proto.Incoming) {
	if !m.Header.Kind.InCall() {
		c.Held = append(c.Held, Held{m.Header.Level, m.Size()})
	}
	c.Node.world.Observer.Received(c, m)
	m.Release()
}

// Settle does what follows from a change to the session.
func (c *Conn) Settle() {
	w := c.Node.world
	for settled := false; !settled; {
		link := c.Session.Link()
		if c.end != nil && c.end.link != link {
			c.end.close()
			c.end = nil
		}
		if c.end == nil && link != nil {
			w.sockets++
			c.end = &End{Node: c.Node, To: c.Peer, Socket: w.sockets, link: link, conn: c}
			w.Ends = append(w.Ends, c.end)
		}
		c.Session.Review(w.Now)
		if c.end != nil {
			c.end.flush()
		}
		settled = c.Session.Link() == link
	}
	c.takeEvents()
}

func (c *Conn) takeEvents() {
	n := c.Node
	finished := c.Session.Sender.Finished()
	for node := finished.Pop(); node != nil; node = finished.Pop() {
		n.world.Observer.Finished(c, node.Item)
		node.Item.Drop()
	}
	for c.Session.HasEvents() {
		event := c.Session.NextEvent()
		if event.Kind == proto.Ended {
			n.Conns = slices.DeleteFunc(n.Conns, func(other *Conn) bool { return other == c })
		}
		n.world.Observer.Event(c, event)
		for _, e := range event.Unacked {
			e.Drop()
		}
	}
}
