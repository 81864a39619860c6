package msgr

import (
	"fmt"
	"sync"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/room"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// This file reads a reply's data, or a stream's, straight into the reader's memory. Where
// that cannot be done the message arrives as any other, and the reader copies it.

// A landing is a reader's memory, on offer to the loop. The conn's lock guards it.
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

// provideMemory gives the link the memory that it needs for a payload.
func (s *socket) provideMemory(now proto.Time) {
	if m, ok := s.link.Landable(); ok && s.borrower != nil {
		if place := s.conn.lendLanding(m); place.Len() > 0 {
			s.link.Land(now, s.worker.allocate(m.Before), place)
			return
		}
	}
	s.link.Provide(now, s.worker.allocate(s.link.Need()))
}

// lendLanding returns the reader's place for a message's data, or nothing.
func (c *Conn) lendLanding(m proto.Landable) chunkpool.Buf {
	unmarked := !c.driver.session.Peer().Has(wire.ExtCalls)
	if m.Data == 0 || !unmarked && !m.Header.Kind.InCall() {
		return chunkpool.Buf{}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	var l *landing
	if unmarked || m.Header.Kind.Base() == wire.KindReply {
		if k, ok := c.ours.Find(m.Header.TID); ok {
			l = k.landing
		}
	} else if s := c.streamOfLocked(m.Header); s != nil && m.Before == 0 && s.unread.empty() && !m.Header.Kind.IsSignal() {
		l = s.landing
	}
	if l == nil || l.busy || l.closed || m.Data > l.place.Len()-l.filled {
		return chunkpool.Buf{}
	}
	l.busy = true
	l.lent.Add(1)
	return l.place.Slice(l.filled, l.filled+m.Data).Lend(l.lent.Done)
}

// landed takes the data out of a reply that has landed, which then holds none of our memory.
func (d *driver) landed(m *proto.Incoming, l *landing) (data []byte) {
	data, m.Segments[2] = m.Segments[2], nil
	d.releaseNow(m.Header.Level, room.Load{Bytes: len(data)})
	d.conn.mu.Lock()
	l.filled, l.busy = len(data), false
	d.conn.mu.Unlock()
	m.Landed.Release()
	m.Landed = chunkpool.Buf{}
	return data
}

// takeBack returns once nothing can write to a landing any more.
func (c *Conn) takeBack(l *landing) {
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

// divert has whatever is landing in a place go on in memory of our own. That moves the whole
// message, so any buffer that is posted must come back first.
func (s *socket) divert(place chunkpool.Buf) {
	if s.posted.Len() == 0 || s.borrower == nil {
		s.link.Divert(place, s.worker.allocate)
		return
	}
	s.recalled = append(s.recalled, place)
	s.worker.loop.Post(s.Readable)
}

// unpost takes the recalled buffer back from the stream, and reports false if a device is
// still writing to it.
func (s *socket) unpost() bool {
	filled, ok := s.borrower.UnpostBulk()
	if !ok {
		return false
	}
	if s.link.Err() == nil {
		s.link.Filled(s.worker.now(), max(0, filled-s.filled))
		for _, place := range s.recalled {
			s.link.Divert(place, s.worker.allocate)
		}
	}
	s.posted, s.recalled = chunkpool.Buf{}, nil
	return true
}
