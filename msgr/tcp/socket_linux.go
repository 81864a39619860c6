package tcp

import (
	"fmt"
	"net"
	"net/netip"
	"time"

	"golang.org/x/sys/unix"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/eventloop"
	"github.com/asyncmsgr/asyncmsgr/msgr"
)

const (
	noFD = -1

	urgentData eventloop.Events = unix.EPOLLPRI

	allEvents = eventloop.Readable | urgentData | eventloop.Writable | eventloop.PeerClosed | eventloop.EdgeTriggered

	// lingerTime bounds how long a closed socket is looked after. The kernel
	// goes on delivering afterwards.
	lingerTime = time.Second
)

var errClosed = fmt.Errorf("tcp: %w", net.ErrClosed)

type socket struct {
	fd            int
	local, remote netip.AddrPort
	worker        *worker
	seat          *seat // nil once closed, and while moving
	handler       msgr.SocketHandler
	dialer        *dialer // until the handler has heard the outcome

	readErr, writeErr error

	ahead  chunkpool.List // read past the end of a bulk buffer, or by a probe
	filled int            // of the posted bulk buffer

	hasInput  bool // the kernel may hold bytes, the end or an error
	peerEnded bool // the end or an error is behind the bytes, with no edge to come
	sawUrgent bool // the peer has sent urgent data, at which a read stops short
	afterBulk bool // the last read from the kernel filled a bulk buffer
	lending   bool // the reader has been taking small messages with ReadInto
	blocked   bool // a write awaits Writable

	tellReadable, tellWritable bool
}

// A seat is a socket's place on one loop. The loop's callbacks reach the socket
// only through it, so none that is already queued can follow the socket to
// another loop.
type seat struct {
	socket  *socket // nil once the socket has left
	watch   *eventloop.Watch
	notify  *eventloop.Task
	starved bool // the pool will call when it has memory

	lowWater lowWater
}

// sit puts the socket on its worker's loop, whose load already counts it.
func (s *socket) sit() {
	t := &seat{socket: s}
	t.notify = s.worker.loop.NewTask(t.deliver)
	s.seat = t
}

// settle is sit for a connected socket.
func (s *socket) settle() {
	s.sit()
	if err := s.watch(); err != nil {
		s.fail(fmt.Errorf("tcp: %w", err))
		s.tellReadable = true
	}
}

func (s *socket) watch() (err error) {
	if s.seat.watch, err = s.worker.loop.Watch(s.fd, allEvents, s.handleEvents); err == nil {
		s.seat.watch.SetProbe(s.probe)
	}
	return err
}

func (s *socket) leave() {
	s.lowerMark()
	s.seat.watch.Stop()
	s.seat.socket = nil
	s.seat, s.handler = nil, nil
	s.worker.loop.AddLoad(-1)
}

func (s *socket) fail(err error) { s.readErr, s.writeErr = err, err }

func (s *socket) handleEvents(events eventloop.Events) {
	if s.dialer != nil && !s.dialer.established() {
		return
	}
	if events&(eventloop.PeerClosed|eventloop.Failed) != 0 {
		s.peerEnded = true
	}
	s.sawUrgent = s.sawUrgent || events&urgentData != 0
	if events&(eventloop.Readable|eventloop.PeerClosed|eventloop.Failed) != 0 {
		s.hasInput, s.tellReadable = true, true
	}
	if s.blocked && events&(eventloop.Writable|eventloop.Failed) != 0 {
		s.blocked, s.tellWritable = false, true
	}
	s.seat.deliver()
}

// deliver makes the calls that the handler is owed. Any of them may close the
// socket, or move it.
func (t *seat) deliver() {
	s := t.socket
	if s != nil && s.dialer != nil && !s.dialer.report() {
		return
	}
	if t.socket != nil && s.tellReadable && s.handler != nil {
		s.tellReadable = false
		s.handler.Readable()
	}
	if t.socket != nil && s.tellWritable && s.handler != nil {
		s.tellWritable = false
		s.handler.Writable()
	}
}

func (s *socket) Loop() *eventloop.Loop { return s.worker.loop }

func (s *socket) Info() msgr.SocketInfo {
	return msgr.SocketInfo{Stack: stackName, Local: s.local, Remote: s.remote}
}

func (s *socket) SetHandler(handler msgr.SocketHandler) {
	if s.seat == nil {
		return
	}
	s.handler = handler
	s.tellReadable = s.hasInput || s.ahead.Len() > 0 || s.readErr != nil
	if s.tellReadable || s.tellWritable {
		s.seat.notify.Defer()
	}
}

func (s *socket) MoveTo(loop *eventloop.Loop, arrived func()) {
	to := s.worker.network.worker(loop)
	open := s.seat != nil
	if open {
		s.leave()
		loop.AddLoad(1)
	}
	s.worker = to
	posted := loop.Post(func() {
		if open {
			s.settle() // Registering again reports whatever is ready.
		}
		arrived()
	})
	if open && !posted {
		s.ahead.Reset()
		reset(s.fd)
	}
}

func (s *socket) Close() {
	if fd := s.release(); fd != noFD {
		s.worker.linger(fd)
	}
}

func (s *socket) Abort() {
	if fd := s.release(); fd != noFD {
		reset(fd)
	}
}

// release frees all but the descriptor, which it returns if there is one.
func (s *socket) release() (fd int) {
	if s.seat == nil {
		return noFD
	}
	if s.dialer != nil {
		s.dialer.cancel()
	}
	s.leave()
	s.ahead.Reset()
	s.fail(errClosed)
	fd, s.fd = s.fd, noFD
	return fd
}

// linger closes fd once the peer has all that was written. The kernel answers
// input on a closed socket with a reset that destroys undelivered output, so
// until then input is read and dropped.
func (w *worker) linger(fd int) {
	_ = unix.Shutdown(fd, unix.SHUT_WR)
	safe := func() bool { return discardInput(fd) || !undelivered(fd) }
	if safe() {
		_ = unix.Close(fd)
		return
	}
	var watch *eventloop.Watch
	var timer *eventloop.Timer
	end := func() {
		watch.Stop()
		timer.Stop()
		_ = unix.Close(fd)
		w.network.lingering.Done()
	}
	w.network.lingering.Add(1)
	timer = w.loop.NewTimer(end)
	timer.Reset(lingerTime)
	// Without a watch, the timer still ends it.
	watch, _ = w.loop.Watch(fd, allEvents, func(eventloop.Events) {
		if safe() {
			end()
		}
	})
}
