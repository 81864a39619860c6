package msgr

import (
	"fmt"
	"sync"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
)

// A landing is a reader's memory, on offer to the loop, so that a reply's data or a stream's is read
// straight into it. Where that cannot be done the message arrives as any other, and the reader
// copies it. The conn's lock guards it.
type landing struct {
	place chunkpool.Buf
	// filled is how much has landed.
	filled int
	// busy says that a message has begun to land, and has not arrived. If its socket fails it
	// stays so, since that socket's device may go on writing for a moment.
	busy bool
	// closed says that the reader wants it back.
	closed bool
	// lent counts the parts of it that the link or a socket still refers to.
	lent sync.WaitGroup
}

// lendLocked returns the place for so many bytes, or nothing. The landing may be nil.
func (l *landing) lendLocked(size int) chunkpool.Buf {
	if l == nil || l.busy || l.closed || size == 0 || size > l.place.Len()-l.filled {
		return chunkpool.Buf{}
	}
	l.busy = true
	l.lent.Add(1)
	return l.place.Slice(l.filled, l.filled+size).Lend(l.lent.Done)
}

// landed follows the arrival of a message whose data has landed.
func (l *landing) landed(c *Conn, m *proto.Incoming) {
	c.mu.Lock()
	l.filled, l.busy = l.filled+m.Landed.Len(), false
	c.mu.Unlock()
	m.Release()
}

// takeBack returns once nothing can write to the landing any more.
func (l *landing) takeBack(c *Conn) {
	c.mu.Lock()
	l.closed = true
	busy := l.busy
	c.mu.Unlock()
	if busy {
		l.lent.Add(1) // A later landing may have the same place, and must not be the one diverted.
		posted := c.worker.loop.Post(func() {
			defer l.lent.Done()
			if s := c.driver.socket; s != nil {
				s.divert(l.place)
			}
		})
		if !posted {
			l.lent.Done()
		}
	}
	l.lent.Wait()
}

// complete copies a reply's data into the place, unless it has landed there.
func (l *landing) complete(reply *Message) (*Message, error) {
	if size := len(reply.Data); size > l.place.Len() {
		reply.Release()
		return nil, &callError{cause: fmt.Errorf("msgr: %w: the reply has %d bytes of data, and Into has room for %d", ErrTooLarge, size, l.place.Len())}
	}
	place := l.place.Bytes()[:len(reply.Data)]
	if l.filled == 0 {
		copy(place, reply.Data)
	}
	reply.Data = place
	return reply, nil
}
