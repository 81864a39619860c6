// Package sim runs the real protocol machine on a simulated network and clock,
// on one goroutine. Its tests drive a [World] in two ways: by seed, with faults
// at any byte, and by script, one race at a time.
package sim

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
)

// A World is some nodes and the sockets between them. Nothing in it happens
// unless a test makes it.
type World struct {
	Now   proto.Time
	Nodes []*Node
	// Ends are the sockets' ends that are still open, in the order of opening.
	Ends []*End
	// Observer hears of everything that reaches an application.
	Observer Observer
	// SocketSize is what a socket holds, beyond which its writer waits.
	SocketSize int

	rand    *rand.Rand
	cache   *chunkpool.Cache
	work    *proto.Workspace
	sockets int
	// woken are the conns that a budget has room for.
	woken []*Conn
}

// An Observer stands for the applications of all the nodes.
type Observer interface {
	Event(c *Conn, event proto.Event)
	Received(c *Conn, m *proto.Incoming)
	// Finished is a message that its sender no longer keeps.
	Finished(c *Conn, e *proto.Envelope)
	// Refused is a call that will not be sent. Finished follows.
	Refused(c *Conn, refusal proto.Refusal)
}

// Indifferent is an Observer that ignores everything.
type Indifferent struct{}

// Event does nothing.
func (Indifferent) Event(*Conn, proto.Event) {}

// Received does nothing.
func (Indifferent) Received(*Conn, *proto.Incoming) {}

// Finished does nothing.
func (Indifferent) Finished(*Conn, *proto.Envelope) {}

// Refused does nothing.
func (Indifferent) Refused(*Conn, proto.Refusal) {}

// NewWorld returns an empty world whose randomness comes from r.
func NewWorld(r *rand.Rand, cache *chunkpool.Cache, observer Observer) *World {
	return &World{Observer: observer, SocketSize: 2000, rand: r, cache: cache, work: proto.NewWorkspace(cache)}
}

// Close kills every node, which gives back all their chunks.
func (w *World) Close() {
	for _, n := range w.Nodes {
		n.Kill()
	}
	w.work.Release()
}

// Deadline returns when the next timer is due.
func (w *World) Deadline() proto.Time {
	deadline := proto.Never
	for _, n := range w.Nodes {
		for _, c := range n.Conns {
			deadline = min(deadline, c.Session.Deadline())
		}
	}
	for _, e := range w.Ends {
		if e.conn == nil {
			deadline = min(deadline, e.link.Deadline())
		}
	}
	return deadline
}

// Advance moves the clock to the next timer, but by no more than limit, and fires
// what is due.
func (w *World) Advance(limit time.Duration) {
	w.Now = max(w.Now, min(w.Now+limit, w.Deadline()))
	for _, n := range w.Nodes {
		for _, c := range slices.Clone(n.Conns) {
			c.expire()
		}
	}
	for _, e := range slices.Clone(w.Ends) {
		if e.conn == nil && e.link.Deadline() <= w.Now {
			e.link.Expire(w.Now)
			e.settle()
		}
	}
	w.wake()
}

// wake goes on with the conns that were waiting for room.
func (w *World) wake() {
	for len(w.woken) > 0 {
		c := w.woken[0]
		w.woken = w.woken[1:]
		c.roomChanged()
	}
}

func (w *World) get(n int) chunkpool.Buf {
	buf, err := w.cache.Get(n)
	if err != nil {
		panic(err)
	}
	return buf
}
