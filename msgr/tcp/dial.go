package tcp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/asyncmsgr/asyncmsgr/eventloop"
	"github.com/asyncmsgr/asyncmsgr/msgr"
)

const defaultDialTimeout = 10 * time.Second

// A dialer connects a socket, trying each address of the host in turn.
type dialer struct {
	socket     *socket
	target     msgr.DialTarget
	deadline   time.Time
	timer      *eventloop.Timer
	stopLookup context.CancelFunc
	untried    []netip.AddrPort
	cause      error // of each failure so far
	ended      bool
}

func (n *network) Dial(loop *eventloop.Loop, to msgr.DialTarget, handler msgr.SocketHandler) msgr.ConnectedSocket {
	s := &socket{fd: noFD, worker: n.worker(loop), handler: handler}
	loop.AddLoad(1)
	s.sit()

	to.Source = to.Source.Unmap()
	d := &dialer{socket: s, target: to, stopLookup: func() {}}
	d.deadline = loop.Now().Add(cmp.Or(to.Timeout, defaultDialTimeout))
	d.timer = loop.NewTimer(func() { d.retry(os.ErrDeadlineExceeded) })
	s.dialer = d
	d.start()
	return s
}

func (d *dialer) start() {
	host, port, err := splitAddr(d.target.Addr)
	if err != nil {
		d.retry(err)
		return
	}
	ip, err := netip.ParseAddr(host)
	switch {
	case host == "" || ip == netip.IPv6Unspecified():
		// This is how a listener on every address names itself.
		d.tryEach([]netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()}, port)
	case err == nil:
		d.tryEach([]netip.Addr{ip}, port)
	default:
		d.lookUp(host, port)
	}
}

func splitAddr(addr string) (host string, port uint16, err error) {
	host, digits, err := net.SplitHostPort(addr)
	if err != nil {
		return "", 0, err
	}
	number, err := strconv.ParseUint(digits, 10, 16)
	if err != nil {
		return "", 0, fmt.Errorf("port %q is not a number from 0 to 65535", digits)
	}
	return host, uint16(number), nil
}

func (d *dialer) lookUp(host string, port uint16) {
	w := d.socket.worker
	ctx, cancel := context.WithCancel(context.Background())
	d.stopLookup = cancel
	d.timer.ResetAt(d.deadline)
	w.network.background.Go(func() {
		ips, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
		w.loop.Post(func() {
			switch {
			case d.ended:
			case err != nil:
				d.retry(err)
			default:
				d.tryEach(ips, port)
			}
		})
	})
	w.loop.Readied()
}

func (d *dialer) tryEach(ips []netip.Addr, port uint16) {
	source := d.target.Source
	for _, ip := range ips {
		if ip = ip.Unmap(); !source.IsValid() || source.Is4() == ip.Is4() {
			d.untried = append(d.untried, netip.AddrPortFrom(ip, port))
		}
	}
	if len(d.untried) == 0 {
		d.cause = fmt.Errorf("it has no address in the family of the source, %v", source)
	}
	d.retry(nil)
}

// retry gives up the attempt in progress, and starts the next or fails.
func (d *dialer) retry(cause error) {
	s := d.socket
	for {
		d.note(cause)
		d.dropAttempt()
		if len(d.untried) == 0 {
			break
		}
		// An address that swallows packets must leave time for the others.
		d.timer.Reset(d.deadline.Sub(s.Loop().Now()) / time.Duration(len(d.untried)))
		s.remote, d.untried = d.untried[0], d.untried[1:]
		if s.fd, cause = s.worker.network.options.startConnect(d.target.Source, s.remote); cause == nil {
			cause = s.watch()
		}
		if cause == nil {
			return
		}
	}
	d.end()
	s.fail(fmt.Errorf("tcp: dial %q: %w", d.target.Addr, d.cause))
	s.seat.notify.Defer()
}

// note keeps each distinct cause, so that a family which this host lacks does
// not hide a refusal from the other.
func (d *dialer) note(cause error) {
	switch {
	case d.cause == nil:
		d.cause = cause
	case cause != nil && !strings.Contains(d.cause.Error(), cause.Error()):
		d.cause = fmt.Errorf("%w; %w", d.cause, cause)
	}
}

func (d *dialer) dropAttempt() {
	if s := d.socket; s.fd != noFD {
		s.seat.watch.Stop()
		reset(s.fd)
		s.fd = noFD
	}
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
		d.retry(err)
		return false
	}
	d.end()
	return true
}

// report tells the handler the outcome if there is one, and returns whether
// that was success.
func (d *dialer) report() bool {
	if !d.ended {
		return false
	}
	s := d.socket
	err := s.readErr
	s.dialer = nil
	s.handler.Connected(err)
	return err == nil
}

func (d *dialer) cancel() {
	d.end()
	d.dropAttempt()
	d.socket.dialer = nil
}

func (d *dialer) end() {
	d.ended = true
	d.timer.Stop()
	d.stopLookup()
}
