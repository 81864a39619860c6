package rdma

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"

	"github.com/asyncmsgr/asyncmsgr/eventloop"
	"github.com/asyncmsgr/asyncmsgr/msgr"
)

// A dial is the dialler's end of an exchange.
type dial struct {
	talk
	exchange *exchange
	pending  *pending
	untried  []Provider
	trying   Provider
	probing  bool
	peerLoop int
	// rejected has an error for each transport that has been given up.
	rejected reasons
}

// reasons is errors that read as one line.
type reasons []error

func (r reasons) Unwrap() []error { return r }

func (r reasons) Error() string {
	var texts []string
	for _, err := range r {
		texts = append(texts, err.Error())
	}
	return strings.Join(texts, "; ")
}

func (x *exchange) Dial(loop *eventloop.Loop, to msgr.DialTarget, handler msgr.SocketHandler) msgr.ConnectedSocket {
	d := &dial{exchange: x, untried: x.network.config.transports()}
	d.worker, d.fail, d.timer = x.network.worker(loop), d.giveUp, loop.NewTimer(d.expire)
	d.pending = newPending(loop, to, handler, d.end)
	d.tcp = x.tcp.Dial(loop, d.pending.to, d)
	return &d.pending.front
}

func (d *dial) Connected(err error) {
	switch {
	case err != nil:
		d.giveUp(err)
	case d.trying == plainTCP:
		_ = d.useTCP()
	default:
		d.timer.ResetAt(d.pending.deadline)
		d.step = d.open
		d.run()
	}
}

func (d *dial) giveUp(err error) {
	d.end()
	d.pending.fail(err)
}

func (d *dial) expire() {
	if d.probing && d.worker.loop.Now().Before(d.pending.deadline) {
		_ = d.reject(errNoData)
		d.run()
		return
	}
	why := errors.New("the peer did not finish set-up")
	if d.probing {
		why = fmt.Errorf("%s: %w", d.trying, errNoData)
	}
	d.giveUp(append(d.rejected, fmt.Errorf("%w: %w", why, os.ErrDeadlineExceeded)))
}

var errNoData = errors.New("the queue pairs connected, but no data passes between them")

// open sends a record that Ceph could act on, if we have a card.
func (d *dial) open() error {
	opening := record{ours: true}
	if d.untried[0] == Verbs {
		if err := d.try(blueprint{provider: Verbs, dialler: true, ceph: true}); err == nil {
			opening.Endpoint = d.socket.qp.Endpoint()
		} else {
			d.rejected, d.untried = reasons{fmt.Errorf("%s: %w", Verbs, err)}, d.untried[1:]
		}
	}
	if len(d.untried) == 0 {
		return d.rejected
	}
	return d.send(opening.opening(), d.awaitRecord)
}

func (d *dial) awaitRecord() error {
	r, err := d.readRecord(false)
	switch {
	case errors.Is(err, errNotRDMA) && bytes.HasPrefix(d.in, []byte("ceph")):
		return d.redial(errors.New("the peer speaks TCP on this port, and this end speaks RDMA: use the same stack at both ends"))
	case errors.Is(err, errNotRDMA):
		return d.redial(fmt.Errorf("%w: it opened with %q", err, d.in))
	case errors.Is(err, errHungUp), errors.Is(err, syscall.ECONNRESET):
		return d.redial(append(d.rejected, fmt.Errorf("%w, as one does that is not an RDMA listener, or is Ceph and needs a card", err)))
	case err != nil:
		return err
	case r.ours:
		return d.offerNext()
	case d.socket == nil:
		return append(d.rejected, errors.New("the peer is Ceph, which needs a card"))
	}
	if err := d.socket.takeCeph(r); err != nil {
		return err
	}
	d.socket.start(terms{}, nil)
	return d.send(record{Endpoint: d.socket.qp.Endpoint(), peerQP: r.QP}.encode(), d.useSocket)
}

// redial starts again with plain TCP, if the settings allow it.
func (d *dial) redial(why error) error {
	if !d.exchange.network.config.Fallback {
		return why
	}
	d.end()
	d.trying, d.rejected = plainTCP, reasons{errors.New("the peer does not speak RDMA on this port")}
	to := d.pending.to
	to.Timeout = max(d.pending.deadline.Sub(d.worker.loop.Now()), 1)
	d.tcp = d.exchange.tcp.Dial(d.worker.loop, to, d)
	return nil
}

func (d *dial) offerNext() error {
	if len(d.untried) == 0 {
		return d.rejected
	}
	d.trying, d.untried = d.untried[0], d.untried[1:]
	offer := message{Provider: plainTCP}
	if d.trying != plainTCP {
		if err := d.try(blueprint{provider: d.trying, dialler: true}); err != nil {
			return d.reject(err)
		}
		offer = d.socket.offer()
	}
	offer.Why, offer.Loop = d.rejected.Error(), d.worker.hints.loopFor(d.pending.to.Addr)
	return d.send(offer.encode(), d.awaitAnswer)
}

// reject gives up the transport being tried.
func (d *dial) reject(why error) error {
	d.rejected = append(d.rejected, fmt.Errorf("%s: %w", d.trying, why))
	d.step, d.probing = d.offerNext, false
	d.timer.ResetAt(d.pending.deadline)
	return nil
}

func (d *dial) awaitAnswer() error {
	answer, err := d.readMessage()
	switch {
	case err != nil:
		return err
	case answer.Provider != d.trying:
		return d.reject(errors.New("the peer refuses: " + answer.Refusal))
	case d.trying == plainTCP:
		return d.useTCP()
	}
	if err := d.socket.take(answer); err != nil {
		return d.reject(err)
	}
	loop := d.worker.loop
	d.socket.start(answer.Terms, loop.NewTask(d.run))
	if len(d.untried) > 0 {
		d.timer.Reset(min(d.exchange.probeTime, d.pending.deadline.Sub(loop.Now())/3))
	}
	d.step, d.probing, d.peerLoop = d.awaitGreeting, true, answer.Loop
	return nil
}

func (d *dial) awaitGreeting() error {
	greeted, err := d.socket.greeted()
	switch {
	case greeted:
		d.probing = false
		return d.send(message{Commit: true}.encode(), d.useSocket)
	case err != nil:
		return d.reject(err)
	}
	if err := d.need(1); err != nil {
		return err
	}
	return errors.New("the peer spoke out of turn during set-up")
}

func (d *dial) useSocket() error {
	d.worker.hints.note(d.pending.to.Addr, d.socket, d.peerLoop)
	d.pending.succeed(d.established(d.rejected.Error()))
	return nil
}

func (d *dial) useTCP() error {
	d.pending.succeed(d.worker.fallBack(d.surrender(), d.rejected.Error()))
	return nil
}
