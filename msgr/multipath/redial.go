package multipath

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/netip"
	"os"
	"slices"
	"time"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/patience"
	"github.com/asyncmsgr/asyncmsgr/msgr/multipath/internal/frame"
)

// errRefused means that the listener answered, and would not have the path.
var errRefused = errors.New("refused by the peer")

// redial is a subflow's state on the dialling side.
type redial struct {
	attempt  *attempt        // nil unless a link is being set up
	timer    *patience.Timer // starts the next attempt, or ends this one
	retries  int             // since the path was last connected
	backoff  time.Duration
	joinedAt time.Time
	restarts uint64
}

// hopeful reports whether the path may come back by itself. One that the peer
// has refused is still tried, but is no reason to keep the socket.
func (f *subflow) hopeful() bool {
	if f.socket.opening() {
		return f.state == Connecting
	}
	return (f.state == Connecting || f.state == Down) && !errors.Is(f.cause, errRefused)
}

func (f *subflow) setTimer(d time.Duration, fn func()) {
	f.timer.Stop()
	f.timer = patience.NewTimer(f.socket.seat.loop, fn)
	f.timer.Reset(d)
}

func (f *subflow) dialIn(d time.Duration) {
	if d == 0 {
		f.dial()
	} else {
		f.setTimer(d, f.dial)
	}
}

func (f *subflow) dial() {
	s := f.socket
	f.stopDialling()
	f.state, f.attempt = Connecting, &attempt{subflow: f}
	to := s.dialler.target
	to.Addr, to.Source, to.Timeout = f.path.Addr, cmp.Or(f.path.Source, to.Source), s.network.options.ConnectTimeout
	if !s.opening() {
		to.Chooser = f
	}
	f.attempt.link = s.network.inner[f.path.Stack].Dial(s.seat.loop, to, f.attempt)
}

// Choose picks among the addresses of a path's host name: first the one where the
// socket is known to be, and at each retry the next.
func (f *subflow) Choose(addrs []netip.AddrPort) netip.AddrPort {
	known := cmp.Or(f.info.Remote, f.socket.opener.Remote)
	addrs = slices.SortedFunc(slices.Values(addrs), netip.AddrPort.Compare)
	return addrs[(max(0, slices.Index(addrs, known))+max(0, f.retries-1))%len(addrs)]
}

func (f *subflow) stopDialling() {
	f.timer.Stop()
	if a := f.attempt; a != nil {
		f.attempt = nil
		a.hello.Reset()
		a.link.Abort()
	}
}

// lost follows the failure of a link or an attempt.
func (f *subflow) lost(cause error) {
	s, options := f.socket, &f.socket.network.options
	f.stopDialling()
	switch {
	case f.state == Disconnected:
	case s.opening():
		f.become(Down, cause)
		s.dialNext()
	case s.stream.Parting() || s.stream.Over():
		f.become(Failed, cause)
	case options.ReconnectAttempts != 0 && f.retries >= options.ReconnectAttempts && !errors.Is(cause, errRestarted):
		f.become(Failed, cause)
	default:
		// A path that fails as soon as it connects goes on backing off.
		if f.state != Connecting && s.seat.loop.Now().Sub(f.joinedAt) > options.MaxBackoff {
			f.backoff = 0
		}
		f.backoff = min(max(2*f.backoff, options.MinBackoff), options.MaxBackoff)
		f.retries++
		f.become(Down, cause)
		f.dialIn(f.backoff - rand.N(f.backoff/2+1))
	}
}

// dialNext starts the next path that is waiting out another's head start.
func (s *socket) dialNext() {
	for _, f := range s.subflows {
		if f.state == Connecting && f.attempt == nil {
			f.dial()
			return
		}
	}
}

func (f *subflow) disconnect(cause error) {
	f.become(Disconnected, cause)
	f.stopDialling()
	f.socket.stream.Drop(f.slot, cause)
}

func (f *subflow) restart() {
	f.socket.stream.Drop(f.slot, errRestarted)
	f.retries, f.backoff, f.cause = 0, 0, nil
	f.dial()
}

// An attempt is the handler of a link until the greetings are done.
type attempt struct {
	subflow *subflow
	link    msgr.ConnectedSocket
	hello   chunkpool.List
	reply   [frame.ReplySize]byte
	read    int
}

func (a *attempt) Connected(err error) {
	f, s := a.subflow, a.subflow.socket
	if check := s.network.host.CheckAddr; err == nil && check != nil {
		err = check(a.link.Info().Remote.Addr())
	}
	if err != nil {
		f.lost(err)
		return
	}
	s.dialler.attempts++
	hello := frame.Hello{Open: s.opening(), Slot: f.slot, Token: s.token, Attempt: s.dialler.attempts}
	a.hello.Append(chunkpool.Lend(hello.Append(nil), nil))
	timeout := s.network.options.ConnectTimeout
	f.setTimer(timeout, func() { f.lost(fmt.Errorf("no greeting in %v: %w", timeout, os.ErrDeadlineExceeded)) })
	a.Writable()
}

func (a *attempt) Writable() {
	if err := a.link.Write(&a.hello); err != nil {
		a.refused(err)
	}
}

func (a *attempt) Readable() {
	n, err := a.link.Read(a.reply[a.read:])
	a.read += n
	switch {
	case err != nil:
		a.refused(err)
	case !frame.HasMagic(a.reply[:a.read]):
		a.subflow.lost(frame.ErrNotMultipath)
	case a.read == len(a.reply):
		a.answered(frame.ParseReply(&a.reply))
	}
}

func (a *attempt) refused(err error) {
	if errors.Is(err, io.EOF) {
		a.subflow.lost(errors.New("closed by the far end before its greeting"))
	} else if !errors.Is(err, msgr.ErrWouldBlock) {
		a.subflow.lost(err)
	}
}

func (a *attempt) answered(verdict frame.Verdict) {
	f, s := a.subflow, a.subflow.socket
	switch {
	case verdict != frame.Welcome:
		f.lost(fmt.Errorf("%w: %v", errRefused, verdict))
	case a.hello.Len() > 0:
		f.lost(fmt.Errorf("%w: a welcome before the hello", frame.ErrMalformed))
	case s.stream.Parting():
		f.lost(errors.New("the socket is closed"))
	default:
		f.timer.Stop()
		f.attempt, f.retries, f.joinedAt = nil, 0, s.seat.loop.Now()
		if s.opening() {
			s.opened(f, a.link.Info())
		}
		f.join(a.link, nil)
	}
}
