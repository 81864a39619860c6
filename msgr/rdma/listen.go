package rdma

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/asyncmsgr/asyncmsgr/eventloop"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/replay"
)

const (
	// A dialler has stepTime for its record, and as long for each offer.
	stepTime  = 10 * time.Second
	maxOffers = 4
	// maxAnswers bounds the exchanges in progress on one listener.
	maxAnswers = 2048
)

type listener struct {
	msgr.ServerSocket
	network *Network
	accept  func(msgr.ConnectedSocket)
	logger  zerolog.Logger // sampled, since anyone can make a set-up fail

	mu      sync.Mutex
	answers map[*answer]struct{}
	closed  bool
	moving  sync.WaitGroup // answers between two loops
}

// An answer is the listener's end of an exchange.
type answer struct {
	talk
	listener *listener
	offers   int
	why      string // what the dialler said of the better transports
}

func (x *exchange) Listen(addr string, accept func(msgr.ConnectedSocket)) (msgr.ServerSocket, error) {
	l := &listener{network: x.network, accept: accept, answers: map[*answer]struct{}{}}
	l.logger = x.network.host.Logger.Sample(zerolog.LevelSampler{WarnSampler: &zerolog.BurstSampler{Burst: 8, Period: 10 * time.Second}})
	var err error
	if l.ServerSocket, err = x.tcp.Listen(addr, l.answer); err != nil {
		return nil, err
	}
	return l, nil
}

func (l *listener) answer(tcp msgr.ConnectedSocket) {
	a := &answer{listener: l}
	a.tcp, a.fail = tcp, a.giveUp
	a.resume(a.awaitRecord)
}

// resume goes on with a step, on the loop that the connection has just reached.
func (a *answer) resume(step func() error) {
	l, loop := a.listener, a.tcp.Loop()
	a.worker, a.step = l.network.worker(loop), step
	a.timer = loop.NewTimer(func() { a.giveUp(os.ErrDeadlineExceeded) })
	l.mu.Lock()
	l.answers[a] = struct{}{}
	closed, crowded := l.closed, len(l.answers) > maxAnswers
	l.mu.Unlock()
	switch {
	case closed:
		l.forget(a)
		a.end()
	case crowded:
		a.giveUp(fmt.Errorf("%d others are being set up", maxAnswers))
	default:
		a.timer.Reset(stepTime)
		a.tcp.SetHandler(a)
		a.run()
	}
}

// moveTo takes the exchange to another loop, and goes on there with a step.
func (a *answer) moveTo(loop *eventloop.Loop, step func() error) error {
	l := a.listener
	l.forget(a)
	a.timer.Stop()
	a.step = nil
	// Not at once: run, our caller, is still looking at the answer.
	l.moving.Add(1)
	a.worker.loop.NewTask(func() {
		a.tcp.MoveTo(loop, func() {
			defer l.moving.Done()
			a.resume(step)
		})
	}).Defer()
	return nil
}

func (l *listener) forget(a *answer) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.answers, a)
}

func (l *listener) Close() error {
	err := l.ServerSocket.Close()
	l.mu.Lock()
	l.closed = true
	l.mu.Unlock()
	for loop, w := range l.network.workers {
		err = errors.Join(err, loop.Do(func() {
			l.mu.Lock()
			defer l.mu.Unlock()
			for a := range l.answers {
				if a.worker == w {
					delete(l.answers, a)
					a.end()
				}
			}
		}))
	}
	l.moving.Wait()
	return err
}

func (a *answer) Connected(error) {}

func (a *answer) giveUp(err error) {
	logger := &a.listener.logger
	event := logger.Warn
	if errors.Is(err, errHungUp) {
		event = logger.Debug // A port scan or a health check.
	}
	event().Err(err).Stringer("peer", a.tcp.Info().Remote).Msg("rdma: set-up failed")
	a.listener.forget(a)
	a.end()
}

func (a *answer) deliver(s msgr.ConnectedSocket) error {
	a.listener.forget(a)
	a.listener.accept(s)
	return nil
}

func (a *answer) awaitRecord() error {
	r, err := a.readRecord(true)
	switch {
	case errors.Is(err, errNotRDMA) && a.worker.network.config.Fallback:
		a.why = "the peer dialled with TCP"
		return a.useTCP()
	case errors.Is(err, errNotRDMA):
		// A messenger knows a record when it sees one, and tells its user.
		return a.send(record{ours: true}.encode(), func() error {
			return fmt.Errorf("%w: it opened with %q; use the same stack at both ends, or set Stack.Fallback", err, a.in)
		})
	case err != nil:
		return err
	case r.ours:
		return a.send(record{ours: true}.encode(), a.awaitOffer)
	}
	if err = a.try(blueprint{provider: Verbs, ceph: true}); err == nil {
		err = a.socket.takeCeph(r)
	}
	if err != nil {
		return fmt.Errorf("the peer is Ceph, which needs a card: %w", err)
	}
	a.socket.start(terms{}, nil)
	return a.send(record{Endpoint: a.socket.qp.Endpoint(), peerQP: r.QP}.encode(), a.awaitCeph)
}

func (a *answer) awaitCeph() error {
	r, err := a.readRecord(false)
	if err != nil {
		return err
	}
	if r.peerQP != a.socket.number {
		return fmt.Errorf("the peer has connected to queue pair %d, and ours is %d", r.peerQP, a.socket.number)
	}
	return a.deliver(a.established(""))
}

func (a *answer) awaitOffer() error {
	offer, err := a.readMessage()
	if err != nil {
		return err
	}
	if offer.Commit {
		return a.commit()
	}
	if a.offers++; a.offers > maxOffers {
		return fmt.Errorf("the peer made more than %d offers", maxOffers)
	}
	a.timer.Reset(stepTime)
	loops := a.worker.network.host.Loops.Loops()
	if wanted := offer.Loop - 1; a.offers == 1 && wanted >= 0 && wanted < len(loops) && wanted != a.worker.index {
		return a.moveTo(loops[wanted], func() error { return a.consider(offer) })
	}
	return a.consider(offer)
}

func (a *answer) consider(offer message) (err error) {
	a.why = offer.Why
	if !slices.Contains(a.worker.network.config.transports(), offer.Provider) {
		return a.refuse(errors.New("its settings do not allow it"))
	}
	if offer.Provider == plainTCP {
		return a.send(message{Provider: plainTCP}.encode(), a.useTCP)
	}
	if err = a.try(blueprint{provider: offer.Provider}); err == nil {
		err = a.socket.take(offer)
	}
	if err != nil {
		return a.refuse(err)
	}
	a.socket.start(offer.Terms, nil)
	ours := a.socket.offer()
	ours.Loop = a.worker.index + 1
	return a.send(ours.encode(), a.awaitOffer)
}

func (a *answer) refuse(why error) error {
	return a.send(message{Refusal: why.Error()}.encode(), a.awaitOffer)
}

func (a *answer) commit() error {
	if a.socket != nil {
		if greeted, _ := a.socket.greeted(); greeted {
			return a.deliver(a.established(a.why))
		}
	}
	return errors.New("the peer committed to a queue pair that has carried nothing")
}

func (a *answer) useTCP() error {
	return a.deliver(a.worker.fallBack(replay.Unread(a.surrender(), a.in), a.why))
}
