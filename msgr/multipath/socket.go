package multipath

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/eventloop"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/multipath/internal/frame"
	"github.com/asyncmsgr/asyncmsgr/msgr/multipath/internal/stream"
)

// ErrNoPath is wrapped, together with each path's cause, by the error of a
// socket that has run out of paths.
var ErrNoPath = errors.New("multipath: no path to the peer")

// A socket drives a stream with real links and timers. It ends when the stream
// is over, which may be before its owner closes it, or after.
type socket struct {
	// These do not change once the socket is registered.
	network *Network
	id      SocketID
	token   frame.Token
	peer    string // empty if accepted

	// home is seat, for those on other loops who look for the socket.
	home atomic.Pointer[seat]

	seat     *seat
	stream   *stream.Stream
	handler  msgr.SocketHandler
	info     msgr.SocketInfo
	opener   msgr.SocketInfo // of the link that opened the socket
	subflows []*subflow
	dialler  *dialler               // nil if accepted
	joined   [frame.MaxPaths]uint64 // the latest attempt accepted in each slot
	move     func()                 // a MoveTo that waits for posted buffers to fill

	// reprieve is what was left of the seat's expire timer when the socket left it.
	reprieve                   time.Duration
	tellReadable, tellWritable bool
	tellInfo                   bool
	closed                     bool
	ended                      bool
}

// newSocket returns a socket that has yet to sit on its loop.
func (n *Network) newSocket(loop *eventloop.Loop) *socket {
	s := &socket{network: n, info: msgr.SocketInfo{Stack: stackName}}
	s.seat = newSeat(n.worker(loop))
	s.home.Store(s.seat)
	o := &n.options
	config := stream.Config{Window: o.Window, Heartbeat: o.Heartbeat, MaxMisses: o.MaxMisses, FirstTrip: o.ConnectTimeout}
	s.stream = stream.New(config, driver{s}, s.seat.memory)
	return s
}

func (s *socket) Loop() *eventloop.Loop { return s.seat.loop }
func (s *socket) Info() msgr.SocketInfo { return s.info }

func (s *socket) SetHandler(handler msgr.SocketHandler) {
	if !s.closed {
		s.handler, s.tellReadable = handler, true
		s.seat.flush.Defer()
	}
}

func (s *socket) Read(p []byte) (int, error)              { return s.stream.Read(p) }
func (s *socket) ReadInto(dst *chunkpool.List) error      { return s.stream.ReadInto(dst) }
func (s *socket) ReadBulk(dst chunkpool.Buf) (int, error) { return s.stream.ReadBulk(dst) }
func (s *socket) Write(src *chunkpool.List) error         { return s.stream.Write(src) }
func (s *socket) CloseWrite() error                       { return s.stream.CloseWrite() }

func (s *socket) Close() { s.release(s.stream.Close) }
func (s *socket) Abort() { s.release(s.stream.Abort) }

func (s *socket) release(closeStream func()) {
	if s.closed {
		return
	}
	s.closed, s.handler = true, nil
	closeStream()
	s.expireIn(s.network.options.MaxOutage)
	if s.opening() {
		s.stream.Abort()
	}
}

// flush runs after the work that called for it, and so is where the socket may
// act on the stream and call its handler.
func (s *socket) flush() {
	seat := s.seat
	readable, writable := s.stream.Flush()
	s.tellReadable, s.tellWritable = s.tellReadable || readable, s.tellWritable || writable
	s.review()
	if s.move != nil && !s.stream.Posted() {
		s.move()
		return
	}
	// Any call may close the socket, or move it.
	if s.dialler != nil && !s.reportDial() {
		return
	}
	if seat.socket != nil && s.handler != nil && s.tellInfo {
		s.tellInfo = false
		if watcher, ok := s.handler.(msgr.InfoWatcher); ok {
			watcher.InfoChanged()
		}
	}
	if seat.socket != nil && s.handler != nil && s.tellReadable {
		s.tellReadable = false
		s.handler.Readable()
	}
	if seat.socket != nil && s.handler != nil && s.tellWritable {
		s.tellWritable = false
		s.handler.Writable()
	}
}

// review decides whether the socket can go on.
func (s *socket) review() {
	connected := slices.ContainsFunc(s.subflows, (*subflow).connected)
	switch {
	case s.ended:
	case s.stream.Over(), s.stream.Parting() && !connected:
		s.end(stream.ErrEnded)
	case s.stream.Parting():
		s.expireIn(partingTime)
	case connected:
		if !s.closed {
			s.seat.expire.Stop()
		}
	case s.dialler != nil && s.hopeless():
		s.end(s.noPath(ErrNoPath))
	case !s.opening():
		s.expireIn(s.network.options.MaxOutage)
	}
	if s.dialler == nil {
		s.forgetRemoved()
	}
}

// expireIn brings the socket's expiry forward.
func (s *socket) expireIn(d time.Duration) {
	if timer := s.seat.expire; !s.ended && (!timer.Pending() || d < timer.Left()) {
		timer.Reset(d)
	}
}

func (s *socket) expire() {
	if s.opening() {
		s.end(s.noPath(fmt.Errorf("%w: %w", ErrNoPath, os.ErrDeadlineExceeded)))
	} else {
		s.end(s.noPath(fmt.Errorf("%w for %v", ErrNoPath, s.network.options.MaxOutage)))
	}
}

// noPath adds each path's cause to err.
func (s *socket) noPath(err error) error {
	for _, f := range s.subflows {
		if f.cause != nil {
			err = fmt.Errorf("%w; %s: %w", err, f.path, f.cause)
		} else {
			err = fmt.Errorf("%w; %s: still %s", err, f.path, f.state)
		}
	}
	return err
}

// end frees all but the bytes that the owner has yet to read.
func (s *socket) end(err error) {
	s.ended = true
	if s.opening() {
		s.dialler.failure = err
	}
	s.stream.Fail(err)
	for _, f := range s.subflows {
		f.stopDialling()
	}
	s.seat.stopTimers()
	s.network.unregister(s)
}

// driver is a socket as its stream sees it.
type driver struct{ *socket }

func (d driver) Now() time.Duration { return time.Since(d.network.epoch) }
func (d driver) Wake()              { d.seat.flush.Defer() }
func (d driver) Delay()             { d.seat.delay.Reset(stream.Delay) }

func (d driver) Rouse() {
	if !d.ended {
		d.tickIn(d.network.options.Heartbeat)
	}
}

func (d driver) Stalled(slot frame.Slot, stalled bool) {
	if stalled {
		d.subflow(slot).become(Stalled, nil)
	} else {
		d.subflow(slot).become(Connected, nil)
	}
}

func (d driver) Dropped(slot frame.Slot, cause error) { d.subflow(slot).dropped(cause) }

// tickIn sets the heartbeat for about an interval from now. Sockets tick at the
// same multiples of the interval, so that a loop wakes once for all of them.
func (s *socket) tickIn(interval time.Duration) {
	now := s.seat.loop.Now().Sub(s.network.epoch)
	s.seat.heartbeat.TickIn((now + interval).Round(interval) - now)
}
