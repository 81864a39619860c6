package msgr

import (
	"errors"
	"fmt"
	"time"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
)

// This file is the way in: from a stream's bytes to whole messages.

const (
	// readRounds bounds the reads of one pump. A bulk message takes three: its
	// header, its payload and its end.
	readRounds = 4

	// Two ends that each answer a whole batch at once take turns, and each
	// idles while the other works. So the first half of a batch is answered
	// before the second is begun, if it has at least splitMessages, and if both
	// the wait for it and the work on it took longer than a write does. From
	// then on the halves pass each other.
	kernelWrite   = 12 * time.Microsecond
	directWrite   = 2 * time.Microsecond // to an RDMA provider, with no system call
	splitMessages = 8
)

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
	delivered, half := 0, 0
	for reads := readRounds; !s.paused && !s.closed; {
		step, n := s.feed(now, half)
		if delivered += n; n > 0 && reads < readRounds {
			reads = 0 // Answer first. If there is more, the stream says so.
		}
		if half > 0 && s.unread() <= half && (step == proto.GotMessage || step == proto.GotBundle) {
			if half = 0; delivered >= splitMessages && s.worthSplitting(now) {
				s.settle()
				s.conn.settling.Store(true)
			}
		}
		switch step {
		case proto.NeedInput:
			if s.in.Len() > 0 {
				continue
			}
			if reads--; reads >= 0 && s.read(now) {
				if s.worker.loop.Spun() >= s.writeCost() {
					half = s.in.Len() / 2
				}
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

// worthSplitting asks for two slow halves in a row, since a split lasts and one may
// be a hiccup.
func (s *socket) worthSplitting(began proto.Time) bool {
	before := s.slowHalf
	s.slowHalf = time.Since(s.worker.messenger.epoch)-began >= s.writeCost()
	return before && s.slowHalf
}

func (s *socket) unread() int { return s.in.Len() + s.link.Unread() }

func (s *socket) writeCost() time.Duration {
	if s.direct {
		return directWrite
	}
	return kernelWrite
}

// feed gives the link the first piece of input, and delivers its messages until
// the link needs something else, the socket is paused, or the input is down to
// leave bytes, unless that is zero.
func (s *socket) feed(now proto.Time, leave int) (step proto.Step, delivered int) {
	var piece []byte
	if s.in.Len() > 0 {
		piece = s.in.Pieces()[0].Bytes()
	}
	used := 0
	for {
		behind := s.in.Len() - used // what follows the link's bundle
		if run := s.link.Run(); len(run) > 0 && s.conn.mayDeliverRun(run) {
			delivered += s.conn.deliverRun(s, now, run, max(leave-behind, 0))
			step = proto.GotMessage
		} else {
			var n int
			n, step = s.link.Receive(now, piece[used:])
			if used += n; step == proto.GotMessage {
				s.conn.deliver(s)
				delivered++
			} else if step != proto.GotBundle {
				break
			}
		}
		if s.paused || leave > 0 && s.unread()-used <= leave {
			break
		}
	}
	s.in.Discard(used)
	return step, delivered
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
