package chunkpool

import (
	"sync/atomic"
	"unsafe"
)

// chunk is the counted thing behind a Buf.
type chunk struct {
	// state holds the generation above the reference count. The generation
	// rises when the chunk is freed, which exposes a stale Buf even after
	// someone else has been given the chunk.
	state  atomic.Uint64
	mem    []byte
	region *Region
	cache  *Cache // where it returns to; nil for lent memory
	done   func() // lent memory's callback
	class  class
	// reserved is set while the chunk is in use on the strength of the urgent
	// reserve. No cache keeps it, or an ordinary Get would find it there.
	reserved bool
}

const generationShift = 32

// A Buf is one counted reference to a range of a chunk. The zero Buf is empty
// and needs no release. References to one chunk may be shared and released from
// any goroutine.
type Buf struct {
	// Four fields are the most that the compiler keeps in registers.
	chunk  *chunk
	off, n uint32
	marks  uint64 // the chunk's generation, placed as in its state, and bulkMark
}

const bulkMark = 1

func (b Buf) current(state uint64) bool { return (state^b.marks)>>generationShift == 0 }

// Lend wraps the caller's own memory in a Buf. The memory must not change until
// done, which may be nil, is called by whichever goroutine releases the last
// reference. It panics if b is longer than [MaxSize].
func Lend(b []byte, done func()) Buf { return lend(nil, b, done) }

func lend(r *Region, b []byte, done func()) Buf { return (&chunk{region: r, done: done}).lend(b) }

func (c *chunk) lend(b []byte) Buf {
	if len(b) > MaxSize {
		panic("chunkpool: lent memory is longer than MaxSize")
	}
	c.mem = b
	return c.first(len(b))
}

// A Lender is [Lend] for one goroutine at a time. It allocates nothing if what it lent last has
// been released. The zero Lender is ready.
type Lender struct{ last *chunk }

// Lend wraps the caller's own memory in a Buf.
func (l *Lender) Lend(b []byte, done func()) Buf {
	if l.last == nil || uint32(l.last.state.Load()) != 0 {
		l.last = &chunk{}
	}
	l.last.done = done
	return l.last.lend(b)
}

// Lent reports whether b is a part of what l lent last.
func (l *Lender) Lent(b Buf) bool { return b.chunk != nil && b.chunk == l.last }

// Lend returns a Buf for b's bytes whose references are counted apart, so that its
// holder can tell when those that it has given out are gone: then done is called. It
// keeps a reference to b until then.
func (b Buf) Lend(done func()) Buf {
	b.Share()
	return lend(b.Region(), b.Bytes(), func() {
		b.Release()
		done()
	})
}

// IsLent reports whether b came from a Lend, and not straight from a pool.
func (b Buf) IsLent() bool { return b.chunk != nil && b.chunk.cache == nil }

// first makes the first reference to a free chunk.
func (c *chunk) first(n int) Buf {
	return Buf{chunk: c, n: uint32(n), marks: c.state.Add(1) - 1}
}

// Len returns the number of bytes in b.
func (b Buf) Len() int { return int(b.n) }

// Bytes returns b's memory, which is valid until the reference is released.
func (b Buf) Bytes() []byte {
	if b.chunk == nil {
		return nil
	}
	return b.chunk.mem[b.off : b.off+b.n : b.off+b.n]
}

// Region returns the region that holds b, or nil if b came from [Lend].
func (b Buf) Region() *Region {
	if b.chunk == nil {
		return nil
	}
	return b.chunk.region
}

// Slice narrows b to the bytes [from, to). The result is the same reference,
// not a new one: release either of them, once.
func (b Buf) Slice(from, to int) Buf {
	if from < 0 || from > to || to > int(b.n) {
		panic("chunkpool: slice bounds out of range")
	}
	b.off += uint32(from)
	b.n = uint32(to - from)
	return b
}

// Find narrows b to part, as Slice does, if part is a slice of b's own bytes.
func (b Buf) Find(part []byte) (found Buf, ok bool) {
	off := uintptr(unsafe.Pointer(unsafe.SliceData(part))) - uintptr(unsafe.Pointer(unsafe.SliceData(b.Bytes())))
	if len(part) == 0 || off >= uintptr(b.n) || int(off)+len(part) > b.Len() {
		return Buf{}, false
	}
	return b.Slice(int(off), int(off)+len(part)), true
}

// AsBulk returns the same reference, marked as bulk: a run of bytes that the
// far end will read into one buffer. Slices and lists keep the mark.
func (b Buf) AsBulk() Buf {
	b.marks |= bulkMark
	return b
}

// IsBulk reports whether b carries the mark of [Buf.AsBulk].
func (b Buf) IsBulk() bool { return b.marks&bulkMark != 0 }

// Share returns a new reference to the same bytes.
func (b Buf) Share() Buf {
	if b.chunk != nil {
		state := b.chunk.state.Add(1)
		if !b.current(state) || uint32(state) == 1 {
			panic("chunkpool: Share of a released Buf")
		}
	}
	return b
}

// Release gives up the reference. It panics if the chunk is already free.
func (b Buf) Release() {
	c := b.chunk
	if c == nil {
		return
	}
	for {
		state := c.state.Load()
		if !b.current(state) {
			panic("chunkpool: double release")
		}
		if uint32(state) > 1 {
			if c.state.CompareAndSwap(state, state-1) {
				return
			}
		} else if c.state.CompareAndSwap(state, state-1+1<<generationShift) {
			break
		}
	}
	if c.cache != nil {
		c.cache.put(c)
	} else if c.done != nil {
		c.done()
	}
}

// unshared reports whether b is the only reference to its chunk, so that its
// holder may write to it again.
func (b Buf) unshared() bool { return b.chunk != nil && uint32(b.chunk.state.Load()) == 1 }

// precedes reports whether next continues b in the same chunk.
func (b Buf) precedes(next Buf) bool {
	return b.chunk == next.chunk && b.off+b.n == next.off && b.marks == next.marks
}
