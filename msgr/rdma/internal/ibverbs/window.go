//go:build linux

package ibverbs

/*
#cgo nocallback bind_window
#cgo nocallback invalidate_window
#include "shim.h"
*/
import "C"

import (
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

// A window is a type 2 memory window, for the use of one queue pair.
type window struct {
	qp *C.struct_ibv_qp
	mw *C.struct_ibv_mw
}

func (q *qp) NewWindow() (verbs.Window, error) {
	// irdma would allocate one, and then bind it as type 1.
	if !q.device.Limits().Windows {
		return nil, failure("ibv_alloc_mw", verbs.ErrUnsupported)
	}
	mw, errno := C.alloc_window(q.device.pd)
	if mw == nil {
		return nil, failure("ibv_alloc_mw", errno)
	}
	return &window{q.qp, mw}, nil
}

func (w *window) Bind(id verbs.RequestID, part []byte, in verbs.Registration) (verbs.Remote, error) {
	// A key's low byte is ours to change, and the rest names the window.
	key := w.mw.rkey&^0xff | (w.mw.rkey+1)&0xff
	result, errno := C.bind_window(w.qp, C.uint64_t(id), w.mw, key, C.uintptr_t(in.Handle), addressOf(part), C.uint64_t(len(part)))
	return verbs.Remote{Addr: uint64(addressOf(part)), Key: verbs.Key(key)}, check("binding a memory window", result, errno)
}

func (w *window) Invalidate(id verbs.RequestID) error {
	result, errno := C.invalidate_window(w.qp, C.uint64_t(id), w.mw)
	return check("invalidating a memory window", result, errno)
}

func (w *window) Close() error {
	result, errno := C.free_window(w.mw)
	return checkDestroy("ibv_dealloc_mw", result, errno)
}
