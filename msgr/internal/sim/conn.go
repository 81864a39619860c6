package sim

import (
	"fmt"
	"slices"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/room"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// A Conn is a node's session with another, and its driver.
type Conn struct {
	Node, Peer *Node
	Session    *proto.Session
	// Held are the messages that the application has not released.
	Held []Held
	// Calling says that the application waits for some answer.
	Calling bool

	intake room.Intake
	key    proto.Key
	end    *End
	// unwanted has the calls that have ended, and landings the readers' memory that is lent.
	unwanted map[wire.TransferID]bool
	landings map[wire.TransferID]chunkpool.Buf
}

// Held is the room that a message takes.
type Held struct {
	Level wire.Level
	Size  int
}

// calls is a conn as [proto.Calls].
type calls Conn

func (c *calls) Any() bool { return c.Calling }

func (c *calls) Awaits(tid uint64) bool {
	return !c.unwanted[wire.TransferID{From: wire.KindHandlerData, TID: tid}]
}

// Envelope returns a message for Queue. Its data goes by reference, in two pieces: of the caller's
// own memory if there is a ticket, and otherwise of copies.
func (w *World) Envelope(header wire.Header, front, middle, data []byte, ticket *proto.Ticket) *proto.Envelope {
	e := proto.NewEnvelope()
	e.Header, e.Lens = header, wire.Lens{uint32(len(front)), uint32(len(middle)), uint32(len(data))}
	e.Head = slices.Concat(front, middle)
	if ticket != nil {
		ticket.Attach(e)
	}
	for _, piece := range [][]byte{data[:len(data)/3], data[len(data)/3:]} {
		if ticket != nil {
			ticket.Lend(piece)
			continue
		}
		buf := w.get(len(piece))
		copy(buf.Bytes(), piece)
		e.Tail.Append(buf)
	}
	return e
}

// Send queues one message.
func (c *Conn) Send(header wire.Header, front, middle, data []byte) {
	c.Queue(c.Node.world.Envelope(header, front, middle, data, nil))
}

// Queue queues some messages at once.
func (c *Conn) Queue(envelopes ...*proto.Envelope) {
	var batch proto.Envelopes
	mixed := false
	for _, e := range envelopes {
		batch.Push(&e.Node)
		mixed = mixed || e.Header.Priority != envelopes[0].Header.Priority
	}
	c.Session.Sender.Queue(c.Node.world.Now, &batch, mixed)
	c.Session.Wake(c.Node.world.Now)
	c.Settle()
}

// Release releases the held messages that it is told to, and reports whether there were any.
func (c *Conn) Release(which func(Held) bool) bool {
	before := len(c.Held)
	c.Held = slices.DeleteFunc(c.Held, func(held Held) bool {
		if !which(held) {
			return false
		}
		c.intake.Release(held.Level, room.One(held.Size))
		return true
	})
	if len(c.Held) == before {
		return false
	}
	c.roomChanged()
	return true
}

// All is for [Conn.Release].
func All(Held) bool { return true }

// Promised returns what the peer may still send at a level.
func (c *Conn) Promised(level wire.Level) room.Load { return c.intake.At(level).Promised() }

func (c *Conn) roomChanged() {
	if e := c.end; e != nil && e.needsRoom {
		e.needsRoom, e.mayHaveRoom = false, true
	}
	c.Settle()
}

// GiveUp says that nobody reads one end of a call any more. Its reader's memory is written over,
// and must be back at once.
func (c *Conn) GiveUp(id wire.TransferID) {
	c.unwanted[id] = true
	if c.Node.world.rand.IntN(2) == 0 { // A caller's two steps come in either order.
		c.Session.Receiver.Discard(id)
	}
	if place, lent := c.landings[id]; lent {
		c.Session.Receiver.Divert(place)
		clear(place.Bytes())
	}
	c.Session.Receiver.Discard(id)
	if _, lent := c.landings[id]; lent {
		panic(fmt.Sprintf("the link still refers to the place for %+v", id))
	}
}

// Wants reports whether GiveUp has yet to be called.
func (c *Conn) Wants(id wire.TransferID) bool { return !c.unwanted[id] }

// End marks the conn down.
func (c *Conn) End(cause error) {
	c.Session.End(cause)
	c.Settle()
}

func (c *Conn) provideMemory() {
	w, in := c.Node.world, &c.Session.Receiver
	need := in.Need()
	id := wire.TransferOf(need.Header)
	switch inCall := need.Header.Kind.InCall(); {
	case inCall && c.unwanted[id]:
		in.Refuse()
	case inCall && need.Landable && w.rand.IntN(2) == 0:
		place := w.get(need.Data)
		c.landings[id] = place
		in.Land(w.get(need.Before), place.Lend(func() { delete(c.landings, id) }))
		place.Release()
	default:
		in.Provide(w.get(need.Buffer))
	}
}

func (c *Conn) deliver(m *proto.Incoming) {
	if !m.Header.Kind.InCall() {
		c.Held = append(c.Held, Held{m.Header.Level, m.Size()})
	}
	c.Node.world.Observer.Received(c, m)
	m.Release()
}

// expire does what is due. Ticks would keep the clock from jumping, so each call stands for one.
func (c *Conn) expire() {
	now, tend := c.Node.world.Now, c.intake.NeedsTending()
	if tend {
		c.intake.Tend(0, c.Session.Receiver.InPayload(), func(wire.Level, room.Stall) {})
	}
	if due := c.Session.Deadline() <= now; due || tend {
		c.Session.Expire(now)
		c.Settle()
	}
}

// Settle does what follows from a change to the session.
func (c *Conn) Settle() {
	w := c.Node.world
	c.takeEvents()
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
	n, s := c.Node, c.Session
	for _, refusal := range s.Sender.Refused() {
		n.world.Observer.Refused(c, refusal)
	}
	finished := s.Sender.Finished()
	for node := finished.Pop(); node != nil; node = finished.Pop() {
		n.world.Observer.Finished(c, node.Item)
		node.Item.Drop()
	}
	for s.HasEvents() {
		event := s.NextEvent()
		switch event.Kind {
		case proto.Connected, proto.Accepted:
			c.opened()
		case proto.Ended:
			n.Conns = slices.DeleteFunc(n.Conns, func(other *Conn) bool { return other == c })
			defer c.Release(All)
		default:
		}
		n.world.Observer.Event(c, event)
		for _, e := range event.Unacked {
			e.Drop()
		}
	}
}

func (c *Conn) opened() {
	if c.Node.Direct {
		c.Session.SetDirect()
	}
	if link := c.Session.Link(); link != nil && c.Node.WriteCopies {
		link.SetWriteCopies()
	}
}
