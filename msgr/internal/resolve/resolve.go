// Package resolve takes a dial through the addresses of its target, for any stack
// that runs on IP.
package resolve

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/asyncmsgr/asyncmsgr/eventloop"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/patience"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/routes"
)

// DefaultTimeout is what a zero [msgr.DialTarget.Timeout] means.
const DefaultTimeout = 10 * time.Second

// An Attempt is one way to reach a target.
type Attempt struct {
	// From is the address to bind, or zero.
	From netip.Addr
	To   netip.AddrPort
	// Timeout is the attempt's share of the dial's time. The walk enforces it.
	Timeout time.Duration
}

// A Dialler makes a walk's attempts. Its methods are called on the walk's loop,
// perhaps from within [Walk.Start].
type Dialler interface {
	// Try starts an attempt. Unless it returns an error, the dialler goes on to
	// call Next if the attempt fails, or Stop if it succeeds.
	Try(attempt Attempt) error
	// Drop frees the attempt in progress, if there is one.
	Drop()
	// Fail says that every attempt has failed, and why.
	Fail(cause error)
}

// A Resolver runs the look-ups of one network. The zero Resolver works.
type Resolver struct{ lookups sync.WaitGroup }

// Wait returns when no look-up is running. Stop each walk first.
func (r *Resolver) Wait() { r.lookups.Wait() }

// A Walk is one dial's way through its target's addresses. Use it on its loop.
type Walk struct {
	resolver *Resolver
	loop     *eventloop.Loop
	target   msgr.DialTarget
	dialler  Dialler

	timer      *patience.Timer // of the look-up, and then of each attempt
	reserve    time.Duration   // the dial's time beyond the timer's
	stopLookup context.CancelFunc
	untried    []Attempt
	cause      error // of each failure so far
	stopped    bool
}

// NewWalk returns a walk that has yet to start.
func (r *Resolver) NewWalk(loop *eventloop.Loop, to msgr.DialTarget, dialler Dialler) *Walk {
	to.Source, to.PreferredSource = to.Source.Unmap(), to.PreferredSource.Unmap()
	w := &Walk{resolver: r, loop: loop, target: to, dialler: dialler, stopLookup: func() {}}
	w.timer = patience.NewTimer(loop, func() { w.Next(os.ErrDeadlineExceeded) })
	return w
}

// Start looks the target up, off the loop if that may block, and makes the first
// attempt.
func (w *Walk) Start() {
	w.timer.Reset(cmp.Or(w.target.Timeout, DefaultTimeout))
	host, port, err := split(w.target.Addr)
	switch ips := literal(host); {
	case err != nil:
		w.Next(err)
	case ips != nil && !w.target.PreferredSource.IsValid():
		w.begin(plan(w.target, ips, port), false)
	default:
		w.lookUp(host, port)
	}
}

func split(addr string) (host string, port uint16, err error) {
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

// literal returns a host's addresses, or nil if it is a name.
func literal(host string) []netip.Addr {
	switch ip, err := netip.ParseAddr(host); {
	case host == "" || ip == netip.IPv6Unspecified():
		// This is how a listener on every address names itself.
		return []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()}
	case err == nil:
		return []netip.Addr{ip}
	default:
		return nil
	}
}

func (w *Walk) lookUp(host string, port uint16) {
	ctx, cancel := context.WithCancel(context.Background())
	w.stopLookup = cancel
	w.resolver.lookups.Go(func() {
		var err error
		ips := literal(host)
		named := ips == nil
		if named {
			ips, err = addrsOf(ctx, host)
		}
		attempts := plan(w.target, ips, port)
		w.loop.Post(func() {
			switch {
			case w.stopped:
			case err != nil:
				w.Next(err)
			default:
				w.begin(attempts, named)
			}
		})
	})
	w.loop.Readied()
}

// addrsOf is LookupNetIP, but keeps the zone without which a link-local address cannot be dialled.
func addrsOf(ctx context.Context, host string) (ips []netip.Addr, err error) {
	found, err := net.DefaultResolver.LookupIPAddr(ctx, host)
	for _, addr := range found {
		ip, _ := netip.AddrFromSlice(addr.IP)
		ips = append(ips, ip.WithZone(addr.Zone))
	}
	return ips, err
}

// plan returns an attempt for each address that the target's source can reach. It
// may block if the target has a preferred source.
func plan(to msgr.DialTarget, ips []netip.Addr, port uint16) (attempts []Attempt) {
	for _, ip := range ips {
		a := Attempt{From: to.Source, To: netip.AddrPortFrom(ip.Unmap(), port)}
		switch preferred := to.PreferredSource; {
		case a.From.IsValid() && a.From.Is4() != a.To.Addr().Is4():
			continue
		case !a.From.IsValid() && preferred.IsValid():
			if usual := routes.Source(a.To); usual != preferred && routes.IsLocal(preferred) && routes.Neighbours(usual, preferred) {
				a.From = preferred
			}
		}
		attempts = append(attempts, a)
	}
	return attempts
}

func (w *Walk) begin(attempts []Attempt, named bool) {
	switch {
	case len(attempts) == 0:
		w.cause = fmt.Errorf("it has no address in the family of the source, %v", w.target.Source)
	case named && w.target.Chooser != nil:
		attempts = choose(w.target.Chooser, attempts)
	}
	w.untried = attempts
	w.Next(nil)
}

func choose(chooser msgr.AddrChooser, attempts []Attempt) []Attempt {
	addrs := make([]netip.AddrPort, len(attempts))
	for i, a := range attempts {
		addrs[i] = a.To
	}
	chosen := slices.Index(addrs, chooser.Choose(addrs))
	if chosen < 0 {
		return attempts
	}
	return attempts[chosen : chosen+1]
}

// Next gives up the attempt in progress, and starts the next or fails the dial.
func (w *Walk) Next(cause error) {
	for {
		w.note(cause)
		w.dialler.Drop()
		if len(w.untried) == 0 {
			break
		}
		// An address that swallows packets must leave time for the others.
		attempt, left := w.untried[0], w.reserve+w.timer.Left()
		attempt.Timeout = left / time.Duration(len(w.untried))
		w.untried, w.reserve = w.untried[1:], left-attempt.Timeout
		w.timer.Reset(attempt.Timeout)
		cause = w.dialler.Try(attempt)
		if cause == nil {
			return
		}
	}
	w.Stop()
	w.dialler.Fail(w.cause)
}

// note keeps each distinct cause, so that a family which this host lacks does not
// hide a refusal from the other.
func (w *Walk) note(cause error) {
	switch {
	case w.cause == nil:
		w.cause = cause
	case cause != nil && !strings.Contains(w.cause.Error(), cause.Error()):
		w.cause = fmt.Errorf("%w; %w", w.cause, cause)
	}
}

// Stop ends the walk, and calls the dialler no more.
func (w *Walk) Stop() {
	w.stopped = true
	w.timer.Stop()
	w.stopLookup()
}

// Stopped reports whether the walk has ended, by Stop or by failing.
func (w *Walk) Stopped() bool { return w.stopped }
