package rdma

import (
	"errors"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/fifo"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

const (
	// windowPlaces is what a window in use takes of the send queue: a place for its
	// bind, and one for its invalidation.
	windowPlaces = 2
	// windowBatch is how many windows a socket allocates at a time.
	windowBatch = 4
)

var errNoWindow = errors.New("no memory window can expose this")

// windows are a socket's memory windows. Binding one to a run, and invalidating it,
// are work requests on a region that stays registered, so a run costs no system
// call, and its key works on no other queue pair. A socket allocates windows as it
// comes to need them, off the loop, and keeps them.
type windows struct {
	socket *socket
	// most bounds all. It is zero if the device has no windows, and is lowered if it
	// runs out of them. A run waits for one of them to come free.
	most       int
	all, free  []verbs.Window
	allocating bool

	invalidating fifo.Queue[exposure]
}

// bind exposes bytes. After errWait the writer will be unblocked.
func (w *windows) bind(bytes chunkpool.Buf) (exposure, error) {
	s := w.socket
	if w.most == 0 {
		return exposure{}, errNoWindow
	}
	region, err := s.queue.registration(bytes, optional)
	switch {
	case errors.Is(err, errWait):
		s.retryLater()
		return exposure{}, errWait
	case err != nil || region.access&verbs.BindWindows == 0:
		return exposure{}, errNoWindow
	case len(w.free) == 0:
		w.allocate()
		return exposure{}, errWait
	case !s.sends.hasRoom(windowPlaces + 1): // The offer needs one too.
		return exposure{}, errWait
	}
	e := exposure{window: pop(&w.free)}
	e.Remote, err = e.window.Bind(requestID(bindRequest, 0), bytes.Bytes(), region.Registration)
	if err != nil {
		s.failf("bind a memory window: %w", err)
		return exposure{}, errWait
	}
	e.bytes = bytes.Share()
	s.sends.forWindows += windowPlaces
	s.counts.windowBinds.Add(1)
	return e, nil
}

// allocate starts to get more windows, if the socket may have them.
func (w *windows) allocate() {
	s, want := w.socket, min(windowBatch, w.most-len(w.all))
	if w.allocating || want == 0 {
		return
	}
	w.allocating = true
	var made []verbs.Window
	s.control(func() {
		for range want {
			window, err := s.qp.NewWindow()
			if err != nil {
				s.queue.device.network.host.Logger.Debug().Err(err).Msg("rdma: cannot allocate a memory window")
				return
			}
			made = append(made, window)
		}
	}, func() {
		w.all, w.free, w.allocating = append(w.all, made...), append(w.free, made...), false
		if len(made) < want {
			w.most = len(w.all)
		}
		s.writer.unblock()
	})
}

// invalidate starts to withdraw a run. If the queue pair has failed, that is left
// to close.
func (w *windows) invalidate(e exposure) {
	s := w.socket
	*w.invalidating.Add() = e
	if s.life.phase != working {
		return
	}
	if err := e.window.Invalidate(requestID(invalidateRequest, 0)); err != nil {
		s.failf("invalidate a memory window: %w", err)
	}
}

// invalidated takes the completion of the oldest invalidation.
func (w *windows) invalidated() {
	e := *w.invalidating.At(0)
	w.invalidating.Drop()
	w.free = append(w.free, e.window)
	w.socket.sends.forWindows -= windowPlaces
	w.socket.exposer.withdrawn(e)
}

// close is a control call, made once nothing else uses the windows.
func (w *windows) close() {
	for _, window := range w.all {
		w.socket.queue.device.warn(window.Close(), "free a memory window")
	}
}
