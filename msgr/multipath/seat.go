package multipath

import (
	"time"

	"github.com/asyncmsgr/asyncmsgr/eventloop"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/patience"
)

// A seat is a socket's place on one loop, and is touched only there. Callbacks
// reach the socket through it, so none can follow the socket to another loop.
type seat struct {
	*worker
	socket *socket // nil until the socket arrives, and once it has left

	flush     *eventloop.Task
	delay     *eventloop.Timer
	heartbeat *patience.Clock
	lastBeat  time.Duration   // by that clock
	expire    *patience.Timer // gives the socket up
	counted   bool            // in the worker's sockets
}

func newSeat(w *worker) *seat {
	t := &seat{worker: w}
	t.flush = w.loop.NewTask(func() {
		if t.socket != nil {
			t.socket.flush()
		}
	})
	t.heartbeat = patience.NewClock(w.loop, t.beat)
	t.delay = w.loop.NewTimer(func() { t.socket.stream.Expire() })
	t.expire = patience.NewTimer(w.loop, func() { t.socket.expire() })
	return t
}

func (t *seat) beat() {
	s, passed := t.socket, t.heartbeat.Now()-t.lastBeat
	t.lastBeat += passed
	s.tickIn(s.stream.Tick(passed))
}

// sit starts the socket's work on its seat's loop.
func (s *socket) sit() {
	t := s.seat
	t.socket = s
	t.flush.Defer()
	if s.ended {
		return
	}
	t.counted = true
	t.sockets++
	s.tickIn(s.network.options.Heartbeat)
	if s.reprieve > 0 {
		t.expire.Reset(s.reprieve)
	}
}

// stopTimers ends the seat's work, but for telling the handler.
func (t *seat) stopTimers() {
	t.heartbeat.Stop()
	t.delay.Stop()
	t.expire.Stop()
	if !t.counted {
		return
	}
	t.counted = false
	if t.sockets--; t.sockets == 0 {
		t.memory.Headers.Release()
	}
}

// MoveTo implements [msgr.ConnectedSocket]. A link cannot move while it has a
// buffer posted, and the stream posts its own, so the move may have to wait. With
// no reader, the window or a heartbeat soon ends that.
func (s *socket) MoveTo(loop *eventloop.Loop, arrived func()) {
	to := s.network.worker(loop)
	s.handler = nil
	s.move = func() { s.travel(to, arrived) }
	if !s.stream.Posted() {
		s.move()
	}
}

func (s *socket) travel(to *worker, arrived func()) {
	var links []msgr.ConnectedSocket
	for _, f := range s.subflows {
		if f.stopDialling(); f.connected() {
			links = append(links, f.link)
		}
	}
	s.reprieve = s.seat.expire.Left()
	s.seat.stopTimers()
	s.seat.socket, s.move = nil, nil
	s.seat = newSeat(to)
	s.home.Store(s.seat)

	awaited := len(links) + 1
	arrive := func() {
		if awaited--; awaited == 0 {
			s.settle()
			arrived()
		}
	}
	for _, link := range links {
		link.MoveTo(to.loop, arrive)
	}
	to.loop.Post(arrive)
}

// settle takes up on a new loop what travel left off.
func (s *socket) settle() {
	s.stream.SetMemory(s.seat.memory)
	s.sit()
	if s.ended {
		return
	}
	driver{s}.Delay()
	for _, f := range s.subflows {
		if f.connected() {
			f.link.SetHandler(f)
			f.carried.Drained()
		} else if s.dialler != nil && (f.state == Connecting || f.state == Down) {
			f.dial()
		}
	}
}

// visit calls fn on the socket's loop, wherever that is by then, unless the
// socket has ended. Then it calls done. Any goroutine may call it.
func (s *socket) visit(fn func(*socket), done func()) {
	t := s.home.Load()
	posted := t.loop.Post(func() {
		if t.socket == nil {
			s.visit(fn, done)
			return
		}
		if !s.ended {
			fn(s)
		}
		done()
		t.loop.Readied()
	})
	if !posted {
		done()
	}
}
