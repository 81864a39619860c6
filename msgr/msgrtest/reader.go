package msgrtest

import (
	"errors"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr"
)

// maxBatch bounds the bytes of one ReadInto.
const maxBatch = 64 << 10

// A reader makes the seam's three ways to read out of one.
type reader struct {
	// take removes and returns from one to n bytes, which never change
	// afterwards, or else returns an error.
	take   func(n int) ([]byte, error)
	filled int
}

func (r *reader) Read(p []byte) (int, error) {
	data, err := r.take(len(p))
	return copy(p, data), err
}

func (r *reader) ReadInto(dst *chunkpool.List) error {
	data, err := r.take(maxBatch)
	dst.Append(chunkpool.Lend(data, nil))
	return err
}

func (r *reader) ReadBulk(dst chunkpool.Buf) (filled int, err error) {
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
