package rdma

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"

	"github.com/asyncmsgr/asyncmsgr/eventloop"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/patience"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/resolve"
)

// A clientHandshake is the dialler's end of a set-up over TCP.
type clientHandshake struct {
	handshake
	setup   *tcpSetup
	pending *pending
	// timeout bounds the whole dial. While TCP is connecting, its own error says more.
	timeout    *patience.Timer
	connecting bool

	untried []Provider
	trying  Provider
	// rejected has an error for each transport that has been given up.
	rejected reasons

	// probing says that the greetings are on their way. If there is another transport
	// to try, probe bounds the wait for them.
	probing  bool
	probe    *patience.Timer
	peerLoop int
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

var errNoData = errors.New("the queue pairs connected, but no data passes between them")

func (t *tcpSetup) Dial(loop *eventloop.Loop, to msgr.DialTarget, handler msgr.SocketHandler) msgr.ConnectedSocket {
	c := &clientHandshake{setup: t, untried: t.network.config.transports()}
	c.worker, c.fail = t.network.worker(loop), c.giveUp
	c.pending = newPending(loop, to, handler, c.stop)
	c.timeout = patience.NewTimer(loop, c.expire)
	c.probe = patience.NewTimer(loop, func() { c.endProbe(errNoData) })
	c.timeout.Reset(cmp.Or(to.Timeout, resolve.DefaultTimeout))
	c.dialTCP()
	if _, ok := c.tcp.(msgr.Borrower); !ok && t.network.config.Fallback {
		return &c.pending.front
	}
	return borrowingDialled{&c.pending.front}
}

func (c *clientHandshake) dialTCP() {
	to := c.pending.to
	to.Timeout = max(c.timeout.Left(), 1)
	c.connecting = true
	c.tcp = c.setup.tcp.Dial(c.worker.loop, to, c)
}

func (c *clientHandshake) Connected(err error) {
	c.connecting = false
	switch {
	case err != nil:
		c.giveUp(err)
	case c.trying == plainTCP:
		_ = c.useTCP()
	case !c.timeout.Pending():
		c.expire()
	default:
		c.step = c.open
		c.run()
	}
}

func (c *clientHandshake) stop() {
	c.timeout.Stop()
	c.probe.Stop()
	c.end()
}

func (c *clientHandshake) giveUp(err error) {
	c.stop()
	c.pending.fail(err)
}

func (c *clientHandshake) expire() {
	if c.connecting {
		return
	}
	why := errors.New("the peer did not finish set-up")
	if c.probing {
		why = fmt.Errorf("%s: %w", c.trying, errNoData)
	}
	c.giveUp(append(c.rejected, fmt.Errorf("%w: %w", why, os.ErrDeadlineExceeded)))
}

// open sends a record that Ceph could act on, if we have a card.
func (c *clientHandshake) open() error {
	if c.untried[0] != Verbs {
		return c.sendOpening()
	}
	return c.try(blueprint{provider: Verbs, dialler: true, peerIsCeph: true}, c.sendOpening, func(err error) error {
		c.rejected, c.untried = reasons{fmt.Errorf("%s: %w", Verbs, err)}, c.untried[1:]
		return c.sendOpening()
	})
}

func (c *clientHandshake) sendOpening() error {
	if len(c.untried) == 0 {
		return c.rejected
	}
	opening := record{ours: true}
	if c.candidate != nil {
		opening.Endpoint = c.candidate.local().Endpoint
	}
	return c.send(opening.opening(), c.awaitRecord)
}

func (c *clientHandshake) awaitRecord() error {
	r, err := c.readRecord(false)
	switch {
	case errors.Is(err, errNotRDMA) && bytes.HasPrefix(c.in, []byte("ceph")):
		return c.redial(errors.New("the peer speaks TCP on this port, and this end speaks RDMA: use the same stack at both ends"))
	case errors.Is(err, errNotRDMA):
		return c.redial(fmt.Errorf("%w: it opened with %q", err, c.in))
	case errors.Is(err, errHungUp), errors.Is(err, syscall.ECONNRESET):
		hint := "as one does that is not an RDMA listener"
		if c.candidate == nil {
			hint += ", or is Ceph and needs a card"
		}
		return c.redial(append(c.rejected, fmt.Errorf("%w, %s", err, hint)))
	case err != nil:
		return err
	case r.ours:
		return c.offerNext()
	case c.candidate == nil:
		return append(c.rejected, errors.New("the peer is Ceph, which needs a card"))
	}
	connected := func() error { return c.answerCeph(r, c.useSocket) }
	return c.connectTo(r.Endpoint, cephMTU, cephReads, connected, func(err error) error { return err })
}

// redial starts again with plain TCP, if the settings allow it.
func (c *clientHandshake) redial(why error) error {
	if !c.worker.network.config.Fallback {
		return why
	}
	c.end()
	c.trying, c.rejected = plainTCP, reasons{errors.New("the peer does not speak RDMA on this port")}
	c.dialTCP()
	return nil
}

func (c *clientHandshake) offerNext() error {
	if len(c.untried) == 0 {
		return c.rejected
	}
	c.trying, c.untried = c.untried[0], c.untried[1:]
	if c.trying == plainTCP {
		return c.sendOffer(message{Provider: plainTCP})
	}
	return c.try(blueprint{provider: c.trying, dialler: true}, func() error {
		return c.sendOffer(offerOf(c.trying, c.candidate.local()))
	}, c.reject)
}

func (c *clientHandshake) sendOffer(offer message) error {
	offer.Why, offer.Loop = c.rejected.Error(), c.worker.hints.loopFor(c.pending.to.Addr)
	return c.send(offer.encode(), c.awaitAnswer)
}

// reject gives up the transport being tried.
func (c *clientHandshake) reject(why error) error {
	c.dropCandidate()
	c.rejected = append(c.rejected, fmt.Errorf("%s: %w", c.trying, why))
	c.step = c.offerNext
	return nil
}

func (c *clientHandshake) awaitAnswer() error {
	answer, err := c.readMessage()
	switch {
	case err != nil:
		return err
	case answer.Provider != c.trying:
		return c.reject(refusedWith(answer.Refusal))
	case c.trying == plainTCP:
		return c.useTCP()
	}
	return c.connect(answer, func() error { return c.startProbe(answer) }, c.reject)
}

func (c *clientHandshake) startProbe(answer message) error {
	c.candidate.start(answer.Terms, c.endProbe)
	if len(c.untried) > 0 {
		c.probe.Reset(min(c.setup.probeTime, c.timeout.Left()/3))
	}
	c.step, c.probing, c.peerLoop = c.expectSilence, true, answer.Loop
	return nil
}

func (c *clientHandshake) expectSilence() error {
	return cmp.Or(c.need(1), errors.New("the peer spoke out of turn during set-up"))
}

// endProbe commits to the candidate if its greetings have crossed.
func (c *clientHandshake) endProbe(err error) {
	c.probing = false
	c.probe.Stop()
	c.step = func() error {
		if err != nil {
			return c.reject(err)
		}
		return c.send(message{Commit: true}.encode(), c.useSocket)
	}
	c.run()
}

func (c *clientHandshake) useSocket() error {
	s := c.establish(c.rejected.Error())
	c.worker.hints.note(c.pending.to.Addr, s, c.peerLoop)
	return c.succeed(s)
}

func (c *clientHandshake) useTCP() error {
	return c.succeed(c.worker.fallBack(c.surrender(), c.rejected.Error()))
}

func (c *clientHandshake) succeed(s msgr.ConnectedSocket) error {
	c.stop()
	c.pending.succeed(s)
	return nil
}
