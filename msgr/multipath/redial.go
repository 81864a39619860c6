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

// redial is a lane's state on the dialling side.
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
func (l *lane) hopeful() bool {
	if l.socket.opening() {
		return l.state == Connecting
	}
	return (l.state == Connecting || l.state == Down) && !errors.Is(l.cause, errRefused)
}

func (l *lane) setTimer(d time.Duration, fn func()) {
	l.timer.Stop()
	l.timer = patience.NewTimer(l.socket.seat.loop, fn)
	l.timer.Reset(d)
}

func (l *lane) dialIn(d time.Duration) {
	if d == 0 {
		l.dial()
	} else {
		l.setTimer(d, l.dial)
	}
}

func (l *lane) dial() {
	s := l.socket
	l.stopDialling()
	l.state, l.attempt = Connecting, &attempt{lane: l}
	to := s.dialler.target
	to.Addr, to.Source, to.Timeout = l.path.Addr, cmp.Or(l.path.Source, to.Source), s.network.options.ConnectTimeout
	if !s.opening() {
		to.Chooser = l
	}
	l.attempt.link = s.network.inner[l.path.Stack].Dial(s.seat.loop, to, l.attempt)
}

// Choose picks among the addresses of a path's host name: first the one where the
// socket is known to be, and at each retry the next.
func (l *lane) Choose(addrs []netip.AddrPort) netip.AddrPort {
	known := cmp.Or(l.info.Remote, l.socket.opener.Remote)
	addrs = slices.SortedFunc(slices.Values(addrs), netip.AddrPort.Compare)
	return addrs[(max(0, slices.Index(addrs, known))+max(0, l.retries-1))%len(addrs)]
}

func (l *lane) stopDialling() {
	l.timer.Stop()
	if a := l.attempt; a != nil {
		l.attempt = nil
		a.hello.Reset()
		a.link.Abort()
	}
}

// lost follows the failure of a link or an attempt.
func (l *lane) lost(cause error) {
	s, options := l.socket, &l.socket.network.options
	l.stopDialling()
	switch {
	case l.state == Disconnected:
	case s.opening():
		l.become(Down, cause)
		s.dialNext()
	case s.stream.Parting() || s.stream.Over():
		l.become(Failed, cause)
	case options.ReconnectAttempts != 0 && l.retries >= options.ReconnectAttempts && !errors.Is(cause, errRestarted):
		l.become(Failed, cause)
	default:
		// A path that fails as soon as it connects goes on backing off.
		if l.state != Connecting && s.seat.loop.Now().Sub(l.joinedAt) > options.MaxBackoff {
			l.backoff = 0
		}
		l.backoff = min(max(2*l.backoff, options.MinBackoff), options.MaxBackoff)
		l.retries++
		l.become(Down, cause)
		l.dialIn(l.backoff - rand.N(l.backoff/2+1))
	}
}

// dialNext starts the next path that is waiting out another's head start.
func (s *socket) dialNext() {
	for _, l := range s.lanes {
		if l.state == Connecting && l.attempt == nil {
			l.dial()
			return
		}
	}
}

func (l *lane) disconnect(cause error) {
	l.become(Disconnected, cause)
	l.stopDialling()
	l.socket.stream.Drop(l.slot, cause)
}

func (l *lane) restart() {
	l.socket.stream.Drop(l.slot, errRestarted)
	l.retries, l.backoff, l.cause = 0, 0, nil
	l.dial()
}

// An attempt is the handler of a link until the greetings are done.
type attempt struct {
	lane  *lane
	link  msgr.ConnectedSocket
	hello chunkpool.List
	reply [frame.ReplySize]byte
	read  int
}

func (a *attempt) Connected(err error) {
	l, s := a.lane, a.lane.socket
	if check := s.network.host.CheckAddr; err == nil && check != nil {
		err = check(a.link.Info().Remote.Addr())
	}
	if err != nil {
		l.lost(err)
		return
	}
	s.dialler.attempts++
	hello := frame.Hello{Open: s.opening(), Slot: l.slot, Token: s.token, Attempt: s.dialler.attempts}
	a.hello.Append(chunkpool.Lend(hello.Append(nil), nil))
	timeout := s.network.options.ConnectTimeout
	l.setTimer(timeout, func() { l.lost(fmt.Errorf("no greeting in %v: %w", timeout, os.ErrDeadlineExceeded)) })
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
		a.lane.lost(frame.ErrNotMultipath)
	case a.read == len(a.reply):
		a.answered(frame.ParseReply(&a.reply))
	}
}

func (a *attempt) refused(err error) {
	if errors.Is(err, io.EOF) {
		a.lane.lost(errors.New("closed by the far end before its greeting"))
	} else if !errors.Is(err, msgr.ErrWouldBlock) {
		a.lane.lost(err)
	}
}

func (a *attempt) answered(verdict frame.Verdict) {
	l, s := a.lane, a.lane.socket
	switch {
	case verdict != frame.Welcome:
		l.lost(fmt.Errorf("%w: %v", errRefused, verdict))
	case a.hello.Len() > 0:
		l.lost(fmt.Errorf("%w: a welcome before the hello", frame.ErrMalformed))
	case s.stream.Parting():
		l.lost(errors.New("the socket is closed"))
	default:
		l.timer.Stop()
		l.attempt, l.retries, l.joinedAt = nil, 0, s.seat.loop.Now()
		if s.opening() {
			s.opened(l, a.link.Info())
		}
		l.join(a.link, nil)
	}
}
