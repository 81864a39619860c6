package rdma

import (
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"github.com/asyncmsgr/asyncmsgr/eventloop"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/resolve"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

// greetAgainAfter is how long a dialler waits for an answer before it greets once more.
//
// Soft-iWARP sends its acceptance before it has the queue pair listen to the TCP socket,
// and looks in that socket only when a segment arrives. A greeting that comes in
// between lies there unread, until something follows it.
const greetAgainAfter = 500 * time.Millisecond

// A cmDial is the dialler's side of rdma_cm. It tries each address of the host.
type cmDial struct {
	setup   *cmSetup
	worker  *worker
	pending *pending
	walk    *resolve.Walk
	regreet *eventloop.Timer

	attempt    resolve.Attempt
	end        *cmEnd // of that attempt
	peerIsCeph bool   // as that address has turned out to be
}

func (c *cmSetup) Dial(loop *eventloop.Loop, to msgr.DialTarget, handler msgr.SocketHandler) msgr.ConnectedSocket {
	d := &cmDial{setup: c, worker: c.network.worker(loop)}
	d.walk = c.resolver.NewWalk(loop, to, d)
	d.regreet = loop.NewTimer(func() { d.end.candidate.greetAgain() })
	d.pending = newPending(loop, to, handler, func() {
		d.walk.Stop()
		d.Drop()
	})
	// Not at once: the walk may fail, and the handler must not hear from within Dial.
	loop.NewTask(func() {
		if !d.walk.Stopped() {
			d.walk.Start()
		}
	}).Defer()
	return borrowingDialled{&d.pending.front}
}

// Try implements [resolve.Dialler].
func (d *cmDial) Try(attempt resolve.Attempt) error {
	d.attempt, d.peerIsCeph = attempt, false
	d.resolve()
	return nil
}

// Drop implements [resolve.Dialler].
func (d *cmDial) Drop() {
	d.regreet.Stop()
	if d.end != nil {
		d.end.abort()
		d.end = nil
	}
}

// Fail implements [resolve.Dialler].
func (d *cmDial) Fail(cause error) {
	if errors.Is(cause, os.ErrDeadlineExceeded) {
		cause = fmt.Errorf("the peer does not answer: %w", cause)
	}
	d.pending.fail(cause)
}

// check goes on to the next address if err is not nil.
func (d *cmDial) check(err error) {
	if err != nil {
		d.walk.Next(err)
	}
}

// resolve makes an id, which finds the device and the route.
func (d *cmDial) resolve() {
	c, a := d.setup, d.attempt
	e := c.newEnd(d.worker, d.handle)
	d.end = e
	var err error
	e.calls.add(forFirmware, func() {
		_, err = c.makeID(e, func() (_ verbs.CMID, err error) {
			e.id, err = c.channel.Resolve(a.From, a.To, c.trafficClass(), a.Timeout)
			return e.id, err
		})
	}, func() {
		if !e.closed {
			d.check(err)
		}
	})
}

func (d *cmDial) handle(event verbs.CMEvent) {
	switch event.Kind {
	case verbs.CMResolved:
		d.end.prepare(true, d.peerIsCeph, d.request)
	case verbs.CMAccepted:
		d.accepted(event.Offer)
	default:
		d.check(explainFailure(event))
	}
}

func explainFailure(event verbs.CMEvent) error {
	err := cmFailure(event)
	if why, ours := parseRejection(event.Offer.Private); ours {
		return fmt.Errorf("%w: %w", refusedWith(why), syscall.ECONNREFUSED)
	} else if errors.Is(err, syscall.ECONNREFUSED) {
		return fmt.Errorf("%w (is the listener using the rdma_cm set-up too?)", err)
	}
	return err
}

func (d *cmDial) request(err error) {
	if err != nil {
		d.walk.Next(err)
		return
	}
	e := d.end
	offer := e.offer(d.peerIsCeph)
	e.candidate.connect(func(verbs.QP) error { return e.id.Connect(offer) }, d.check)
}

func (d *cmDial) accepted(offer verbs.CMOffer) {
	peer, err := parseHello(offer.Private)
	switch {
	case err != nil:
		d.walk.Next(err)
	case peer.ceph && !d.peerIsCeph:
		// Ceph needs another kind of queue pair, and this one has been named.
		d.Drop()
		d.peerIsCeph = true
		d.resolve()
	default:
		d.end.connect(peer, d.end.id.Establish, d.finish)
		d.regreet.Reset(greetAgainAfter)
	}
}

func (d *cmDial) finish(err error) {
	if err != nil {
		d.walk.Next(err)
		return
	}
	d.walk.Stop()
	d.regreet.Stop()
	e := d.end
	d.end = nil
	d.pending.succeed(e.establish())
}
