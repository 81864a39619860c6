package rdma

import (
	"errors"
	"fmt"

	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

// A cmEnd is one end of an rdma_cm connection: first what sets its socket up, and
// then the socket's tether. It belongs to its worker's loop.
type cmEnd struct {
	setup  *cmSetup
	worker *worker
	// calls are the control calls on the id and on its queue pair. The first may be
	// the one that makes the id, so the loop uses that only once it has had an event.
	calls *sequence
	id    verbs.CMID

	candidate *candidate
	handle    func(verbs.CMEvent)
	closed    bool
}

// newEnd may be called on any loop.
func (c *cmSetup) newEnd(w *worker, handle func(verbs.CMEvent)) *cmEnd {
	w.loop.AddLoad(1)
	return &cmEnd{setup: c, worker: w, calls: w.newSequence(), handle: handle}
}

func (e *cmEnd) take(event verbs.CMEvent) {
	e.worker.loop.Post(func() {
		if !e.closed {
			e.handle(event)
		}
	})
}

// prepare makes the candidate, on the port that rdma_cm has chosen by the address.
func (e *cmEnd) prepare(dialler, peerIsCeph bool, then func(error)) {
	b := blueprint{provider: Verbs, dialler: dialler, peerIsCeph: peerIsCeph, cm: e.id, port: e.id.Port(), calls: e.calls}
	b.local, b.remote = e.id.Addrs()
	config := &e.setup.network.config
	if config.Device != "" && config.Device != b.port.Device || config.Port != 0 && config.Port != b.port.Number {
		then(fmt.Errorf("%v is on %s port %d, which the stack's settings do not allow", b.local.Addr(), b.port.Device, b.port.Number))
		return
	}
	e.candidate = e.worker.newCandidate(b, then)
}

// hello describes the candidate.
func (e *cmEnd) hello() hello {
	local := e.candidate.local()
	return hello{terms: local.terms, mtu: local.mtu}
}

// offer returns the request or the acceptance for the candidate. Ceph's is empty.
func (e *cmEnd) offer(peerIsCeph bool) verbs.CMOffer {
	if peerIsCeph {
		return verbs.CMOffer{}
	}
	ours := e.hello()
	return verbs.CMOffer{Private: ours.encode(), Reads: ours.Reads, SharedReceives: e.candidate.local().sharedReceives}
}

// connect takes the last step that connects the candidate, on the terms that the two
// hellos agree, and starts it. It reports a failure, or that the peer has greeted.
func (e *cmEnd) connect(peer hello, step func() error, then func(error)) {
	mtu, reads := agree(e.hello(), peer)
	e.candidate.connect(func(verbs.QP) error {
		e.id.Agree(mtu, reads)
		return step()
	}, func(err error) {
		if err != nil {
			then(err)
		} else {
			e.candidate.start(peer.terms, then)
		}
	})
}

// establish ends set-up, and returns the socket, tethered.
func (e *cmEnd) establish() *socket {
	s := e.candidate.establish(e, "")
	e.handle = func(event verbs.CMEvent) {
		if err := cmFailure(event); err != nil {
			s.untethered(err)
		}
	}
	return s
}

// Close is for the socket, which closes its tether once.
func (e *cmEnd) Close() {
	e.closed = true
	e.worker.loop.AddLoad(-1)
	e.calls.add(forPeer, func() {
		if e.id != nil {
			e.setup.closeID(e.id)
		}
	}, nil)
}

// abort ends a set-up that has not been established.
func (e *cmEnd) abort() {
	e.Close()
	e.candidate.abort()
}

var errDisconnected = errors.New("it disconnected")

// cmFailure returns the error that an event stands for, if any.
func cmFailure(event verbs.CMEvent) error {
	if event.Kind == verbs.CMDisconnected {
		return errDisconnected
	}
	return event.Err
}
