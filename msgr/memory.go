package msgr

import (
	"unsafe"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
)

// allocate returns memory for a payload that the throttles have admitted. They bound it,
// so it need not wait for the pool, which the application may have emptied: it turns to
// the heap. Any goroutine may call it.
func (w *worker) allocate(n int) chunkpool.Buf {
	if buf, err := w.cache.GetUncleared(n); err == nil {
		return buf
	}
	w.messenger.spills.Add(1)
	if n < chunkpool.PageSize {
		return chunkpool.Lend(make([]byte, n), nil)
	}
	b := make([]byte, n+chunkpool.PageSize)
	toPage := -uintptr(unsafe.Pointer(&b[0])) % chunkpool.PageSize
	return chunkpool.Lend(b[toPage:][:n], nil)
}
