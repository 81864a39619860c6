// Package heapbuf hands out buffers in the Go heap. Releasing one lets it be used again, and one
// that is never released is only garbage.
package heapbuf

import (
	"math/bits"
	"sync"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
)

// Sizes double up to 1<<quartersShift, and from there go in quarter steps. Go's allocator starts
// each such size of a page or more on a page.
const quartersShift = 15

var free [4 * 32]sync.Pool

type buffer struct {
	bytes   []byte
	lender  chunkpool.Lender
	recycle func()
}

// classOf returns the index and the size of the least class that holds n bytes.
func classOf(n int) (class, size int) {
	shift := bits.Len(uint(n - 1))
	if shift <= quartersShift {
		return 4 * shift, 1 << shift
	}
	step := 1 << (shift - 3)
	steps := (n + step - 1) / step // from 5 to 8
	return 4*shift + steps - 8, steps * step
}

// Get returns n bytes, which hold whatever their last user left. If they are a page or more, they
// start on one.
func Get(n int) chunkpool.Buf {
	if n == 0 {
		return chunkpool.Buf{}
	}
	class, size := classOf(n)
	b, ok := free[class].Get().(*buffer)
	if !ok {
		b = &buffer{bytes: make([]byte, size)}
		b.recycle = func() { free[class].Put(b) }
	}
	return b.lender.Lend(b.bytes[:n], b.recycle)
}
