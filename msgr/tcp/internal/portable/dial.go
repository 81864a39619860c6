package portable

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"syscall"

	"github.com/asyncmsgr/asyncmsgr/eventloop"
	"github.com/asyncmsgr/asyncmsgr/internal/errno"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/resolve"
)

// A dialer connects a socket. It makes the attempts of a [resolve.Walk], each on a
// goroutine of its own.
type dialer struct {
	socket  *socket
	addr    string
	handler msgr.SocketHandler
	walk    *resolve.Walk
	// dropAttempt is called only on the loop, so there an attempt's context says
	// for certain whether it is still wanted.
	dropAttempt context.CancelFunc
}

func (n *network) Dial(loop *eventloop.Loop, to msgr.DialTarget, handler msgr.SocketHandler) msgr.ConnectedSocket {
	s := n.newSocket(loop)
	d := &dialer{socket: s, addr: to.Addr, handler: handler, dropAttempt: func() {}}
	s.dialer, d.walk = d, n.resolver.NewWalk(loop, to, d)
	d.walk.Start()
	return s
}

func (d *dialer) Try(attempt resolve.Attempt) error {
	n, loop := d.socket.network, d.socket.loop
	ctx, cancel := context.WithCancel(n.expired)
	d.dropAttempt, d.socket.info.Remote = cancel, attempt.To
	n.running.Go(func() {
		defer cancel()
		conn, err := n.options.connect(ctx, attempt)
		wanted := false
		_ = loop.Do(func() { // A loop that has stopped wants nothing.
			wanted = ctx.Err() == nil
			if wanted {
				d.attemptEnded(conn, err)
			}
		})
		if err == nil && !wanted {
			reset(conn)
		}
	})
	loop.Readied()
	return nil
}

func (o Options) connect(ctx context.Context, attempt resolve.Attempt) (*net.TCPConn, error) {
	dialer := net.Dialer{Control: o.control, KeepAlive: -1}
	if attempt.From.IsValid() {
		dialer.LocalAddr = net.TCPAddrFromAddrPort(netip.AddrPortFrom(attempt.From, 0))
	}
	dialled, err := dialer.DialContext(ctx, "tcp", attempt.To.String())
	if failure, ok := errors.AsType[*net.OpError](err); ok {
		err = failure.Err // The rest repeats the address.
	}
	if err != nil {
		return nil, errno.Posix(err)
	}
	conn := dialled.(*net.TCPConn)
	if addrPort(conn.LocalAddr()) == addrPort(conn.RemoteAddr()) {
		// With no listener, a socket that is given the port it is dialling
		// connects to itself.
		reset(conn)
		return nil, syscall.ECONNREFUSED
	}
	return conn, nil
}

func (d *dialer) attemptEnded(conn *net.TCPConn, err error) {
	if err != nil {
		d.walk.Next(err)
		return
	}
	d.walk.Stop()
	d.socket.start(conn)
	d.reportLater(nil)
}

func (d *dialer) Drop() { d.dropAttempt() }

func (d *dialer) Fail(cause error) {
	d.socket.withoutStream = fmt.Errorf("tcp: dial %q: %w", d.addr, cause)
	d.reportLater(d.socket.withoutStream)
}

// reportLater tells the handler the outcome, unless the socket is closed first.
func (d *dialer) reportLater(outcome error) {
	s := d.socket
	s.loop.NewTask(func() {
		if s.closed {
			return
		}
		s.dialer = nil
		if outcome == nil {
			s.SetHandler(d.handler) // The calls that it leads to come after this one.
		}
		d.handler.Connected(outcome)
	}).Defer()
}

func (d *dialer) cancel() {
	d.walk.Stop()
	d.Drop()
}
