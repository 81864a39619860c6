package rdma

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"syscall"

	"github.com/asyncmsgr/asyncmsgr/eventloop"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/lobby"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/replay"
)

const maxOffers = 4

type tcpListener struct {
	msgr.ServerSocket
	listener
	moving sync.WaitGroup // handshakes between two loops
}

func (t *tcpSetup) Listen(addr string, accept func(msgr.ConnectedSocket)) (_ msgr.ServerSocket, err error) {
	l := &tcpListener{listener: t.network.newListener(accept)}
	if l.ServerSocket, err = t.tcp.Listen(addr, l.take); err != nil {
		return nil, err
	}
	return l, nil
}

func (l *tcpListener) take(tcp msgr.ConnectedSocket) {
	s := &serverHandshake{listener: l}
	s.tcp, s.fail, s.step = tcp, s.Evict, s.awaitRecord
	l.lobby.On(tcp.Loop()).Enter(s)
}

func (l *tcpListener) Close() error {
	err := l.ServerSocket.Close()
	l.lobby.Close()
	l.moving.Wait()
	return err
}

// A serverHandshake is the listener's end of a set-up over TCP.
type serverHandshake struct {
	handshake
	listener *tcpListener
	ticket   *lobby.Ticket
	offers   int
	refused  error  // why the last offer was refused
	why      string // what the dialler said of the better transports
}

// Admit implements [lobby.Guest].
func (s *serverHandshake) Admit(ticket *lobby.Ticket) {
	s.ticket, s.worker = ticket, s.listener.network.worker(s.tcp.Loop())
	s.tcp.SetHandler(s)
	s.run()
}

// Evict implements [lobby.Guest]. It also ends a handshake that fails by itself.
func (s *serverHandshake) Evict(cause error) {
	s.listener.logFailure(s.tcp.Info().Remote, cause)
	s.ticket.Leave()
	s.end()
}

func (s *serverHandshake) Connected(error) {}

// moveTo takes the handshake to another loop, and goes on there with a step.
func (s *serverHandshake) moveTo(loop *eventloop.Loop, step func() error) error {
	l := s.listener
	s.ticket.Leave()
	s.step = nil
	// Not at once: run, our caller, is still looking at the handshake.
	l.moving.Add(1)
	s.worker.loop.NewTask(func() {
		s.tcp.MoveTo(loop, func() {
			defer l.moving.Done()
			s.step = step
			l.lobby.On(loop).Readmit(s, stepTime)
		})
	}).Defer()
	return nil
}

func (s *serverHandshake) deliver(socket msgr.ConnectedSocket) error {
	s.ticket.Leave()
	s.listener.accept(socket)
	return nil
}

func (s *serverHandshake) awaitRecord() error {
	r, err := s.readRecord(true)
	switch {
	case len(s.in) == 0 && (errors.Is(err, errHungUp) || errors.Is(err, syscall.ECONNRESET)):
		// A readiness probe, which the messenger knows and counts.
		return s.deliver(replay.Unread(s.surrender(), nil))
	case errors.Is(err, errNotRDMA) && s.worker.network.config.Fallback:
		s.why = "the peer dialled with TCP"
		return s.useTCP()
	case errors.Is(err, errNotRDMA):
		// A messenger knows a record when it sees one, and tells its user.
		return s.send(record{ours: true}.encode(), func() error {
			return fmt.Errorf("%w: it opened with %q; use the same stack at both ends, or set Stack.Fallback", err, s.in)
		})
	case err != nil:
		return err
	case r.ours:
		return s.send(record{ours: true}.encode(), s.awaitOffer)
	}
	return s.serveCeph(r)
}

func (s *serverHandshake) serveCeph(peer record) error {
	failed := func(err error) error { return fmt.Errorf("the peer is Ceph, which needs a card: %w", err) }
	connected := func() error { return s.answerCeph(peer, s.awaitCeph) }
	created := func() error { return s.connectTo(peer.Endpoint, cephMTU, cephReads, connected, failed) }
	return s.try(blueprint{provider: Verbs, peerIsCeph: true}, created, failed)
}

func (s *serverHandshake) awaitCeph() error {
	r, err := s.readRecord(false)
	if err != nil {
		return err
	}
	if ours := s.candidate.local().QP; r.peerQP != ours {
		return fmt.Errorf("the peer has connected to queue pair %d, and ours is %d", r.peerQP, ours)
	}
	return s.deliver(s.establish(""))
}

func (s *serverHandshake) awaitOffer() error {
	offer, err := s.readMessage()
	if errors.Is(err, errHungUp) && s.refused != nil {
		return fmt.Errorf("%w, once it had been refused: %w", err, s.refused)
	} else if err != nil {
		return err
	}
	if offer.Commit {
		return s.commit()
	}
	s.offers++
	if s.offers > maxOffers {
		return fmt.Errorf("the peer made more than %d offers", maxOffers)
	}
	s.ticket.Extend()
	loops := s.worker.network.host.Loops.Loops()
	if wanted := offer.Loop - 1; s.offers == 1 && wanted >= 0 && wanted < len(loops) && wanted != s.worker.index {
		return s.moveTo(loops[wanted], func() error { return s.consider(offer) })
	}
	return s.consider(offer)
}

func (s *serverHandshake) consider(offer message) error {
	s.why = offer.Why
	if !slices.Contains(s.worker.network.config.transports(), offer.Provider) {
		return s.refuse(errors.New("its settings do not allow it"))
	}
	if offer.Provider == plainTCP {
		return s.send(message{Provider: plainTCP}.encode(), s.useTCP)
	}
	connected := func() error { return s.answer(offer) }
	created := func() error { return s.connect(offer, connected, s.refuse) }
	return s.try(blueprint{provider: offer.Provider}, created, s.refuse)
}

func (s *serverHandshake) answer(offer message) error {
	s.candidate.start(offer.Terms, func(error) {}) // The dialler says what came of it.
	ours := offerOf(offer.Provider, s.candidate.local())
	ours.Loop = s.worker.index + 1
	return s.send(ours.encode(), s.awaitOffer)
}

func (s *serverHandshake) refuse(why error) error {
	s.dropCandidate()
	s.refused = why
	return s.send(message{Refusal: why.Error()}.encode(), s.awaitOffer)
}

func (s *serverHandshake) commit() error {
	if s.candidate == nil || !s.candidate.greeted() {
		return errors.New("the peer committed to a queue pair that has carried nothing")
	}
	return s.deliver(s.establish(s.why))
}

func (s *serverHandshake) useTCP() error {
	return s.deliver(s.worker.fallBack(replay.Unread(s.surrender(), s.in), s.why))
}
