package grpcmsgr

import (
	"sync"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr"
)

const (
	// smallData is the most that is encoded into a draft's own memory, for the messenger
	// to copy. Anything larger goes straight into a pool buffer, and is sent from there.
	smallData = 2 << 10
	// largeData is the size from which it is worth asking how full the pool is.
	largeData = 64 << 10
)

// A draft is a message that is being written. Drafts are reused, so that sending
// allocates nothing.
type draft struct {
	message msgr.Message
	pool    *chunkpool.Pool
	size    int // of the data
	names   []byte
	buf     [1]chunkpool.Buf
	small   [smallData]byte
}

var drafts = sync.Pool{New: func() any { return new(draft) }}

// newDraft returns an empty draft, which the caller frees.
func newDraft(pool *chunkpool.Pool) *draft {
	d := drafts.Get().(*draft)
	d.pool = pool
	return d
}

// address makes the draft the first message of an RPC.
func (d *draft) address(t msgr.MessageType, method string, terms terms) {
	d.names = terms.append(append(d.names[:0], method...))
	d.message.Type, d.message.Front, d.message.Middle = t, d.names[:len(method)], d.names[len(method):]
}

// keepWithin leaves only the size of data that its receiver would refuse.
func (d *draft) keepWithin(limit int) {
	if d.size > limit {
		d.freeBuf()
		d.message.Version, d.message.Data = versionSizeOnly, appendSize(d.small[:0], d.size)
	}
}

// reserve returns the memory for the draft's data.
func (d *draft) reserve(size int) []byte {
	d.size = size
	if size <= smallData {
		d.message.Data = d.small[:size]
		return d.message.Data
	}
	d.buf[0] = d.allocate(size)
	d.message.Bufs = d.buf[:]
	return d.buf[0].Bytes()
}

func (d *draft) data() []byte {
	if d.message.Bufs != nil {
		return d.buf[0].Bytes()
	}
	return d.message.Data
}

// share gives the draft the data of another, which must outlast it.
func (d *draft) share(other *draft) {
	if d.size, d.message.Data = other.size, other.message.Data; other.message.Bufs != nil {
		d.buf[0], d.message.Bufs = other.buf[0].Share(), d.buf[:]
	}
}

// allocate falls back on the heap once the pool is half full. No throttle counts a draft
// that waits for room, and a crowd of them must not take what receiving needs.
func (d *draft) allocate(size int) chunkpool.Buf {
	if size < largeData || isHalfEmpty(d.pool.Stats(), size) {
		if buf, err := d.pool.GetUncleared(size); err == nil {
			return buf
		}
	}
	return chunkpool.Lend(make([]byte, size), nil)
}

func isHalfEmpty(pool chunkpool.Stats, after int) bool {
	return pool.InUseBytes+after <= pool.MaxBytes/2
}

func (d *draft) freeBuf() {
	if d.message.Bufs != nil {
		d.buf[0].Release()
		d.buf[0], d.message.Bufs = chunkpool.Buf{}, nil
	}
}

func (d *draft) free() {
	d.freeBuf()
	d.message, d.pool, d.size = msgr.Message{}, nil, 0
	drafts.Put(d)
}
