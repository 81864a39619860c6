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

// A Quota bounds the bytes that wait in the reorder buffers and backlogs of all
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

// account brings the stream's charge to the quota up to date. A reader that takes
// all that there is leaves that to the next store or heartbeat, to be spared a
// shared counter.
func (s *Stream) account() {
	held := s.earlyBytes + s.landingBytes
	if s.ready.Len() > 0 {
		held += max(s.ready.Len(), probeSize) // A few lent bytes may pin a link's whole chunk.
	}
	if held != s.charged {
		s.memory.Quota.used.Add(int64(held - s.charged))
		s.charged = held
	}
}

// store returns a buffer for n bytes that have to wait, counted in landingBytes.
func (s *Stream) store(n int) (chunkpool.Buf, bool) {
	s.account()
	var buf chunkpool.Buf
	if quota := s.memory.Quota; quota.Used()+n <= quota.Limit {
		buf = s.carve(n)
	}
	s.starved = buf.Len() == 0
	s.landingBytes += buf.Len()
	return buf, !s.starved
}

// carve returns n bytes, or none if the pool has run out.
func (s *Stream) carve(n int) chunkpool.Buf {
	if n > maxPacked {
		buf, _ := s.memory.Cache.GetUncleared(n)
		return buf
	}
	if s.tail.Len() < n {
		s.dropTail()
		var err error
		if s.tail, err = s.memory.Cache.GetUncleared(packChunk); err != nil {
			return chunkpool.Buf{}
		}
	}
	buf := s.tail.Slice(0, n).Share()
	s.tail = s.tail.Slice(n, s.tail.Len())
	return buf
}

func (s *Stream) dropTail() {
	s.tail.Release()
	s.tail = chunkpool.Buf{}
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
