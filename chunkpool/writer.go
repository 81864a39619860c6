package chunkpool

// A Writer packs many short writes into one chunk, and hands them to lists. One
// Writer can serve all the sockets of a loop, so that an idle socket holds no
// memory. It draws on the urgent reserve, and belongs to one goroutine at a
// time.
type Writer struct {
	cache     *Cache
	chunkSize int
	tail      Buf
	used      int
}

// NewWriter returns a Writer that takes chunks of chunkSize bytes from c.
func (c *Cache) NewWriter(chunkSize int) *Writer {
	return &Writer{cache: c, chunkSize: chunkSize}
}

// Reserve returns free space of at least n bytes, good until the next call.
func (w *Writer) Reserve(n int) ([]byte, error) {
	if w.tail.unshared() {
		w.used = 0 // The start of the chunk is still in the CPU's cache.
	}
	if w.tail.Len()-w.used < n {
		w.Release()
		tail, err := w.cache.GetUrgent(max(n, w.chunkSize))
		if err != nil {
			return nil, err
		}
		w.tail = tail
	}
	return w.tail.Bytes()[w.used:], nil
}

// Commit appends the first n bytes of the reserved space to dst.
func (w *Writer) Commit(dst *List, n int) {
	dst.AppendShared(w.tail.Slice(w.used, w.used+n))
	w.used += n
}

// Write appends a copy of p to dst.
func (w *Writer) Write(dst *List, p []byte) error {
	space, err := w.Reserve(len(p))
	if err != nil {
		return err
	}
	w.Commit(dst, copy(space, p))
	return nil
}

// Release gives up the Writer's own reference to its chunk. The Writer can be
// used again.
func (w *Writer) Release() {
	w.tail.Release()
	w.tail, w.used = Buf{}, 0
}
