package rdma

import (
	"errors"
	"fmt"
	"net/netip"
	"sync/atomic"

	"github.com/asyncmsgr/asyncmsgr/eventloop"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

// A candidate is a socket that is being set up. It is where set-up, in the files
// named setup_*, meets the data path. Set-up calls, on the worker's loop and in
// this order:
//
//	newCandidate  finds the port, opens the device and makes a queue pair
//	connect       posts the first receives, and connects the queue pair
//	start         begins the traffic, and waits for the peer's greeting
//	establish     makes the socket the user's
//
// or at any point abort. None of them waits. The first three report to a function,
// in a later callback and never after abort.
type candidate struct {
	worker   *worker
	socket   *socket // nil until it has a queue pair
	progress *eventloop.Task
	recheck  func()      // of what is being awaited, if anything is
	aborted  atomic.Bool // Control calls read it.
}

// A blueprint is what set-up knows before there is a queue pair.
type blueprint struct {
	provider      Provider
	local, remote netip.AddrPort
	dialler       bool
	peerIsCeph    bool

	// With rdma_cm these are the id, its port and its control calls. Otherwise the
	// candidate finds the port by the local address, and starts a sequence.
	cm    verbs.CMID
	port  verbs.Port
	calls *sequence
}

// A localEnd is what set-up tells the peer of a candidate.
type localEnd struct {
	verbs.Endpoint
	terms
	mtu            int
	sharedReceives bool
}

func (w *worker) newCandidate(b blueprint, then func(error)) *candidate {
	n, c := w.network, &candidate{worker: w}
	c.progress = w.loop.NewTask(func() {
		if c.recheck != nil {
			c.recheck()
		}
	})
	if b.cm == nil {
		b.calls = w.newSequence()
	}
	n.sockets.Add(1)
	var d *device
	var err error
	b.calls.add(forFirmware, func() {
		if c.aborted.Load() {
			err = errClosed
		} else if b.cm == nil {
			b.port, err = n.findPort(b.provider, b.local.Addr())
		}
		if err == nil {
			d, err = w.device(b.provider, b.port.Device)
		}
	}, func() {
		if err != nil {
			n.sockets.Done()
			c.report(then, err)
			return
		}
		defer d.release()
		s := w.newSocket(d, b)
		s.queue.whenOpen(func() { c.createQP(s, b, then) })
	})
	return c
}

// createQP is called with the socket's queue open, or ruined, and locked.
func (c *candidate) createQP(s *socket, b blueprint, then func(error)) {
	q := s.queue
	giveUp := func(err error) {
		q.leave(s.life.requests)
		c.worker.network.sockets.Done()
		c.report(then, err)
	}
	if c.aborted.Load() || q.err != nil {
		giveUp(q.err)
		return
	}
	config := s.qpConfig(b)
	var qp verbs.QP
	var err error
	s.control(func() { qp, err = q.cq.CreateQP(config) }, func() {
		if err != nil {
			giveUp(fmt.Errorf("create a queue pair: %w", q.device.explainQueue(err)))
			return
		}
		c.socket, s.life.setup = s, c.progress
		s.attach(qp)
		if c.aborted.Load() {
			s.life.abort()
		}
		c.report(then, nil)
	})
}

// local describes a candidate that has its queue pair.
func (c *candidate) local() localEnd {
	s := c.socket
	return localEnd{Endpoint: s.qp.Endpoint(), terms: s.terms(), mtu: s.port.MTU, sharedReceives: s.receiver.shared()}
}

// connect takes a step that connects the queue pair, and may wait for the peer.
// rdma_cm's dialler takes two.
func (c *candidate) connect(step func(verbs.QP) error, then func(error)) {
	s := c.socket
	c.await(then, func() error {
		if s.life.phase != working {
			return s.life.cause
		}
		if err := s.receiver.postFirst(); err != nil {
			return err
		}
		c.recheck = nil
		var err error
		s.queue.control(s.calls, forPeer, func() { err = step(s.qp) }, func() { c.report(then, err) })
		return errWait
	})
}

// start takes the peer's terms, which must have been checked, and mean nothing if
// it is Ceph. It reports when the peer's greeting is heard, or the socket fails.
func (c *candidate) start(peer terms, then func(error)) {
	s := c.socket
	s.queue.lock()
	defer s.queue.unlock()
	s.start(peer)
	c.await(then, func() error {
		switch {
		case s.dialect.greeted():
			return nil
		case s.life.phase >= draining:
			return s.life.cause
		}
		return errWait
	})
}

// greetAgain repeats a greeting that has had no answer. The control credits allow that once.
func (c *candidate) greetAgain() {
	s := c.socket
	s.queue.lock()
	defer s.queue.unlock()
	s.dialect.greetAgain()
}

// greeted reports whether the peer's greeting has been heard.
func (c *candidate) greeted() bool {
	s := c.socket
	s.queue.lock()
	defer s.queue.unlock()
	return s.dialect.greeted()
}

// establish ends set-up. The socket keeps the tether until just before its queue
// pair is destroyed.
func (c *candidate) establish(t tether, fallback string) *socket {
	s := c.socket
	s.queue.lock()
	defer s.queue.unlock()
	c.recheck, s.info.Fallback = nil, fallback
	s.life.establish(t)
	return s
}

// abort frees the candidate, as soon as any call in progress has returned. It does
// nothing to a nil candidate.
func (c *candidate) abort() {
	if c == nil {
		return
	}
	c.aborted.Store(true)
	c.recheck = nil
	if c.socket != nil {
		c.socket.Abort()
	}
}

// await calls try, with the queue locked, now and whenever the socket has news for
// set-up, until it returns something other than errWait to report.
func (c *candidate) await(then func(error), try func() error) {
	q := c.socket.queue
	c.recheck = func() {
		q.lock()
		err := try()
		q.unlock()
		if !errors.Is(err, errWait) && !c.aborted.Load() {
			c.recheck = nil
			then(err)
		}
	}
	c.progress.Post()
}

// report calls then in a callback of its own, with no lock held.
func (c *candidate) report(then func(error), err error) {
	c.worker.loop.Post(func() {
		if !c.aborted.Load() {
			then(err)
		}
	})
}
