package msgr

import (
	"container/list"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/asyncmsgr/asyncmsgr/eventloop"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
)

// waitingPerHandshake is how many accepted sockets may wait for each place
// among the handshakes. A waiting one costs us only its descriptor.
const waitingPerHandshake = 16

var errTooManyHandshakes = errors.New("too many handshakes are in progress")

// handshakes are one loop's accepted sockets that have no conn yet, oldest first.
type handshakes struct {
	worker    *worker
	started   list.List
	limit     int // of started
	waiting   []ConnectedSocket
	admit     *eventloop.Timer
	rejected  atomic.Uint64
	rejectLog logLimiter
}

func (h *handshakes) init(w *worker) {
	config := &w.messenger.config
	h.worker, h.limit = w, max(1, config.MaxHandshakes/config.Loops)
	h.admit = w.loop.NewTimer(h.admitWaiting)
}

// accept takes a socket from a listener.
func (h *handshakes) accept(stream ConnectedSocket) {
	if len(h.waiting) >= waitingPerHandshake*h.limit {
		oldest := h.nextWaiting()
		h.reject(oldest.Info(), errTooManyHandshakes)
		oldest.Abort()
	}
	h.waiting = append(h.waiting, stream)
	h.admitWaiting()
}

func (h *handshakes) nextWaiting() ConnectedSocket {
	stream := h.waiting[0]
	h.waiting[0] = nil
	h.waiting = h.waiting[1:]
	return stream
}

// admitWaiting starts handshakes while there are places. When others wait, a
// handshake keeps its place for only a quarter of its time, so that peers that
// say nothing cannot keep the rest out.
func (h *handshakes) admitWaiting() {
	for len(h.waiting) > 0 {
		if h.started.Len() >= h.limit {
			oldest := h.started.Front().Value.(*socket)
			timeout := h.worker.messenger.config.HandshakeTimeout
			if left := oldest.link.Deadline() - timeout*3/4 - h.worker.now(); left > 0 {
				h.admit.Reset(left)
				return
			}
			oldest.fail(fmt.Errorf("%w, and this one was the slowest", errTooManyHandshakes))
			continue
		}
		acceptSocket(h.worker, h.nextWaiting())
	}
}

// adopt counts s among the handshakes.
func (h *handshakes) adopt(s *socket) {
	s.worker, s.place = h.worker, h.started.PushBack(s)
	s.link.SetWorkspace(h.worker.workspace)
	s.timer = h.worker.loop.NewTimer(func() {
		s.link.Expire(h.worker.now())
		s.settle()
	})
	s.timer.Reset(s.link.Deadline() - h.worker.now())
	s.stream.SetHandler(s)
}

// disown undoes adopt, if it is still in force.
func (h *handshakes) disown(s *socket) {
	if s.place == nil {
		return
	}
	h.started.Remove(s.place)
	s.timer.Stop()
	s.place, s.timer = nil, nil
	if len(h.waiting) > 0 {
		h.admit.Reset(0)
	}
}

func (h *handshakes) dropAll() {
	for len(h.waiting) > 0 {
		h.nextWaiting().Abort()
	}
	for h.started.Len() > 0 {
		h.started.Front().Value.(*socket).fail(errMessengerClosed)
	}
}

// reject reports an accepted socket that came to nothing.
func (h *handshakes) reject(info SocketInfo, cause error) {
	if errors.Is(cause, proto.ErrYielded) || errors.Is(cause, ErrClosed) {
		return
	}
	h.rejected.Add(1)
	m := h.worker.messenger
	h.rejectLog.line(h.worker.now(), m.log.Warn).Stringer("peer", info.Remote).Str("stack", info.Stack).Err(cause).Msg("socket rejected")
	if trace := m.config.Trace; trace != nil {
		trace(Trace{Kind: TraceRejected, Remote: info.Remote, Err: cause})
	}
}
