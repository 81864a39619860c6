package msgrtest

import (
	"cmp"
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/eventloop"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/heapread"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/notify"
)

// maxHeld bounds what a socket reads ahead of its reader.
const maxHeld = 4 << 20

var errCut = fmt.Errorf("msgrtest: cut: %w", syscall.ECONNRESET)

// A faultySocket reads ahead from the socket below, damages the bytes, and holds
// them until they are due.
type faultySocket struct {
	heapread.Reader
	faulty      *Faulty
	inner       msgr.ConnectedSocket
	dialler     msgr.SocketHandler // the handler that was given to Dial
	watcher     msgr.InfoWatcher   // our handler, if it is one
	number, era uint64

	loop     *eventloop.Loop
	notifier *notify.Notifier // calls our handler
	wakeUp   *notify.Notifier // calls us
	timer    *eventloop.Timer

	plan                *Plan
	cut, corrupt, stall hazard
	held                []batch
	heldBytes           int
	readErr, writeErr   error
	attached, closed    bool
}

type batch struct {
	data []byte
	due  time.Time
}

func (f *Faulty) newSocket(loop *eventloop.Loop) *faultySocket {
	s := &faultySocket{faulty: f, number: f.opened.Add(1), era: f.era.Load()}
	s.Take = s.take
	s.sit(loop)
	return s
}

func (s *faultySocket) sit(loop *eventloop.Loop) {
	s.loop, s.notifier, s.wakeUp = loop, notify.New(loop), notify.New(loop)
	s.timer = loop.NewTimer(s.notifier.Readable)
	s.faulty.mu.Lock()
	defer s.faulty.mu.Unlock()
	s.faulty.sockets[s.wakeUp] = struct{}{}
}

// attach starts to serve a connected socket.
func (s *faultySocket) attach() {
	s.attached = true
	s.inner.SetHandler(below{s})
	s.wakeUp.SetHandler(below{s})
	s.wakeUp.Writable()
}

func (s *faultySocket) leave() {
	s.watcher = nil
	s.notifier.Stop()
	s.wakeUp.Stop()
	s.timer.Stop()
	s.faulty.mu.Lock()
	defer s.faulty.mu.Unlock()
	delete(s.faulty.sockets, s.wakeUp)
}

// below is the socket as a handler of the one that it wraps.
type below struct{ *faultySocket }

func (s below) Connected(err error) {
	if err == nil {
		s.attach()
		s.SetHandler(s.dialler)
	} else {
		s.readErr, s.writeErr = err, err
	}
	s.dialler.Connected(err)
}

func (s below) Writable() { s.notifier.Writable() }

func (s below) InfoChanged() {
	if s.watcher != nil {
		s.watcher.InfoChanged()
	}
}

func (s below) Readable() {
	if !s.frozen() && s.readErr == nil && s.heldBytes < maxHeld {
		s.readAhead()
	}
	if len(s.held) > 0 || s.readErr != nil {
		s.notifier.Readable()
	}
}

// frozen applies a Cut that is due, and reports whether a Stall holds the socket.
func (s *faultySocket) frozen() bool {
	if s.attached && s.writeErr == nil && s.era != s.faulty.era.Load() {
		s.held, s.heldBytes = nil, 0
		s.sever()
	}
	return s.writeErr == nil && s.faulty.stalled.Load()
}

func (s *faultySocket) sever() {
	s.faulty.cuts.Add(1)
	s.inner.Abort()
	s.readErr, s.writeErr = errCut, errCut
	s.notifier.Readable()
	s.notifier.Writable()
}

func (s *faultySocket) readAhead() {
	var loan chunkpool.List
	if err := s.inner.ReadInto(&loan); err != nil {
		if !errors.Is(err, msgr.ErrWouldBlock) {
			s.readErr = err
		}
		return
	}
	data := make([]byte, loan.Len())
	loan.Drain(data)

	s.followPlan()
	if cuts := s.cut.pass(len(data)); len(cuts) > 0 {
		data = data[:cuts[0]]
		s.sever()
	}
	flips := s.corrupt.pass(len(data))
	if len(data) > 0 && s.faulty.corrupt.Swap(false) && (len(flips) == 0 || flips[0] > 0) {
		flips = append(flips, 0)
	}
	for _, at := range flips {
		data[at] ^= 1 << (data[at] % 8)
		s.faulty.corruptions.Add(1)
	}
	due, from := s.loop.Now().Add(s.plan.Delay), 0
	for _, at := range s.stall.pass(len(data)) {
		s.hold(data[from:at], due)
		due, from = due.Add(s.plan.StallFor), at
		s.faulty.stalls.Add(1)
	}
	s.hold(data[from:], due)
}

func (s *faultySocket) followPlan() {
	if plan := s.faulty.plan.Load(); plan != s.plan {
		s.plan = plan
		s.cut = newHazard(plan.CutEvery, plan.Seed, 3*s.number)
		s.corrupt = newHazard(plan.CorruptEvery, plan.Seed, 3*s.number+1)
		s.stall = newHazard(plan.StallEvery, plan.Seed, 3*s.number+2)
	}
}

func (s *faultySocket) hold(data []byte, due time.Time) {
	if len(data) > 0 {
		s.held = append(s.held, batch{data, due})
		s.heldBytes += len(data)
	}
}

func (s *faultySocket) take(n int) ([]byte, error) {
	if s.frozen() {
		return nil, msgr.ErrWouldBlock
	}
	if len(s.held) == 0 {
		return nil, cmp.Or(s.readErr, msgr.ErrWouldBlock)
	}
	head := &s.held[0]
	if head.due.After(s.loop.Now()) {
		s.timer.ResetAt(head.due)
		return nil, msgr.ErrWouldBlock
	}
	n = min(n, len(head.data))
	data := head.data[:n:n]
	if head.data = head.data[n:]; len(head.data) == 0 {
		*head, s.held = batch{}, s.held[1:]
	}
	s.heldBytes -= n
	s.wakeUp.Readable() // It reads on if that had paused, and notifies.
	return data, nil
}

func (s *faultySocket) Write(src *chunkpool.List) error {
	switch {
	case s.frozen() && src.Len() > 0:
		return msgr.ErrWouldBlock
	case s.writeErr != nil:
		return s.writeErr
	}
	return s.inner.Write(src)
}

func (s *faultySocket) CloseWrite() error {
	if s.writeErr != nil {
		return s.writeErr
	}
	return s.inner.CloseWrite()
}

func (s *faultySocket) Loop() *eventloop.Loop { return s.loop }
func (s *faultySocket) Info() msgr.SocketInfo { return s.inner.Info() }

func (s *faultySocket) SetHandler(handler msgr.SocketHandler) {
	if !s.closed {
		s.watcher, _ = handler.(msgr.InfoWatcher)
		s.notifier.SetHandler(handler)
	}
}

func (s *faultySocket) MoveTo(loop *eventloop.Loop, arrived func()) {
	s.leave()
	s.sit(loop)
	if s.writeErr != nil {
		loop.Post(func() { // The socket below is closed, and stays.
			s.wakeUp.SetHandler(below{s})
			arrived()
		})
		return
	}
	s.inner.MoveTo(loop, func() {
		s.attach()
		arrived()
	})
}

func (s *faultySocket) Close() { s.finish(s.inner.Close) }
func (s *faultySocket) Abort() { s.finish(s.inner.Abort) }

func (s *faultySocket) finish(closeInner func()) {
	if !s.closed && !errors.Is(s.writeErr, errCut) {
		closeInner()
	}
	s.leave()
	s.closed, s.held = true, nil
	s.readErr, s.writeErr = errClosed, errClosed
}
