package netconn

import (
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/patience"
)

const (
	// maxUnsent bounds the bytes that a conn has copied, and its socket has yet to take.
	maxUnsent = 256 << 10
	// Short writes that have to wait share chunks of packChunk.
	packChunk = 16 << 10

	// lingerTime is how long a closed conn waits for its socket to take more, and
	// lastLinger how long a closing Network waits for all of them.
	lingerTime = 30 * time.Second
	lastLinger = time.Second
)

var errWriteClosed = fmt.Errorf("write after CloseWrite: %w", syscall.EPIPE)

// A writer copies a conn's writes for its socket. It belongs to the loop.
//
// Programs count on TCP to take some writes though the peer is not reading, and a socket of
// another stack may take only two. So there a Write returns once its bytes are in unsent.
type writer struct {
	conn    *Conn
	unsent  chunkpool.List
	spare   chunkpool.Buf // the unused end of the last chunk in unsent
	starved bool          // the pool will call when it has memory
	ending  bool          // the end of the stream follows unsent
	linger  *patience.Timer
}

// socketBuffers reports whether the socket has a buffer of its own. A Write then waits for
// that, since the kernel's delivers even if the process exits.
func (w *writer) socketBuffers() bool {
	borrower, ok := w.conn.socket.(msgr.Borrower)
	return ok && borrower.WriteCopies()
}

// write takes some of p, and returns ErrWouldBlock if it is to be called again with the rest.
func (w *writer) write(p []byte) (n int, err error) {
	switch {
	case w.ending:
		return 0, errWriteClosed
	case w.socketBuffers():
		n, err = w.writeThrough(p)
	default:
		n, err = w.writeBehind(p)
	}
	if err == nil && n < len(p) {
		w.conn.output.again.Defer() // Other conns get their turn first.
		err = msgr.ErrWouldBlock
	}
	return n, err
}

// writeThrough offers the socket the start of p, of which unsent is a copy.
func (w *writer) writeThrough(p []byte) (int, error) {
	if w.unsent.Len() == 0 {
		if err := w.add(p[:min(len(p), maxUnsent)]); err != nil {
			return 0, err
		}
	}
	offered := w.unsent.Len()
	err := w.conn.socket.Write(&w.unsent)
	return offered - w.unsent.Len(), err
}

// writeEnded drops the copy of what a Write has said that it did not write.
func (w *writer) writeEnded() {
	if w.socketBuffers() {
		w.unsent.Reset()
	}
}

// writeBehind adds the start of p to unsent, once there is room for a good part of it.
func (w *writer) writeBehind(p []byte) (int, error) {
	n := min(len(p), maxUnsent-w.unsent.Len())
	if n < min(len(p), maxUnsent/2) {
		return 0, w.flush()
	}
	if err := w.add(p[:n]); err != nil {
		return 0, err
	}
	if err := w.flush(); err != nil && !errors.Is(err, msgr.ErrWouldBlock) {
		return 0, err
	}
	return n, nil
}

func (w *writer) add(p []byte) error {
	if w.spare.Len() < len(p) {
		size := len(p)
		if w.unsent.Len() > 0 {
			size = max(size, packChunk)
		}
		chunk, err := w.conn.network.host.Pool.GetUncleared(size)
		if err != nil {
			return w.awaitMemory(size, err)
		}
		w.spare.Release()
		w.spare = chunk
	}
	copy(w.spare.Bytes(), p)
	w.unsent.AppendShared(w.spare.Slice(0, len(p)))
	if w.spare = w.spare.Slice(len(p), w.spare.Len()); w.spare.Len() == 0 {
		w.dropSpare()
	}
	return nil
}

func (w *writer) dropSpare() {
	w.spare.Release()
	w.spare = chunkpool.Buf{}
}

func (w *writer) awaitMemory(n int, err error) error {
	if !errors.Is(err, chunkpool.ErrExhausted) {
		return err
	}
	if c := w.conn; !w.starved {
		w.starved = true
		c.network.host.Pool.WhenAvailable(n, func() {
			c.loop.Post(func() {
				w.starved = false
				c.output.advance()
			})
		})
	}
	return msgr.ErrWouldBlock
}

// flush offers the socket what is unsent. An error persists there, for the next Write.
func (w *writer) flush() error {
	err := w.conn.socket.Write(&w.unsent)
	if errors.Is(err, msgr.ErrWouldBlock) {
		return err
	}
	w.unsent.Reset()
	w.dropSpare()
	if err == nil && w.ending {
		return w.conn.socket.CloseWrite()
	}
	return err
}

// resume goes on when the socket may take more.
func (w *writer) resume() {
	before := w.unsent.Len()
	if before > 0 && !w.socketBuffers() {
		_ = w.flush()
	}
	switch {
	case w.linger == nil:
		w.conn.output.advance()
	case w.unsent.Len() == 0:
		w.finish()
	case w.unsent.Len() < before:
		w.linger.Reset(lingerTime)
	}
}

func (w *writer) closeWrite() error {
	w.ending = true
	if w.unsent.Len() > 0 {
		return nil
	}
	return w.conn.socket.CloseWrite()
}

// close closes the socket, once it has taken what is unsent.
func (w *writer) close() {
	if w.unsent.Len() == 0 {
		w.finish()
		return
	}
	w.linger = patience.NewTimer(w.conn.loop, w.finish)
	w.linger.Reset(lingerTime)
	w.conn.network.startLingering(w)
	w.discardInput()
}

// discardInput reads for a closed conn, whose peer may not read until it has written.
func (w *writer) discardInput() {
	var input chunkpool.List
	_ = w.conn.socket.ReadInto(&input) // A failure shows in the write.
	input.Reset()
	w.resume()
}

// finish frees the socket. If bytes are left over the peer gets an error, and not an end.
func (w *writer) finish() {
	c := w.conn
	switch {
	case c.socket == nil:
	case w.unsent.Len() > 0:
		c.socket.Abort()
	default:
		c.socket.Close()
	}
	if w.linger != nil {
		w.linger.Stop()
		w.linger = nil
		c.network.stopLingering(w)
	}
	w.unsent.Reset()
	w.dropSpare()
}
