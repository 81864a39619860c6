package rdma

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strconv"
	"syscall"
	"time"

	"github.com/asyncmsgr/asyncmsgr/eventloop"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

// A cmDial is the dialler's side of rdma_cm. It tries each address of the host.
type cmDial struct {
	setup      *cmSetup
	worker     *worker
	pending    *pending
	timer      *eventloop.Timer
	stopLookup context.CancelFunc
	ended      bool

	addrs []netip.AddrPort // the first is being tried
	end   *cmEnd           // of that attempt
	ceph  bool             // it has turned out to be Ceph's
	cause error            // of the first attempt that failed
}

func (c *cmSetup) Dial(loop *eventloop.Loop, to msgr.DialTarget, handler msgr.SocketHandler) msgr.ConnectedSocket {
	d := &cmDial{setup: c, worker: c.network.worker(loop)}
	d.pending = newPending(loop, to, handler, d.stop)
	d.timer = loop.NewTimer(func() { d.next(fmt.Errorf("the peer does not answer: %w", os.ErrDeadlineExceeded)) })
	d.timer.ResetAt(d.pending.deadline)

	var ctx context.Context
	ctx, d.stopLookup = context.WithCancel(context.Background())
	c.lookups.Go(func() {
		addrs, err := lookUp(ctx, to)
		loop.Post(func() {
			if !d.ended {
				d.addrs, d.cause = addrs, err
				d.attempt()
			}
		})
	})
	loop.Readied()
	return &d.pending.front
}

// lookUp returns the target's addresses that its source can reach.
func lookUp(ctx context.Context, to msgr.DialTarget) (addrs []netip.AddrPort, err error) {
	host, digits, err := net.SplitHostPort(to.Addr)
	if err != nil {
		return nil, err
	}
	port, err := strconv.ParseUint(digits, 10, 16)
	if err != nil {
		return nil, fmt.Errorf("port %q is not a number from 0 to 65535", digits)
	}
	ip, err := netip.ParseAddr(host)
	ips := []netip.Addr{ip}
	if err != nil {
		if ips, err = net.DefaultResolver.LookupNetIP(ctx, "ip", host); err != nil {
			return nil, err
		}
	}
	for _, ip := range ips {
		if ip = ip.Unmap(); !to.Source.IsValid() || to.Source.Unmap().Is4() == ip.Is4() {
			addrs = append(addrs, netip.AddrPortFrom(ip, uint16(port)))
		}
	}
	if len(addrs) == 0 {
		return nil, fmt.Errorf("it has no address in the family of the source, %v", to.Source)
	}
	return addrs, nil
}

// attempt starts on the first address, or with none left ends the dial.
func (d *cmDial) attempt() {
	d.dropAttempt()
	if len(d.addrs) == 0 {
		d.stop()
		d.pending.fail(d.cause)
		return
	}
	// An address that swallows packets must leave time for the others.
	timeout := max(d.pending.deadline.Sub(d.worker.loop.Now()), 0) / time.Duration(len(d.addrs))
	d.timer.Reset(timeout)

	c := d.setup
	d.end = c.newEnd(d.worker, func(event verbs.CMEvent) { d.step(d.handle(event)) })
	var err error
	d.end.id, err = c.own(d.end, func() (verbs.CMID, error) {
		return c.channel.Resolve(d.pending.to.Source, d.addrs[0], c.trafficClass(), timeout)
	})
	d.step(err)
}

// step goes on to the next address if err is not nil.
func (d *cmDial) step(err error) {
	if err != nil {
		d.next(err)
	}
}

func (d *cmDial) next(cause error) {
	d.cause, d.ceph, d.addrs = cmp.Or(d.cause, cause), false, d.addrs[min(1, len(d.addrs)):]
	d.attempt()
}

func (d *cmDial) handle(event verbs.CMEvent) error {
	e := d.end
	switch event.Kind {
	case verbs.CMResolved:
		offer, err := e.prepare(true, d.ceph)
		if err != nil {
			return err
		}
		return e.drive(func() error { return e.id.Connect(offer) })
	case verbs.CMAccepted:
		return d.accepted(event.Offer)
	default:
		err := cmFailure(event)
		if why, ours := parseRejection(event.Offer.Private); ours {
			return fmt.Errorf("the peer refuses: %s: %w", why, syscall.ECONNREFUSED)
		} else if errors.Is(err, syscall.ECONNREFUSED) {
			return fmt.Errorf("%w (is the listener using the rdma_cm set-up too?)", err)
		}
		return err
	}
}

func (d *cmDial) accepted(offer verbs.CMOffer) error {
	e := d.end
	peer, ceph, err := parseOffer(offer)
	switch {
	case err != nil:
		return err
	case ceph && !d.ceph:
		// Ceph needs another kind of queue pair, and this one has been named.
		d.ceph = true
		d.attempt()
		return nil
	}
	if err := e.drive(e.id.Establish); err != nil {
		return err
	}
	if d.ceph {
		e.socket.start(terms{}, nil)
		d.succeed()
		return nil
	}
	e.socket.start(peer, d.worker.loop.NewTask(func() {
		if d.end != e {
			return
		}
		greeted, err := e.socket.greeted()
		if greeted {
			d.succeed()
		}
		d.step(err)
	}))
	return nil
}

func (d *cmDial) succeed() {
	e := d.end
	d.end = nil
	d.stop()
	d.pending.succeed(e.established())
}

func (d *cmDial) dropAttempt() {
	if d.end != nil {
		d.end.abort()
		d.end = nil
	}
}

func (d *cmDial) stop() {
	d.ended = true
	d.timer.Stop()
	d.stopLookup()
	d.dropAttempt()
}
