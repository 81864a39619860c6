package tcp

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/asyncmsgr/asyncmsgr/eventloop"
)

// A reader that keeps up with its sender would take a large message a packet at a time, spin in
// between, and contend with the kernel for the socket. So while a bulk buffer lacks a whole
// bulkBatch, the socket's low-water mark has the kernel say nothing until that much has come.
const (
	bulkBatch = 128 << 10
	// With less than batchFrom to come, raising the mark costs more than it saves.
	batchFrom = 3 * bulkBatch
	// batchPatience bounds how late bytes are seen, so that a slow peer never looks silent.
	batchPatience = 10 * time.Millisecond
	// A peer that has taken longer may be waiting for us to read, as one with a small send buffer
	// does. It is read with no mark for batchPause.
	batchPause = time.Second
)

// A lowWater is the state of a socket's mark, on one loop.
type lowWater struct {
	raised      bool
	timer       *eventloop.Timer
	pausedUntil time.Duration // by the loop's Uptime
}

// expect follows a read that has left a bulk buffer lacking so many bytes.
func (s *socket) expect(lacking int) {
	loop, mark := s.worker.loop, &s.seat.lowWater
	switch {
	case mark.raised && lacking >= bulkBatch:
	case lacking >= batchFrom && loop.Uptime() >= mark.pausedUntil:
		mark.raised = true
		s.setMark(bulkBatch)
	default:
		s.lowerMark()
		return
	}
	if mark.timer == nil {
		mark.timer = loop.NewTimer(func() {
			mark.pausedUntil = loop.Uptime() + batchPause
			s.lowerMark()
		})
	}
	mark.timer.Reset(batchPatience)
}

// lowerMark has the kernel report every byte again.
func (s *socket) lowerMark() {
	if s.seat == nil || !s.seat.lowWater.raised {
		return
	}
	mark := &s.seat.lowWater
	mark.raised = false
	mark.timer.Stop()
	s.setMark(1)
	s.hasInput = true // What came below the mark brought no edge.
	s.notifyIfMore()
}

func (s *socket) setMark(bytes int) {
	_ = unix.SetsockoptInt(s.fd, unix.SOL_SOCKET, unix.SO_RCVLOWAT, bytes) // It only saves work.
}
