package stream

import (
	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr/multipath/internal/frame"
)

const (
	// maxSegments bounds the unacknowledged segments, however short they are.
	maxSegments = 4096
	// fewSegments is how many an idle stream keeps room for.
	fewSegments = 8
)

// A segment is a range of our stream that the peer may not have yet.
type segment struct {
	bytes  chunkpool.List
	start  uint64
	copies frame.Slots // the paths whose present links were given it
	last   frame.Slot  // the latest of them
}

func (seg *segment) end() uint64 { return seg.start + uint64(seg.bytes.Len()) }

// A segmentRing is a queue of segments, oldest first. Its places keep their
// lists, so that the steady state allocates nothing.
type segmentRing struct {
	places     []segment // a power of two of them
	first, len int
}

func (r *segmentRing) at(i int) *segment { return &r.places[(r.first+i)&(len(r.places)-1)] }

// push adds an empty segment.
func (r *segmentRing) push() *segment {
	if r.len == len(r.places) {
		grown := make([]segment, max(2*r.len, 2))
		for i := range r.len {
			grown[i] = *r.at(i)
		}
		r.places, r.first = grown, 0
	}
	r.len++
	return r.at(r.len - 1)
}

// pop frees the oldest segment.
func (r *segmentRing) pop() {
	r.at(0).bytes.Reset()
	r.first++
	if r.len--; r.len == 0 {
		r.first = 0 // Light traffic then keeps to places that are in the cache.
	}
}

// trim gives back the room that a burst took, if the ring is empty.
func (r *segmentRing) trim() {
	if r.len == 0 && len(r.places) > fewSegments {
		*r = segmentRing{}
	}
}
