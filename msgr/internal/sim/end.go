package sim

import (
	"fmt"
	"io"
	"slices"
	"syscall"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
)

// An End is one end of a socket.
type End struct {
	Node, To *Node
	// Socket numbers the sockets in the order of their dials.
	Socket int
	// Inbound is on its way to this end.
	Inbound []byte
	// Written counts the bytes that were ever put there.
	Written int

	link *proto.Link
	conn *Conn
	peer *End
	// ending is what this end finds after Inbound, if anything.
	ending          error
	severed, closed bool
	shutDown        bool
	// needsRoom says that the link waits for a release, and mayHaveRoom that one has come.
	needsRoom, mayHaveRoom bool
}

// Dialling reports whether the end is waiting for [End.Step] to connect it.
func (e *End) Dialling() bool { return !e.link.Started() }

// Pending reports whether [End.Step] has anything to do.
func (e *End) Pending() bool {
	return !e.closed && (e.Dialling() || !e.paused() && (e.hasInput() || e.ending != nil))
}

// Unread reports whether a step with no new bytes has anything to do.
func (e *End) Unread() bool { return e.link.Unread() > 0 || e.mayHaveRoom }

func (e *End) hasInput() bool { return len(e.Inbound) > 0 || e.Unread() }

// paused says that the application holds too much, from a peer that plays Ceph.
func (e *End) paused() bool {
	return e.needsRoom || e.conn != nil && e.conn.Session.State() == proto.Open && e.conn.Session.Receiver.Full()
}

// Step makes the next thing happen at this end: its dial ends, up to n bytes
// arrive, or it finds that the socket is over.
func (e *End) Step(n int) {
	w := e.Node.world
	switch {
	case e.Dialling():
		e.establish()
	case e.hasInput():
		used := e.receive(e.Inbound[:min(n, len(e.Inbound))])
		e.Inbound = e.Inbound[min(used, len(e.Inbound)):]
	default:
		e.link.Fail(w.Now, e.ending)
	}
	e.settle()
	if e.peer != nil {
		e.peer.settle() // There is room for more.
	}
	w.wake()
}

// Cut makes the socket carry nothing more. What is on its way to this end is cut
// to keep bytes. If noticed, this end then finds a reset; if not, it is half open.
func (e *End) Cut(keep int, noticed bool) {
	e.severed, e.Inbound, e.ending = true, e.Inbound[:min(keep, len(e.Inbound))], nil
	if noticed {
		e.ending = syscall.ECONNRESET
	}
}

// Peer returns the socket's other end, or nil while it is being dialled.
func (e *End) Peer() *End { return e.peer }

func (e *End) establish() {
	w := e.Node.world
	if e.To.Down {
		e.link.Fail(w.Now, syscall.ECONNREFUSED)
		return
	}
	e.link.Start(proto.Ends{Remote: e.To.addr().Endpoint, Own: e.Node.addr()})
	link := proto.NewAcceptedLink(&e.To.Config, w.work, w.Now, proto.Ends{Remote: e.Node.addr().Endpoint, Own: e.To.addr()})
	e.peer = &End{Node: e.To, To: e.Node, Socket: e.Socket, link: link, peer: e}
	w.Ends = append(w.Ends, e.peer)
}

// receive plays the driver's part, and returns how much of b the link took.
func (e *End) receive(b []byte) (used int) {
	w := e.Node.world
	for !e.closed && !e.paused() {
		if bulk := e.link.Bulk(); bulk.Len() > 0 && w.rand.IntN(2) == 0 {
			n := copy(bulk.Bytes(), b[used:])
			e.link.Filled(w.Now, n)
			used += n
		}
		// A driver may stop within a bundle, as at a throttle.
		if e.link.Unread() > 0 && w.rand.IntN(4) == 0 {
			return used
		}
		n, step := e.link.Receive(w.Now, b[used:])
		used += n
		e.needsRoom, e.mayHaveRoom = step == proto.NeedRoom, false
		switch step {
		case proto.NeedInput, proto.NeedRoom, proto.Failed:
			return used
		case proto.NeedAuth:
			for e.link.NeedsAuth() {
				e.link.AnswerAuth(w.Now, e.authenticate())
			}
		case proto.NeedSession:
			e.Node.accept(e)
		case proto.NeedMemory:
			e.conn.provideMemory()
		case proto.GotMessage:
			e.conn.deliver(e.link.Message())
		default:
			e.conn.takeEvents()
		}
	}
	return used
}

// authenticate is a method of one round trip that always succeeds.
func (e *End) authenticate() proto.AuthAnswer {
	step := e.link.AuthStep()
	if e.link.Dialled() && !step.Finish {
		return proto.AuthAnswer{}
	}
	if !step.Secure {
		return proto.AuthAnswer{Done: true}
	}
	secret := fmt.Appendf(nil, "%-40d", e.Socket)
	return proto.AuthAnswer{Done: true, Identity: e.To.Name, SessionKey: secret, Secret: secret}
}

func (e *End) settle() {
	switch {
	case e.closed:
	case e.conn != nil:
		e.conn.Settle()
	case e.link.Err() != nil:
		e.close()
	default:
		e.flush()
	}
}

func (e *End) flush() {
	if e.peer == nil {
		return
	}
	w, out := e.Node.world, e.link.Out()
	e.link.SetPaused(w.Now, e.paused())
	for len(e.peer.Inbound) < w.SocketSize {
		if e.link.Fill(w.Now); out.Len() == 0 {
			break
		}
		e.write(min(out.Len(), w.SocketSize))
	}
	if e.conn != nil && e.conn.Session.WroteAll() && out.Len() == 0 {
		e.shutDown = true
		e.peer.hear(io.EOF)
	}
}

func (e *End) write(n int) {
	out := e.link.Out()
	if e.peer.severed || e.peer.closed || e.shutDown {
		out.Discard(n)
		return
	}
	at := len(e.peer.Inbound)
	e.peer.Inbound = slices.Grow(e.peer.Inbound, n)[:at+n]
	e.peer.Written += out.Drain(e.peer.Inbound[at:])
}

func (e *End) hear(ending error) {
	if !e.severed && e.ending == nil {
		e.ending = ending
	}
}

func (e *End) close() {
	w, out := e.Node.world, e.link.Out()
	switch {
	case e.peer == nil:
	case e.link.Graceful():
		e.write(out.Len())
		e.peer.hear(io.EOF)
	default:
		e.peer.hear(syscall.ECONNRESET)
	}
	out.Reset()
	e.closed = true
	w.Ends = slices.DeleteFunc(w.Ends, func(other *End) bool { return other == e })
}
