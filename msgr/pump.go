package msgr

import (
	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
)

// This file is the way in: from a stream's bytes to whole messages.

// readRounds bounds the reads of one pump. A bulk message takes three: its header, its
// payload and its end.
const readRounds = 4

// pump feeds the link and does what it asks, until the input runs out or
// something must be waited for. All that it delivers is answered by one flush.
func (s *socket) pump() {
	if s.closed || len(s.recalled) > 0 && !s.unpost() {
		return
	}
	returned := false
	defer func() {
		if !returned {
			s.pumpLater()
		}
	}()
	if s.takeInput() {
		s.settle()
	}
	returned = true
}

// pumpLater goes on after a fast dispatcher has called runtime.Goexit, which has also
// cut short whatever the stack was about to tell us.
func (s *socket) pumpLater() {
	s.discardUsed()
	s.worker.loop.Post(func() {
		s.pump()
		s.Writable()
	})
}

// takeInput reports false if the socket has left for another loop.
func (s *socket) takeInput() (stillHere bool) {
	if s.conn != nil {
		s.conn.driver.settling.Store(true)
	}
	now := s.worker.now()
	delivered, half := 0, 0
	for reads := readRounds; !s.paused && !s.closed; {
		step, n := proto.NeedInput, 0
		if s.in.Len() > 0 || !s.link.Drained() {
			step, n = s.feed(now, half)
		}
		delivered += n
		if n > 0 && reads < readRounds {
			reads = 0 // Answer first. If there is more, the stream says so.
		}
		if half > 0 && s.unread() <= half && step == proto.GotMessage {
			half = 0
			if delivered >= splitMessages && !s.passHalf(now) {
				return true
			}
		}
		switch step {
		case proto.NeedInput:
			if s.in.Len() > 0 {
				continue
			}
			if reads == 0 || !s.read(now) {
				return true
			}
			reads--
			if s.worker.loop.Waited() >= s.split.writeCost {
				half = s.in.Len() / 2
			}
		case proto.Failed:
			return true
		case proto.NeedAuth:
			s.authenticate()
		case proto.NeedSession:
			if !s.findConn(now) {
				return false
			}
		case proto.NeedMemory:
			s.conn.driver.provideMemory()
		case proto.NeedRoom:
			s.conn.driver.throttle()
		case proto.Changed:
			s.conn.driver.takeEvents(now)
		default:
		}
	}
	return true
}

func (s *socket) unread() int { return s.in.Len() - s.used + s.link.Unread() }

// feed gives the link the first piece of input, and delivers its messages until
// the link needs something else, the socket is paused, or the input is down to
// leave bytes, unless that is zero.
func (s *socket) feed(now proto.Time, leave int) (step proto.Step, delivered int) {
	var piece []byte
	if s.in.Len() > 0 {
		piece = s.in.Pieces()[0].Bytes()
	}
	for {
		var n int
		n, step = s.link.Receive(now, piece[s.used:])
		if s.used += n; step != proto.GotMessage {
			break
		}
		s.conn.driver.deliver(now, s.link.Message())
		delivered++
		if s.paused || leave > 0 && s.unread() <= leave {
			break
		}
		if s.used == len(piece) && s.link.Drained() {
			step = proto.NeedInput
			break
		}
	}
	s.discardUsed()
	return step, delivered
}

func (s *socket) discardUsed() {
	if s.used > 0 {
		s.in.Discard(s.used)
		s.used = 0
	}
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
		s.filled = max(filled, s.filled)
		if err == nil {
			s.posted = chunkpool.Buf{}
		}
	}
	if err != nil && err != ErrWouldBlock { //nolint:errorlint // It comes unwrapped, and this is the hot path.
		s.link.Fail(now, err)
	}
	return err == nil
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

// divert stops whatever is landing in a place. Any buffer that is posted must come back first.
func (s *socket) divert(place chunkpool.Buf) {
	if s.posted.Len() == 0 || s.borrower == nil {
		s.conn.driver.session.Receiver.Divert(place)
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
			s.conn.driver.session.Receiver.Divert(place)
		}
	}
	s.posted, s.recalled = chunkpool.Buf{}, nil
	return true
}
