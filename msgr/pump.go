package msgr

import (
	"errors"
	"fmt"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
)

// This file is the way in: from a stream's bytes to whole messages.

// readRounds bounds the reads of one pump. A bulk message takes three: its
// header, its payload and its end.
const readRounds = 4

// pump feeds the link and does what it asks, until the input runs out or
// something must be waited for. All that it delivers is answered by one flush.
func (s *socket) pump() {
	if s.closed {
		return
	}
	if s.conn != nil {
		s.conn.settling.Store(true)
	}
	now := s.worker.now()
	for reads := readRounds; !s.paused && !s.closed; {
		var piece []byte
		if s.in.Len() > 0 {
			piece = s.in.Pieces()[0].Bytes()
		}
		n, step := s.link.Receive(now, piece)
		if step == proto.GotMessage {
			s.conn.deliver(s)
			if reads < readRounds {
				reads = 0 // Answer first. If there is more, the stream says so.
			}
		}
		s.in.Discard(n)

		switch step {
		case proto.NeedInput:
			if s.in.Len() > 0 {
				continue
			}
			if reads--; reads >= 0 && s.read(now) {
				continue
			}
			fallthrough
		case proto.Failed:
			s.settle()
			return
		case proto.NeedAuth:
			s.authenticate()
		case proto.NeedSession:
			if !s.findConn(now) {
				return
			}
		case proto.NeedMemory:
			s.provide(now)
		case proto.Changed:
			s.conn.takeEvents()
		default:
		}
	}
	s.settle()
}

// read reads once, and reports whether the link has anything new.
func (s *socket) read(now proto.Time) bool {
	if s.posted.Len() == 0 {
		s.posted, s.filled = s.link.Bulk(), 0
	}
	var err error
	if s.posted.Len() == 0 {
		err = s.stream.ReadInto(&s.in)
	} else {
		var filled int
		filled, err = s.stream.ReadBulk(s.posted)
		s.link.Filled(now, max(0, filled-s.filled))
		if s.filled = max(filled, s.filled); err == nil {
			s.posted = chunkpool.Buf{}
		}
	}
	if err != nil && err != ErrWouldBlock { //nolint:errorlint // It comes unwrapped, and this is the hot path.
		s.link.Fail(now, err)
	}
	return err == nil
}

// provide finds memory for a payload, or pauses until there is some.
func (s *socket) provide(now proto.Time) {
	c, m, n := s.conn, s.worker.messenger, s.link.Need()
	s.unreserve()
	if !c.mayReceive(n) {
		c.pauseForBudget()
		return
	}
	buf, err := s.worker.cache.Get(n)
	switch {
	case errors.Is(err, chunkpool.ErrExhausted):
		c.pauseForPool(n)
	case err != nil:
		s.link.Fail(now, fmt.Errorf("%w for the pool: %w", ErrTooLarge, err))
	default:
		s.reserved = one(n)
		m.receiveBudget.take(s.reserved)
		s.link.Provide(now, buf)
	}
}

func (s *socket) unreserve() {
	if s.reserved.Messages > 0 {
		s.worker.messenger.receiveBudget.give(s.reserved)
		s.reserved = load{}
	}
}

func (s *socket) pause() {
	s.paused = true
	s.link.SetPaused(s.worker.now(), true)
}

func (s *socket) resume() {
	s.paused = false
	s.link.SetPaused(s.worker.now(), false)
	s.pump()
}
