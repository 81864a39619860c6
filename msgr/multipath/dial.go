package multipath

import (
	"cmp"
	"crypto/rand"
	"errors"
	"slices"
	"time"

	"github.com/asyncmsgr/asyncmsgr/eventloop"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/resolve"
	"github.com/asyncmsgr/asyncmsgr/msgr/multipath/internal/frame"
)

// headStart is how long each path has to open the socket before the next is tried
// too. If they raced, one that led to the wrong peer could win.
const headStart = 250 * time.Millisecond

var (
	errDisconnected = errors.New("disconnected on request")
	errRemoved      = errors.New("removed on request")
	errRestarted    = errors.New("reconnected on request")
)

// dialler is what only the dialling side of a socket has.
type dialler struct {
	target   msgr.DialTarget
	attempts uint64 // hellos sent
	opened   bool   // a path has been welcomed
	failure  error  // or else why none was
	reported bool   // the handler has heard which
}

// Dial implements [msgr.Network].
func (n *Network) Dial(loop *eventloop.Loop, to msgr.DialTarget, handler msgr.SocketHandler) msgr.ConnectedSocket {
	if n.options.Ordinary != nil && n.options.Ordinary(to.Addr) {
		return n.inner[n.options.Default].Dial(loop, to, handler)
	}
	peer, err := parsePeer(to.Addr)
	s := n.newSocket(loop)
	s.peer, s.handler, s.dialler = peer, handler, &dialler{target: to}
	_, _ = rand.Read(s.token[:]) // It never fails.
	n.mu.Lock()
	n.register(s)
	n.mu.Unlock()
	s.sit()
	if err != nil {
		s.end(err)
		return s
	}
	s.expireIn(cmp.Or(to.Timeout, resolve.DefaultTimeout))
	s.followRoute()
	return s
}

func (s *socket) opening() bool { return s.dialler != nil && !s.dialler.opened }

// opened follows the first welcome. From here on a path may only join, so those
// that are asking to open begin again.
func (s *socket) opened(by *subflow, link msgr.SocketInfo) {
	s.dialler.opened = true
	s.opener, s.info.Origin = link, s.origin(by, link)
	for _, f := range s.subflows {
		if f != by && f.state != Disconnected {
			f.dial()
		}
	}
}

// reportDial tells the handler the outcome once there is one, and reports
// whether it has been told.
func (s *socket) reportDial() bool {
	d := s.dialler
	if !d.reported && (d.opened || d.failure != nil) && s.handler != nil {
		d.reported = true
		s.handler.Connected(d.failure)
		return true
	}
	return d.reported
}

// hopeless reports whether waiting can bring no path back. Paths that have all
// been disconnected on request may yet be reconnected.
func (s *socket) hopeless() bool {
	if slices.ContainsFunc(s.subflows, (*subflow).hopeful) {
		return false
	}
	return s.opening() || slices.ContainsFunc(s.subflows, func(f *subflow) bool { return f.state != Disconnected })
}

// followRoute makes the socket's paths and policy those of its peer.
func (s *socket) followRoute() {
	s.network.mu.Lock()
	r := s.network.route(s.peer)
	s.network.mu.Unlock()

	var slots frame.Slots
	for _, f := range s.subflows {
		if r.index(f.path) >= 0 {
			slots |= f.slot.Set()
			continue
		}
		f.disconnect(errRemoved)
		s.removeSubflow(f)
	}
	var wait time.Duration
	for _, want := range r.paths {
		f := s.subflowFor(want.Path, &slots)
		switch {
		case want.disconnected:
			f.disconnect(errDisconnected)
		case f.state == "" && s.opening():
			f.state = Connecting
			f.dialIn(wait)
			wait += headStart
		case f.state == "" || f.state == Disconnected || f.restarts != want.restarts:
			f.restart()
		}
		f.restarts = want.restarts
	}
	s.stream.Announce(frame.Policy(r.policy), slots)
	s.seat.flush.Defer()
}

// subflowFor returns a path's subflow, which if it is new takes a slot not in use.
func (s *socket) subflowFor(path Path, inUse *frame.Slots) *subflow {
	if i := slices.IndexFunc(s.subflows, func(f *subflow) bool { return f.path == path }); i >= 0 {
		return s.subflows[i]
	}
	f := &subflow{socket: s, path: path}
	for *inUse&f.slot.Set() != 0 {
		f.slot++
	}
	*inUse |= f.slot.Set()
	s.subflows = append(s.subflows, f)
	return f
}
