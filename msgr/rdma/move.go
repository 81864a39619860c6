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

// A home is a socket's place on the loop that its handler runs on. A socket that
// moves gets a new one, so no call that is already queued can follow it.
type home struct {
	loop     *eventloop.Loop
	notifier *notify.Notifier

	// After a move the news comes from another loop, and is relayed.
	moved   bool
	relay   *eventloop.Task
	pending atomic.Uint32
}

func newHome(loop *eventloop.Loop, moved bool) *home {
	h := &home{loop: loop, notifier: notify.New(loop), moved: moved}
	if moved {
		h.relay = loop.NewTask(func() { h.deliver(h.pending.Swap(0)) })
	}
	return h
}

func (h *home) tell(r readiness) {
	if h.moved {
		h.pending.Or(r)
		h.relay.Post()
	} else {
		h.deliver(r)
	}
}

func (h *home) deliver(r readiness) {
	if r&readable != 0 {
		h.notifier.Readable()
	}
	if r&writable != 0 {
		h.notifier.Writable()
	}
}

func (s *socket) Loop() *eventloop.Loop { return s.home.loop }

func (s *socket) SetHandler(handler msgr.SocketHandler) {
	if !s.life.closed {
		s.home.notifier.SetHandler(handler)
	}
}

func (s *socket) MoveTo(loop *eventloop.Loop, arrived func()) {
	q := s.queue
	moved := s.home.moved || loop != s.home.loop
	if moved && !q.locking {
		q.locking = true
	}
	s.home.notifier.Stop()
	q.lock()
	if !s.life.closed {
		s.shiftLoad(loop)
	}
	s.home = newHome(loop, moved)
	s.home.tell(writable) // The old home may have been about to say so.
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
	s.home.loop.AddLoad(-1)
	to.AddLoad(1)
}
