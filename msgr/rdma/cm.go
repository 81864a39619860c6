package rdma

import (
	"bytes"
	"errors"
	"fmt"
	"net/netip"
	"sync"

	"github.com/asyncmsgr/asyncmsgr/eventloop"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

// A cmSetup sets sockets up with rdma_cm. Its ports are apart from TCP's.
//
//	dialler                        listener
//	request, with a hello  -->
//	                       <--     acceptance, with a hello; or a rejection
//	greeting               ==>                       (on the queue pair)
//	                       <==     greeting
//
// Ceph sends no hello, and gets no greeting. The id stays open as the socket's
// tether. One loop reads the events of all ids, and passes each to its owner.
type cmSetup struct {
	network *Network
	channel verbs.CMChannel
	loop    *eventloop.Loop
	watch   *eventloop.Watch
	lookups sync.WaitGroup

	// mu is held from the making of an id until it has its owner, so that no
	// event comes in between.
	mu     sync.Mutex
	owners map[verbs.CMID]cmOwner
}

// A cmOwner takes an id's events, on the setup's loop.
type cmOwner interface{ take(verbs.CMEvent) }

func newCMSetup(n *Network) (setup, error) {
	provider, err := n.provider(Verbs)
	if err != nil {
		return nil, err
	}
	cm, ok := provider.(verbs.CMProvider)
	if !ok {
		return nil, fmt.Errorf("rdma_cm: %w", verbs.ErrUnsupported)
	}
	c := &cmSetup{network: n, loop: n.host.Loops.Loops()[0], owners: map[verbs.CMID]cmOwner{}}
	if c.channel, err = cm.NewCMChannel(); err != nil {
		return nil, err
	}
	stopped := c.loop.Do(func() {
		c.watch, err = c.loop.Watch(c.channel.FD(), eventloop.Readable, func(eventloop.Events) { c.takeEvents() })
	})
	if err = errors.Join(stopped, err); err != nil {
		c.channel.Close()
		return nil, err
	}
	return c, nil
}

func (c *cmSetup) Close() error {
	c.lookups.Wait()
	err := c.loop.Do(c.watch.Stop)
	c.channel.Close()
	return err
}

// cmBatch is the most events taken in one turn.
const cmBatch = 32

func (c *cmSetup) takeEvents() {
	for range cmBatch {
		c.mu.Lock()
		event, ok := c.channel.Next()
		owner := c.owners[event.ID]
		if event.Kind == verbs.CMRequest {
			owner = c.owners[event.Listener]
		}
		c.mu.Unlock()
		if !ok {
			return
		}
		if owner != nil {
			owner.take(event)
		}
	}
}

// own makes an id, and sends its events to owner.
func (c *cmSetup) own(owner cmOwner, newID func() (verbs.CMID, error)) (verbs.CMID, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	id, err := newID()
	if err == nil {
		c.owners[id] = owner
	}
	return id, err
}

func (c *cmSetup) closeID(id verbs.CMID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	id.Close()
	delete(c.owners, id)
}

func (c *cmSetup) trafficClass() uint8 { return c.network.route(verbs.Endpoint{}, 0, 0).TrafficClass }

// A cmEnd is one end of a connection: first what sets its socket up, and then
// the socket's tether. It belongs to its worker's loop.
type cmEnd struct {
	setup  *cmSetup
	worker *worker
	id     verbs.CMID // nil once closed
	socket *socket
	handle func(verbs.CMEvent)
}

// newEnd may be called on any loop.
func (c *cmSetup) newEnd(w *worker, handle func(verbs.CMEvent)) *cmEnd {
	w.loop.AddLoad(1)
	return &cmEnd{setup: c, worker: w, handle: handle}
}

func (e *cmEnd) take(event verbs.CMEvent) {
	e.worker.loop.Post(func() {
		if e.id != nil {
			e.handle(event)
		}
	})
}

// prepare makes the socket, ready for Connect or Accept, and returns its offer.
func (e *cmEnd) prepare(dialler, ceph bool) (offer verbs.CMOffer, err error) {
	b := blueprint{provider: Verbs, port: e.id.Port(), dialler: dialler, ceph: ceph, cm: e.id}
	b.local, b.remote = e.id.Addrs()
	if err := e.checkPort(b.port, b.local.Addr()); err != nil {
		return offer, err
	}
	if e.socket, err = e.worker.newSocket(b); err != nil {
		return offer, err
	}
	if !ceph {
		ours := e.socket.terms()
		offer = verbs.CMOffer{Private: hello(ours.ChunkSize), Reads: ours.Reads, SharedReceives: e.socket.receives == e.socket.queue.shared}
	}
	return offer, e.socket.postFirstReceives()
}

// checkPort holds rdma_cm, which picks the port by the address, to the settings.
func (e *cmEnd) checkPort(port verbs.Port, local netip.Addr) error {
	config := &e.setup.network.config
	if config.Device != "" && config.Device != port.Device || config.Port != 0 && config.Port != port.Number {
		return fmt.Errorf("%v is on %s port %d, which the stack's settings do not allow", local, port.Device, port.Number)
	}
	return nil
}

// drive runs a step of rdma_cm that changes the queue pair's state.
func (e *cmEnd) drive(step func() error) error {
	s := e.socket
	s.queue.lock()
	defer s.queue.unlock()
	if s.phase != working {
		return s.cause
	}
	return step()
}

// established ends set-up, and returns the socket, tethered.
func (e *cmEnd) established() *socket {
	s := e.socket
	e.handle = func(event verbs.CMEvent) {
		if err := cmFailure(event); err != nil {
			s.untethered(err)
		}
	}
	s.establish(e, "")
	return s
}

// Close is for the socket, which closes its tether once.
func (e *cmEnd) Close() {
	if e.id != nil {
		e.setup.closeID(e.id)
		e.id = nil
	}
	e.worker.loop.AddLoad(-1)
}

// abort ends a set-up that has not been established.
func (e *cmEnd) abort() {
	e.Close()
	if e.socket != nil {
		e.socket.Abort()
	}
}

var errDisconnected = errors.New("it disconnected")

// cmFailure returns the error that an event stands for, if any.
func cmFailure(event verbs.CMEvent) error {
	if event.Kind == verbs.CMDisconnected {
		return errDisconnected
	}
	return event.Err
}

// Our private data starts with helloMark. In a request or an acceptance the
// sender's chunk size follows, in 4 bytes, little-endian; what comes after that is
// ignored, and zero if absent. In a rejection a reason follows, as text.
const helloMark = "amsg"

func hello(chunkSize int) []byte { return le.AppendUint32([]byte(helloMark), uint32(chunkSize)) }

// parseOffer returns the peer's terms, or that it is Ceph.
func parseOffer(offer verbs.CMOffer) (peer terms, ceph bool, err error) {
	rest, ours := bytes.CutPrefix(offer.Private, []byte(helloMark))
	switch {
	case len(unpadded(offer.Private)) == 0:
		return peer, true, nil
	case !ours || len(rest) < 4:
		return peer, false, fmt.Errorf("the peer is not a messenger: its private data is %q", unpadded(offer.Private))
	}
	peer = terms{ChunkSize: int(le.Uint32(rest)), Reads: offer.Reads}
	return peer, false, peer.check()
}

func rejection(why error) []byte { return []byte(helloMark + plainText(why.Error())) }

func parseRejection(private []byte) (why string, ours bool) {
	text, ours := bytes.CutPrefix(unpadded(private), []byte(helloMark))
	return plainText(string(text)), ours
}

func unpadded(private []byte) []byte { return bytes.TrimRight(private, "\x00") }
