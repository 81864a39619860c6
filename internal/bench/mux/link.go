// Package mux is the messenger's rival under a daemon's loads: calls multiplexed over
// net.Conn, as a good engineer would write them by hand. A conn has a goroutine that
// reads and one that writes in batches, handlers run on goroutines that are used again,
// and buffers are pooled. It checksums each payload. It has no flow control, priorities,
// deadlines on the wire or recovery.
package mux

import (
	"bufio"
	"io"
	"net"
	"runtime"
	"slices"
	"sync"

	"github.com/asyncmsgr/asyncmsgr/internal/bench/frame"
)

const (
	socketBuffer = 64 << 10
	// maxQueued bounds the messages that wait for a conn's writer, and the requests
	// that wait for a handler.
	maxQueued = 1024
)

// A Buffer is pooled memory with a payload in it.
type Buffer struct{ Data []byte }

var buffers = sync.Pool{New: func() any { return new(Buffer) }}

// Release gives the memory back.
func (b *Buffer) Release() { buffers.Put(b) }

// A message is a request or a reply on its way out. Both have their call's id.
type message struct {
	id      uint64
	payload []byte
	// owner, unless nil, is released once the payload has been written.
	owner *Buffer
}

// A link is one end of a conn.
type link struct {
	conn     net.Conn
	checksum bool

	mu              sync.Mutex
	filled, emptied sync.Cond
	queue           []message
	closed          bool
}

func newLink(conn net.Conn, checksum bool) *link {
	l := &link{conn: conn, checksum: checksum}
	l.filled.L, l.emptied.L = &l.mu, &l.mu
	return l
}

// run passes each message that arrives to deliver, until the conn fails.
func (l *link) run(deliver func(id uint64, payload *Buffer)) error {
	var writer sync.WaitGroup
	defer writer.Wait()
	defer l.close()
	writer.Go(l.write)
	for r := bufio.NewReaderSize(l.conn, socketBuffer); ; {
		id, payload, err := read(r)
		if err != nil {
			return err
		}
		deliver(id, payload)
	}
}

func read(r *bufio.Reader) (id uint64, payload *Buffer, err error) {
	encoded, err := r.Peek(frame.HeaderLen)
	if err != nil {
		return 0, nil, err
	}
	header, err := frame.ParseHeader(encoded)
	if err != nil {
		return 0, nil, err
	}
	_, _ = r.Discard(frame.HeaderLen)
	payload = buffers.Get().(*Buffer)
	payload.Data = slices.Grow(payload.Data[:0], header.Len)[:header.Len]
	if _, err := io.ReadFull(r, payload.Data); err != nil {
		return 0, nil, err
	}
	return header.Tag, payload, header.Check(payload.Data)
}

// send queues m, or drops it if the link has closed.
func (l *link) send(m message) {
	l.mu.Lock()
	for len(l.queue) >= maxQueued && !l.closed {
		l.emptied.Wait()
	}
	if !l.closed {
		l.queue = append(l.queue, m)
	}
	l.mu.Unlock()
	l.filled.Signal()
}

// take swaps the queue for the memory of an earlier one. If told to wait, it comes
// back empty only when the link has closed.
func (l *link) take(spare []message, wait bool) []message {
	l.mu.Lock()
	defer l.mu.Unlock()
	for wait && len(l.queue) == 0 && !l.closed {
		l.filled.Wait()
	}
	batch := l.queue
	l.queue = spare[:0]
	l.emptied.Broadcast()
	return batch
}

func (l *link) write() {
	defer l.close()
	w, header := bufio.NewWriterSize(l.conn, socketBuffer), make([]byte, 0, frame.HeaderLen)
	for batch := l.take(nil, true); len(batch) > 0; batch = l.take(batch, true) {
		for len(batch) > 0 {
			for _, m := range batch {
				_, _ = w.Write(frame.AppendHeader(header, m.id, m.payload, l.checksum)) // An error persists.
				if _, _ = w.Write(m.payload); m.owner != nil {
					m.owner.Release()
				}
			}
			if batch = l.take(batch, false); len(batch) == 0 {
				runtime.Gosched() // Goroutines that are ready to send can still join this write.
				batch = l.take(batch, false)
			}
		}
		if w.Flush() != nil {
			return
		}
	}
}

func (l *link) close() {
	l.conn.Close()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed = true
	l.filled.Signal()
	l.emptied.Broadcast()
}
