package rdma

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/asyncmsgr/asyncmsgr/eventloop"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

// relistenInterval is how often a listener whose device has gone looks for it.
const relistenInterval = 200 * time.Millisecond

type cmListener struct {
	setup  *cmSetup
	addr   netip.AddrPort
	accept func(msgr.ConnectedSocket)

	// These belong to the setup's loop.
	id       verbs.CMID // nil while the device is gone, and once closed
	relisten *eventloop.Timer

	mu      sync.Mutex
	answers map[*cmAnswer]struct{}
}

func (c *cmSetup) Listen(addr string, accept func(msgr.ConnectedSocket)) (msgr.ServerSocket, error) {
	resolved, err := net.ResolveTCPAddr("tcp", addr)
	if err != nil {
		return nil, err
	}
	l := &cmListener{setup: c, addr: resolved.AddrPort(), accept: accept, answers: map[*cmAnswer]struct{}{}}
	l.relisten = c.loop.NewTimer(func() {
		if err := l.listen(l.addr); err != nil {
			c.network.host.Logger.Debug().Err(err).Stringer("addr", l.addr).Msg("rdma: cannot listen again yet")
			l.relisten.Reset(relistenInterval)
		}
	})
	stopped := c.loop.Do(func() {
		if resolved.IP != nil {
			err = l.listen(l.addr)
		} else if err = l.listen(netip.AddrPortFrom(netip.IPv6Unspecified(), l.addr.Port())); errors.Is(err, syscall.EAFNOSUPPORT) {
			err = l.listen(netip.AddrPortFrom(netip.IPv4Unspecified(), l.addr.Port()))
		}
		if err == nil {
			l.addr, _ = l.id.Addrs()
		}
	})
	if err = errors.Join(stopped, err); err != nil {
		return nil, err
	}
	return l, nil
}

func (l *cmListener) listen(addr netip.AddrPort) (err error) {
	c := l.setup
	l.id, err = c.own(l, func() (verbs.CMID, error) { return c.channel.Listen(addr, c.trafficClass()) })
	return err
}

func (l *cmListener) stopListening() {
	l.relisten.Stop()
	if l.id != nil {
		l.setup.closeID(l.id)
		l.id = nil
	}
}

func (l *cmListener) Addr() netip.AddrPort { return l.addr }

func (l *cmListener) Close() error {
	err := l.setup.loop.Do(l.stopListening)
	for loop, w := range l.setup.network.workers {
		err = errors.Join(err, loop.Do(func() {
			for _, a := range l.answersOn(w) {
				a.abort()
			}
		}))
	}
	return err
}

func (l *cmListener) answersOn(w *worker) (answers []*cmAnswer) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for a := range l.answers {
		if a.end.worker == w {
			answers = append(answers, a)
		}
	}
	return answers
}

func (l *cmListener) take(event verbs.CMEvent) {
	c := l.setup
	if event.Kind != verbs.CMRequest {
		c.network.host.Logger.Warn().Err(event.Err).Stringer("addr", l.addr).Msg("rdma: a listener is waiting for its device to return")
		l.stopListening()
		l.relisten.Reset(relistenInterval)
		return
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.answers) >= maxAnswers {
		_ = event.ID.Reject(rejection(fmt.Errorf("%d others are being set up", maxAnswers))) // Closing rejects too.
		event.ID.Close()
		return
	}
	a := &cmAnswer{listener: l}
	a.end = c.newEnd(c.network.worker(c.network.host.Loops.Pick()), a.handle)
	a.end.id, _ = c.own(a.end, func() (verbs.CMID, error) { return event.ID, nil })
	a.timer = a.end.worker.loop.NewTimer(func() { a.giveUp(os.ErrDeadlineExceeded) })
	l.answers[a] = struct{}{}
	a.end.take(event)
}

// A cmAnswer is the listener's side of one connection's set-up.
type cmAnswer struct {
	listener *cmListener
	end      *cmEnd
	timer    *eventloop.Timer
	ended    bool
}

func (a *cmAnswer) handle(event verbs.CMEvent) {
	switch event.Kind {
	case verbs.CMRequest:
		a.timer.Reset(stepTime)
		if err := a.answer(event.Offer); err != nil {
			_ = a.end.id.Reject(rejection(err)) // Closing rejects too.
			a.giveUp(err)
		}
	case verbs.CMEstablished:
		if a.end.socket.ceph {
			a.deliver()
		}
	default:
		a.giveUp(cmFailure(event))
	}
}

func (a *cmAnswer) answer(request verbs.CMOffer) error {
	e := a.end
	peer, ceph, err := parseOffer(request)
	if err != nil {
		return err
	}
	offer, err := e.prepare(false, ceph)
	if err != nil {
		return err
	}
	offer.Reads = min(offer.Reads, peer.Reads)
	if err := e.drive(func() error { return e.id.Accept(offer) }); err != nil {
		return err
	}
	e.socket.start(peer, e.worker.loop.NewTask(a.progress))
	return nil
}

func (a *cmAnswer) progress() {
	if a.ended {
		return
	}
	if greeted, err := a.end.socket.greeted(); greeted {
		a.deliver()
	} else if err != nil {
		a.giveUp(err)
	}
}

func (a *cmAnswer) deliver() {
	a.finish()
	a.listener.accept(a.end.established())
}

func (a *cmAnswer) giveUp(err error) {
	_, peer := a.end.id.Addrs()
	a.end.worker.network.host.Logger.Warn().Err(err).Stringer("peer", peer).Msg("rdma: set-up failed")
	a.abort()
}

func (a *cmAnswer) abort() {
	a.finish()
	a.end.abort()
}

func (a *cmAnswer) finish() {
	a.ended = true
	a.timer.Stop()
	l := a.listener
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.answers, a)
}
