package tcp

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/asyncmsgr/asyncmsgr/eventloop"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/resolve"
)

// A dialer connects a socket. It makes the attempts of a [resolve.Walk].
type dialer struct {
	socket *socket
	addr   string
	walk   *resolve.Walk
}

func (n *network) Dial(loop *eventloop.Loop, to msgr.DialTarget, handler msgr.SocketHandler) msgr.ConnectedSocket {
	s := &socket{fd: noFD, worker: n.worker(loop), handler: handler}
	loop.AddLoad(1)
	s.sit()

	d := &dialer{socket: s, addr: to.Addr}
	s.dialer, d.walk = d, n.resolver.NewWalk(loop, to, d)
	d.walk.Start()
	return s
}

func (d *dialer) Try(attempt resolve.Attempt) (err error) {
	s := d.socket
	s.remote = attempt.To
	if s.fd, err = s.worker.network.options.startConnect(attempt.From, attempt.To); err != nil {
		return err
	}
	return s.watch()
}

func (d *dialer) Drop() {
	if s := d.socket; s.fd != noFD {
		s.seat.watch.Stop()
		reset(s.fd)
		s.fd = noFD
	}
}

func (d *dialer) Fail(cause error) {
	d.socket.fail(fmt.Errorf("tcp: dial %q: %w", d.addr, cause))
	d.socket.seat.notify.Defer()
}

// established takes the first event of an attempt, and reports whether the
// socket is now connected.
func (d *dialer) established() bool {
	s := d.socket
	err := connectResult(s.fd)
	s.local = localAddr(s.fd)
	switch {
	case errors.Is(err, unix.ECONNRESET), errors.Is(err, unix.EPIPE):
		// The peer accepted and then hung up, perhaps after saying why.
		s.writeErr = fmt.Errorf("tcp: %v hung up: %w", s.remote, errors.Unwrap(err))
		err = nil
	case err == nil && s.local == s.remote:
		// With no listener, a socket that is given the port it is dialling
		// connects to itself.
		err = unix.ECONNREFUSED
	}
	if err != nil {
		d.walk.Next(err)
		return false
	}
	d.walk.Stop()
	return true
}

// report tells the handler the outcome if there is one, and returns whether
// that was success.
func (d *dialer) report() bool {
	if !d.walk.Stopped() {
		return false
	}
	s := d.socket
	err := s.readErr
	s.dialer = nil
	s.handler.Connected(err)
	return err == nil
}

func (d *dialer) cancel() {
	d.walk.Stop()
	d.Drop()
	d.socket.dialer = nil
}
