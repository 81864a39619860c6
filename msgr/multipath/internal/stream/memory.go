package stream

import (
	"sync/atomic"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
)

const (
	// HeaderChunk is a good chunk size for Memory.Headers.
	HeaderChunk = 16 << 10

	// Runs of up to maxPacked bytes share chunks of packChunk.
	maxPacked = 4 << 10
	packChunk = 16 << 10

	// probeSize is about what a link needs in order to read.
	probeSize = 256 << 10
)

// Memory is where a stream gets its chunks. The streams of a loop share one.
type Memory struct {
	Cache   *chunkpool.Cache
	Headers *chunkpool.Writer
	Quota   *Quota
}

// A Quota bounds the bytes that wait in the stores of all
// the streams of a pool. Without it they could leave no room for the buffers
// that their readers need in order to read. It is safe for concurrent use.
type Quota struct {
	Limit int
	used  atomic.Int64
}

// Used returns the bytes that are charged to q.
func (q *Quota) Used() int { return int(q.used.Load()) }

// exhausted reports whether even the pool's reserve has run out.
func (m Memory) exhausted() bool {
	buf, err := m.Cache.GetUrgent(probeSize)
	buf.Release()
	return err != nil
}

// plentiful reports whether storing is worth trying again.
func (m Memory) plentiful() bool {
	if m.Quota.Used()+packChunk > m.Quota.Limit {
		return false
	}
	buf, err := m.Cache.GetUncleared(packChunk)
	buf.Release()
	return err == nil
}

// move is src.MoveTo(dst, n), which costs nothing for each piece if the lists
// can change places.
func move(src, dst *chunkpool.List, n int) {
	if dst.Len() == 0 && n == src.Len() {
		*src, *dst = *dst, *src
	} else {
		src.MoveTo(dst, n)
	}
}
