package proto

import (
	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/heapbuf"
)

const (
	// stagingSize is the chunk in which small frames are packed.
	stagingSize = 64 << 10
	// keptScratch is the most that a workspace keeps for compression.
	keptScratch = 8 << 20
)

// A Workspace is the memory that all the links of one loop share.
type Workspace struct {
	cache  *chunkpool.Cache
	writer *chunkpool.Writer
	// opened holds a small frame that has been decrypted or a header that has
	// been expanded; unpacked and packed a message that is being compressed.
	opened, unpacked, packed []byte
	// These hold a Notes or Begin frame, a bundle and a fragment while they are encoded.
	notes, bundle []byte
	fragment      Envelope
}

// NewWorkspace returns a workspace that draws on cache.
func NewWorkspace(cache *chunkpool.Cache) *Workspace {
	return &Workspace{cache: cache, writer: cache.NewWriter(stagingSize)}
}

// allocate turns to the heap if the pool has nothing. What a link needs for itself is bounded,
// and one that could not go on might never see memory freed.
func (w *Workspace) allocate(n int) chunkpool.Buf {
	if buf, err := w.cache.GetUncleared(n); err == nil {
		return buf
	}
	return heapbuf.Get(n)
}

func (w *Workspace) shrink() {
	if cap(w.unpacked) > keptScratch || cap(w.packed) > keptScratch {
		w.unpacked, w.packed = nil, nil
	}
}

// Release gives back the workspace's chunk.
func (w *Workspace) Release() { w.writer.Release() }
