package msgr

import (
	"container/list"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/eventloop"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
)

// waitingPerHandshake is how many accepted sockets may wait for each place
// among the handshakes. A waiting one costs us only its descriptor.
const waitingPerHandshake = 16

var errTooManyHandshakes = errors.New("too many handshakes are in progress")

// A worker is a messenger's state on one loop.
type worker struct {
	messenger *Messenger
	loop      *eventloop.Loop
	cache     *chunkpool.Cache
	workspace *proto.Workspace
	// clockOffset turns the loop's time into the messenger's.
	clockOffset proto.Time

	// dispatcher takes every message, unless it is nil and a Mux decides.
	dispatcher Dispatcher
	fast       bool
	// spare carries each message that is dispatched where it lies.
	spare *inbound
	// inFast is set while fast dispatchers may be running.
	inFast atomic.Bool

	// Accepted sockets that have no conn yet, oldest first.
	handshakes    list.List
	waiting       []ConnectedSocket
	maxHandshakes int
	admit         *eventloop.Timer
	rejected      atomic.Uint64

	rejectLog, dialLog logLimiter
}

func newWorker(m *Messenger, loop *eventloop.Loop) *worker {
	cache := m.pool.NewCache()
	w := &worker{
		messenger: m, loop: loop, cache: cache, workspace: proto.NewWorkspace(cache),
		clockOffset:   loop.Started().Sub(m.epoch),
		maxHandshakes: max(1, m.config.MaxHandshakes/m.config.Loops),
	}
	w.dispatcher, w.fast = unwrap(m.config.Dispatcher)
	if _, byType := w.dispatcher.(*Mux); byType {
		w.dispatcher = nil
	}
	w.admit = loop.NewTimer(w.admitWaiting)
	return w
}

func (w *worker) now() proto.Time { return w.loop.Uptime() + w.clockOffset }

// route finds the handler for a type, and whether it runs on the loop.
func (w *worker) route(t MessageType) (_ Dispatcher, onLoop bool) {
	if w.dispatcher != nil {
		return w.dispatcher, w.fast
	}
	return route(w.messenger.config.Dispatcher, t)
}

func (w *worker) spareInbound() *inbound {
	if w.spare == nil {
		w.spare = newInbound()
	}
	return w.spare
}

func (w *worker) free() {
	w.workspace.Release()
	w.cache.Close()
}

// accept takes a socket from a listener.
func (w *worker) accept(stream ConnectedSocket) {
	if len(w.waiting) >= waitingPerHandshake*w.maxHandshakes {
		oldest := w.nextWaiting()
		w.reject(oldest.Info(), errTooManyHandshakes)
		oldest.Abort()
	}
	w.waiting = append(w.waiting, stream)
	w.admitWaiting()
}

func (w *worker) nextWaiting() ConnectedSocket {
	stream := w.waiting[0]
	w.waiting[0] = nil
	w.waiting = w.waiting[1:]
	return stream
}

// admitWaiting starts handshakes while there are places. When others wait, a
// handshake keeps its place for only a quarter of its time, so that peers that
// say nothing cannot keep the rest out.
func (w *worker) admitWaiting() {
	for len(w.waiting) > 0 {
		if w.handshakes.Len() >= w.maxHandshakes {
			oldest := w.handshakes.Front().Value.(*socket)
			timeout := w.messenger.config.HandshakeTimeout
			if left := oldest.link.Deadline() - timeout*3/4 - w.now(); left > 0 {
				w.admit.Reset(left)
				return
			}
			oldest.fail(fmt.Errorf("%w, and this one was the slowest", errTooManyHandshakes))
			continue
		}
		acceptSocket(w, w.nextWaiting())
	}
}

// adopt counts s among the handshakes.
func (w *worker) adopt(s *socket) {
	s.worker, s.place = w, w.handshakes.PushBack(s)
	s.link.SetWorkspace(w.workspace)
	s.timer = w.loop.NewTimer(func() {
		s.link.Expire(w.now())
		s.settle()
	})
	s.timer.Reset(s.link.Deadline() - w.now())
	s.stream.SetHandler(s)
}

// disown undoes adopt, if it is still in force.
func (w *worker) disown(s *socket) {
	if s.place == nil {
		return
	}
	w.handshakes.Remove(s.place)
	s.timer.Stop()
	s.place, s.timer = nil, nil
	if len(w.waiting) > 0 {
		w.admit.Reset(0)
	}
}

func (w *worker) dropHandshakes() {
	for len(w.waiting) > 0 {
		w.nextWaiting().Abort()
	}
	for w.handshakes.Len() > 0 {
		w.handshakes.Front().Value.(*socket).fail(errMessengerClosed)
	}
}

// reject reports an accepted socket that came to nothing.
func (w *worker) reject(info SocketInfo, cause error) {
	if errors.Is(cause, proto.ErrYielded) || errors.Is(cause, ErrClosed) {
		return
	}
	w.rejected.Add(1)
	m := w.messenger
	w.rejectLog.line(w.now(), m.log.Warn).Stringer("peer", info.Remote).Str("stack", info.Stack).Err(cause).Msg("socket rejected")
	if trace := m.config.Trace; trace != nil {
		trace(Trace{Kind: TraceRejected, Remote: info.Remote, Err: cause})
	}
}
