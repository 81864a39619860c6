//go:build linux

package shm

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

// A window is as strict as a card's. A request that breaks a rule is posted, and
// then fails the queue pair. A key reads until its invalidation is polled, and each
// of the two requests keeps a place in the send queue until then.
type window struct {
	qp           *qp
	region       *region // nil while it is free
	key          verbs.Key
	invalidating bool
}

// A windowRequest is an invalidation, or a request that has broken a rule.
type windowRequest struct {
	id     verbs.RequestID
	window *window
}

func (q *qp) NewWindow() (verbs.Window, error) {
	if q.profile.NoWindows || q.profile.RefusesWindows {
		return nil, fmt.Errorf("allocate a memory window: %w", verbs.ErrUnsupported)
	}
	q.windows++
	q.device.provider.windows.Add(1)
	return &window{qp: q}, nil
}

func (w *window) Bind(id verbs.RequestID, part []byte, in verbs.Registration) (verbs.Remote, error) {
	q := w.qp
	if err := q.checkRoom(); err != nil {
		return verbs.Remote{}, err
	}
	remote, err := w.bind(verbs.Segment{Bytes: part, Key: in.Key})
	if err != nil {
		w.post(id)
		q.fail(verbs.OpWindow, verbs.WindowBindError, err.Error())
	}
	return remote, nil
}

func (w *window) bind(part verbs.Segment) (verbs.Remote, error) {
	q := w.qp
	r, offset := q.device.locate(part, verbs.BindWindows)
	switch {
	case q.failed:
		return verbs.Remote{}, errors.New(verbs.Flushed.String())
	case w.region != nil:
		return verbs.Remote{}, errors.New("the window is bound already")
	case r == nil:
		return verbs.Remote{}, errors.New("the memory is not in a registration that allows windows")
	}
	remote, err := q.publish(r.file, r.Offset+int64(offset), len(part.Bytes))
	if err == nil {
		w.region, w.key = r, remote.Key
		r.windows.Add(1)
		q.binds++
	}
	return remote, err
}

func (w *window) Invalidate(id verbs.RequestID) error {
	if err := w.qp.checkRoom(); err != nil {
		return err
	}
	w.post(id)
	if w.region == nil || w.invalidating {
		w.qp.fail(verbs.OpWindow, verbs.WindowBindError, "the window is not bound")
	}
	w.invalidating = true
	return nil
}

func (w *window) post(id verbs.RequestID) {
	q := w.qp
	*q.windowRequests.Add() = windowRequest{id, w}
	q.cq.expect(1)
	q.cq.activate(q)
}

func (w *window) unbind() error {
	if w.region == nil {
		return nil
	}
	w.region.windows.Add(-1)
	w.region, w.invalidating = nil, false
	w.qp.binds--
	_, err := w.qp.withdraw(w.key)
	return err
}

func (w *window) Close() error {
	if w.qp.own.status == nil {
		return fmt.Errorf("the window's queue pair has been destroyed: %w", unix.EINVAL)
	}
	w.qp.windows--
	w.qp.device.provider.windows.Add(-1)
	return w.unbind()
}

// invalidate does the invalidations that dst has room to report.
func (q *qp) invalidate(dst []verbs.Completion) (n int) {
	for ; n < len(dst) && q.windowRequests.Len() > 0; n++ {
		_ = q.windowRequests.At(0).window.unbind() // Only Close may have withdrawn its key.
		q.succeed(&dst[n], q.takeWindowRequest(), verbs.OpWindow, 0)
	}
	return n
}

func (q *qp) takeWindowRequest() verbs.RequestID {
	id := q.windowRequests.At(0).id
	q.windowRequests.Drop()
	q.cq.outstanding--
	return id
}
