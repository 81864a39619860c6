package chunkpool

import "sync"

// A Region is a run of memory that a device registers as a whole: part of a
// pool, or the application's own, from [Adopt].
type Region struct {
	mem    []byte
	arena  *arena // nil if adopted
	file   *file
	offset int

	// The pool's lock guards these.
	chunks              []chunk
	free                int
	used, huge, dropped bool

	mu    sync.Mutex
	hooks map[*func()]struct{}
}

func newRegion(a *arena, offset, size int, class class) *Region {
	r := &Region{mem: a.bytes(offset, size), arena: a, file: a.fileAt(offset), offset: offset}
	each := class.size()
	r.chunks = make([]chunk, size/each)
	r.free = len(r.chunks)
	for i := range r.chunks {
		ch := &r.chunks[i]
		ch.mem, ch.region, ch.class = r.mem[i*each:(i+1)*each], r, class
	}
	return r
}

// Adopt makes a region of the application's own memory, so that a device
// registers it once and then sends from it without a copy. The memory should
// lie outside the Go heap. Call forget, which undoes the registrations, after
// everything lent from it has come back and before unmapping it.
func Adopt(mem []byte) (r *Region, forget func()) {
	r = &Region{mem: mem}
	return r, r.retire
}

// Lend is like the function [Lend], for the n bytes at off of an adopted region.
func (r *Region) Lend(off, n int, done func()) Buf {
	if r.arena != nil {
		panic("chunkpool: Lend from a pool's region")
	}
	return lend(r, r.mem[off:off+n], done)
}

// Bytes returns the whole region.
func (r *Region) Bytes() []byte { return r.mem }

// File returns the memory file behind the region and the region's offset in it,
// for sharing with another process, if [Region.Disclose] allows. The file is sealed
// against resizing, holds other regions of the pool too, and stays the pool's to
// close. If there is none, ok is false.
func (r *Region) File() (fd int, offset int64, ok bool) {
	if r.arena == nil {
		return -1, 0, false
	}
	fd, within := r.file.locate(r.offset)
	return fd, int64(within), fd >= 0
}

// OnRetire arranges for fn to run before the region's memory goes back to the
// system, which happens only while none of its chunks is in use. A device
// deregisters there. The caller must hold a chunk of the region. Fn runs on any
// goroutine, under the pool's lock: it must not take or release chunks, nor wait
// for a lock that is held while doing so.
func (r *Region) OnRetire(fn func()) (cancel func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.hooks == nil {
		r.hooks = map[*func()]struct{}{}
	}
	r.hooks[&fn] = struct{}{}
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.hooks, &fn)
	}
}

func (r *Region) retire() {
	r.mu.Lock()
	hooks := r.hooks
	r.hooks = nil
	r.mu.Unlock()
	for fn := range hooks {
		(*fn)()
	}
}

func (r *Region) idle() bool { return r.free == len(r.chunks) }
