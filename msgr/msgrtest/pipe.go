package msgrtest

import (
	"cmp"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"syscall"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/eventloop"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/heapread"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/notify"
)

// pipeCapacity bounds the unread bytes in each direction.
const pipeCapacity = 256 << 10

var (
	errClosed     = fmt.Errorf("msgrtest: %w", net.ErrClosed)
	errReset      = fmt.Errorf("msgrtest: %w", syscall.ECONNRESET)
	errBrokenPipe = fmt.Errorf("msgrtest: %w", syscall.EPIPE)
)

// A pipeEnd is a socket of a Memory.
type pipeEnd struct {
	heapread.Reader
	info      msgr.SocketInfo
	peer      *pipeEnd
	loop      *eventloop.Loop
	dialTimer *eventloop.Timer
	closed    bool

	mu       *sync.Mutex // shared by both ends, and guards the rest
	notifier *notify.Notifier
	unread   []byte
	readErr  error // comes after the unread bytes
	writeErr error
}

func newPipe() (a, b *pipeEnd) {
	mu := new(sync.Mutex)
	newEnd := func() *pipeEnd {
		e := &pipeEnd{mu: mu, info: msgr.SocketInfo{Stack: "memory"}}
		e.Take = e.take
		return e
	}
	a, b = newEnd(), newEnd()
	a.peer, b.peer = b, a
	return a, b
}

func (e *pipeEnd) sit(loop *eventloop.Loop) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.loop, e.notifier = loop, notify.New(loop)
	loop.AddLoad(1)
}

func (e *pipeEnd) leave() {
	e.dialTimer.Stop()
	e.notifier.Stop()
	e.loop.AddLoad(-1)
}

func (e *pipeEnd) fail(err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.unread, e.readErr, e.writeErr = nil, err, err
}

func (e *pipeEnd) wakePeer() {
	if e.peer.notifier != nil {
		e.peer.notifier.Wake()
	}
}

func (e *pipeEnd) Loop() *eventloop.Loop { return e.loop }
func (e *pipeEnd) Info() msgr.SocketInfo { return e.info }

func (e *pipeEnd) SetHandler(handler msgr.SocketHandler) {
	if !e.closed {
		e.notifier.SetHandler(handler)
		e.notifier.Writable() // A wake may have been lost to a move.
	}
}

func (e *pipeEnd) take(n int) ([]byte, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if len(e.unread) == 0 {
		return nil, cmp.Or(e.readErr, msgr.ErrWouldBlock)
	}
	if len(e.unread) == pipeCapacity {
		e.wakePeer()
	}
	n = min(n, len(e.unread))
	data := e.unread[:n:n]
	if e.unread = e.unread[n:]; len(e.unread) == 0 {
		e.unread = nil
	}
	if e.unread != nil || e.readErr != nil {
		e.notifier.Readable()
	}
	return data, nil
}

func (e *pipeEnd) Write(src *chunkpool.List) error {
	// Releasing lent memory runs its owner's code, so it is done unlocked.
	n, err := e.put(src)
	if src.Discard(n); err == nil && src.Len() > 0 {
		return msgr.ErrWouldBlock
	}
	return err
}

func (e *pipeEnd) put(src *chunkpool.List) (int, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	held := len(e.peer.unread)
	n := min(src.Len(), pipeCapacity-held)
	if e.writeErr != nil || n == 0 {
		return 0, e.writeErr
	}
	e.peer.unread = slices.Grow(e.peer.unread, n)[:held+n]
	e.wakePeer()
	return src.Peek(e.peer.unread[held:]), nil
}

func (e *pipeEnd) CloseWrite() error {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.writeErr = cmp.Or(e.writeErr, errBrokenPipe)
	e.peer.readErr = cmp.Or(e.peer.readErr, io.EOF)
	e.wakePeer()
	return nil
}

func (e *pipeEnd) MoveTo(loop *eventloop.Loop, arrived func()) {
	if !e.closed {
		e.leave()
		e.sit(loop)
	}
	loop.Post(arrived)
}

func (e *pipeEnd) Close() { e.hangUp(io.EOF) }
func (e *pipeEnd) Abort() { e.hangUp(errReset) }

func (e *pipeEnd) hangUp(peerReads error) {
	if e.closed {
		return
	}
	e.closed = true
	e.leave()
	e.fail(errClosed)
	e.mu.Lock()
	defer e.mu.Unlock()
	e.peer.readErr = cmp.Or(e.peer.readErr, peerReads)
	e.peer.writeErr = cmp.Or(e.peer.writeErr, errBrokenPipe)
	e.wakePeer()
}
