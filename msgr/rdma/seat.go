package rdma

import (
	"sync/atomic"

	"github.com/asyncmsgr/asyncmsgr/eventloop"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/notify"
)

type readiness = uint32

const (
	readable readiness = 1 << iota
	writable
)

// A seat is a socket's place on the loop that its handler runs on. A socket that
// moves gets a new one, so no call that is already queued can follow it.
type seat struct {
	loop     *eventloop.Loop
	notifier *notify.Notifier

	// After a move the news comes from another loop, and is relayed.
	moved   bool
	relay   *eventloop.Task
	pending atomic.Uint32
}

func newSeat(loop *eventloop.Loop, moved bool) *seat {
	t := &seat{loop: loop, notifier: notify.New(loop), moved: moved}
	if moved {
		t.relay = loop.NewTask(func() { t.deliver(t.pending.Swap(0)) })
	}
	return t
}

func (t *seat) tell(r readiness) {
	if t.moved {
		t.pending.Or(r)
		t.relay.Post()
	} else {
		t.deliver(r)
	}
}

func (t *seat) deliver(r readiness) {
	if r&readable != 0 {
		t.notifier.Readable()
	}
	if r&writable != 0 {
		t.notifier.Writable()
	}
}

func (s *socket) Loop() *eventloop.Loop { return s.seat.loop }

func (s *socket) SetHandler(handler msgr.SocketHandler) {
	if !s.closed {
		s.seat.notifier.SetHandler(handler)
	}
}

func (s *socket) MoveTo(loop *eventloop.Loop, arrived func()) {
	q := s.queue
	moved := s.seat.moved || loop != s.seat.loop
	if moved && !q.locking {
		q.locking = true
	}
	s.seat.notifier.Stop()
	q.lock()
	if !s.closed {
		s.shiftLoad(loop)
	}
	s.seat = newSeat(loop, moved)
	s.seat.tell(writable) // The old seat may have been about to say so.
	q.unlock()
	if loop != q.worker.loop {
		q.counts.moves.Add(1)
	}
	if !loop.Post(arrived) {
		s.Abort()
	}
}

// shiftLoad moves the load that the tether put on the socket's first loop.
func (s *socket) shiftLoad(to *eventloop.Loop) {
	s.seat.loop.AddLoad(-1)
	to.AddLoad(1)
}
