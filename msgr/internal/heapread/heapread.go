// Package heapread reads for sockets that keep their input in the Go heap.
package heapread

import (
	"errors"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr"
)

// maxBatch bounds the bytes of one ReadInto.
const maxBatch = 64 << 10

// A Reader makes the seam's three ways to read out of one.
type Reader struct {
	// Take removes and returns from one to n bytes, which never change
	// afterwards, or else returns an error.
	Take   func(n int) ([]byte, error)
	filled int
}

// Read implements [msgr.ConnectedSocket].
func (r *Reader) Read(p []byte) (int, error) {
	data, err := r.Take(len(p))
	return copy(p, data), err
}

// ReadInto implements [msgr.ConnectedSocket].
func (r *Reader) ReadInto(dst *chunkpool.List) error {
	data, err := r.Take(maxBatch)
	dst.Append(chunkpool.Lend(data, nil))
	return err
}

// ReadBulk implements [msgr.ConnectedSocket].
func (r *Reader) ReadBulk(dst chunkpool.Buf) (filled int, err error) {
	for filled = r.filled; filled < dst.Len() && err == nil; {
		var n int
		n, err = r.Read(dst.Bytes()[filled:])
		filled += n
	}
	if r.filled = 0; errors.Is(err, msgr.ErrWouldBlock) {
		r.filled = filled
	}
	return filled, err
}

// UnpostBulk is half of [msgr.Borrower]. It never has to wait, since a buffer is
// written to only during ReadBulk.
func (r *Reader) UnpostBulk() (filled int, ok bool) {
	filled, r.filled = r.filled, 0
	return filled, true
}
