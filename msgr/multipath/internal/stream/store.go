package stream

import "github.com/asyncmsgr/asyncmsgr/chunkpool"

// A store has the memory for bytes that must wait, early or unread, within the quota.
type store struct {
	stream  *Stream
	tail    chunkpool.Buf // the unused end of a chunk that short runs share
	filling int           // bytes that get has given out, and links are filling
	charged int           // to the quota
	starved bool          // the last get failed
}

// account brings the stream's charge to the quota up to date. A reader that takes
// all that there is leaves that to the next get or heartbeat, to be spared a
// shared counter.
func (t *store) account() {
	s := t.stream
	held := s.reorder.bytes + t.filling
	if unread := s.receiver.unread.Len(); unread > 0 {
		held += max(unread, probeSize) // A few lent bytes may pin a link's whole chunk.
	}
	if held != t.charged {
		s.memory.Quota.used.Add(int64(held - t.charged))
		t.charged = held
	}
}

// get returns a buffer for n bytes, counted in filling.
func (t *store) get(n int) (buf chunkpool.Buf, ok bool) {
	t.account()
	if quota := t.stream.memory.Quota; quota.Used()+n <= quota.Limit {
		buf = t.carve(n)
	}
	t.starved = buf.Len() == 0
	t.filling += buf.Len()
	return buf, !t.starved
}

// carve returns n bytes, or none if the pool has run out.
func (t *store) carve(n int) chunkpool.Buf {
	cache := t.stream.memory.Cache
	if n > maxPacked {
		buf, _ := cache.GetUncleared(n)
		return buf
	}
	if t.tail.Len() < n {
		t.dropTail()
		var err error
		if t.tail, err = cache.GetUncleared(packChunk); err != nil {
			return chunkpool.Buf{}
		}
	}
	buf := t.tail.Slice(0, n).Share()
	t.tail = t.tail.Slice(n, t.tail.Len())
	return buf
}

func (t *store) dropTail() {
	t.tail.Release()
	t.tail = chunkpool.Buf{}
}
