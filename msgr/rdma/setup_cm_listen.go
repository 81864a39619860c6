package rdma

import (
	"errors"
	"net"
	"net/netip"
	"syscall"
	"time"

	"github.com/asyncmsgr/asyncmsgr/eventloop"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/lobby"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

// relistenInterval is how often a listener whose device has gone looks for it.
const relistenInterval = 200 * time.Millisecond

// A cmListener listens by rdma_cm. If its device is removed, or its address moves to
// another as when a bond fails over, it listens again as soon as it can.
type cmListener struct {
	listener
	setup *cmSetup
	addr  netip.AddrPort

	calls *sequence
	id    verbs.CMID // only those calls use it; nil while it is not listening

	// These belong to the setup's loop.
	retry  *eventloop.Timer
	closed bool
}

func (c *cmSetup) Listen(addr string, accept func(msgr.ConnectedSocket)) (msgr.ServerSocket, error) {
	resolved, err := net.ResolveTCPAddr("tcp", addr)
	if err != nil {
		return nil, err
	}
	l := &cmListener{listener: c.network.newListener(accept), setup: c, calls: c.network.worker(c.loop).newSequence()}
	l.retry = c.loop.NewTimer(l.relisten)
	l.calls.do(func() {
		wanted := resolved.AddrPort()
		if resolved.IP == nil {
			wanted = netip.AddrPortFrom(netip.IPv6Unspecified(), wanted.Port())
		}
		err = l.listen(wanted)
		if resolved.IP == nil && errors.Is(err, syscall.EAFNOSUPPORT) {
			err = l.listen(netip.AddrPortFrom(netip.IPv4Unspecified(), wanted.Port()))
		}
		if err == nil {
			l.addr, _ = l.id.Addrs()
		}
	})
	if err != nil {
		return nil, err
	}
	return l, nil
}

// listen and stopListening are control calls.
func (l *cmListener) listen(addr netip.AddrPort) (err error) {
	c := l.setup
	l.id, err = c.makeID(l, func() (verbs.CMID, error) { return c.channel.Listen(addr, c.trafficClass()) })
	return err
}

func (l *cmListener) stopListening() {
	if l.id != nil {
		l.setup.closeID(l.id)
		l.id = nil
	}
}

func (l *cmListener) relisten() {
	var err error
	l.calls.add(forFirmware, func() {
		l.stopListening()
		err = l.listen(l.addr)
	}, func() {
		if err != nil && !l.closed {
			l.network.host.Logger.Debug().Err(err).Stringer("addr", l.addr).Msg("rdma: cannot listen again yet")
			l.retry.Reset(relistenInterval)
		}
	})
}

func (l *cmListener) Addr() netip.AddrPort { return l.addr }

func (l *cmListener) Close() error {
	err := l.setup.loop.Do(func() {
		l.closed = true
		l.retry.Stop()
	})
	l.calls.do(l.stopListening)
	l.lobby.Close()
	return err
}

func (l *cmListener) take(event verbs.CMEvent) {
	c := l.setup
	switch {
	case event.Kind == verbs.CMRequest && l.closed:
		c.dropRequest(event)
	case event.Kind == verbs.CMRequest:
		a := &cmAnswer{listener: l, request: event.Offer}
		w := c.network.worker(c.network.host.Loops.Pick())
		a.end = c.newEnd(w, a.handle)
		a.end.id, c.owners[event.ID] = event.ID, a.end
		w.loop.Post(func() { l.lobby.On(w.loop).Enter(a) })
	case !l.closed:
		l.network.host.Logger.Warn().Err(event.Err).Msg("rdma: a listener has lost its device, and will listen again")
		l.retry.Stop()
		l.relisten()
	}
}

// A cmAnswer is the listener's side of one connection's set-up.
type cmAnswer struct {
	listener *cmListener
	end      *cmEnd
	ticket   *lobby.Ticket
	request  verbs.CMOffer
	peer     hello

	// The socket is ready once it has started and been greeted. Ceph does not greet,
	// so for that rdma_cm must say that the connection is established.
	ready, established bool
}

// Admit implements [lobby.Guest].
func (a *cmAnswer) Admit(ticket *lobby.Ticket) {
	var err error
	a.ticket = ticket
	if a.peer, err = parseHello(a.request.Private); err != nil {
		a.Evict(err)
		return
	}
	a.end.prepare(false, a.peer.ceph, a.accept)
}

// Evict implements [lobby.Guest]. It also ends a set-up that fails by itself.
func (a *cmAnswer) Evict(cause error) {
	e := a.end
	_, peer := e.id.Addrs()
	a.listener.logFailure(peer, cause)
	a.ticket.Leave()
	e.calls.add(forPeer, func() {
		_ = e.id.Reject(rejection(cause)) // If we have accepted, closing tells the peer.
	}, nil)
	e.abort()
}

func (a *cmAnswer) accept(err error) {
	if err != nil {
		a.Evict(err)
		return
	}
	e := a.end
	offer := e.offer(a.peer.ceph)
	offer.Reads = min(offer.Reads, a.peer.Reads)
	e.connect(a.peer, func() error { return e.id.Accept(offer) }, func(err error) {
		a.ready = err == nil
		a.advance(err)
	})
}

func (a *cmAnswer) handle(event verbs.CMEvent) {
	a.established = a.established || event.Kind == verbs.CMEstablished
	a.advance(cmFailure(event))
}

func (a *cmAnswer) advance(err error) {
	switch {
	case err != nil:
		a.Evict(err)
	case a.ready && (a.established || !a.peer.ceph):
		a.ticket.Leave()
		a.listener.accept(a.end.establish())
	}
}
