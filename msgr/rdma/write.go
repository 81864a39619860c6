package rdma

import (
	"errors"
	"fmt"
	"syscall"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/fifo"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

// A long payload is exposed a run at a time. On a card the runs are short, to fit
// a small memlock limit.
const (
	maxPinnedRun = 1 << 20
	maxRun       = 64 << 20
)

var errWriteClosed = fmt.Errorf("rdma: write after CloseWrite: %w", syscall.EPIPE)

// output is a socket's side of writing. Write takes only what it can post at
// once, so there is no queue ahead of the device's.
type output struct {
	writeErr error
	blocked  bool // a Write awaits Writable

	owesGreeting, owesFIN, sentFIN bool
	finNumber                      uint32 // the sends up to and with the FIN

	exposed fifo.Queue[exposure] // runs that the peer has yet to READ
}

type exposure struct {
	verbs.Exposure
	bytes chunkpool.Buf
}

func (s *socket) Write(src *chunkpool.List) error {
	s.queue.lock()
	defer s.queue.unlock()
	if s.writeErr != nil {
		return s.writeErr
	}
	before := src.Len()
	for src.Len() > 0 && s.maySendData() {
		if !s.sendNext(src) {
			break
		}
	}
	s.postSends()
	s.counts.bytesSent.Add(uint64(before - src.Len()))
	if s.blocked = src.Len() > 0; s.blocked && s.writeErr == nil {
		s.counts.stalls.Add(1)
		return msgr.ErrWouldBlock
	}
	return s.writeErr
}

func (s *socket) maySendData() bool { return s.hasRoom() && (s.flow.data.held > 0 || s.ceph) }

// sendNext stages one send from the front of src, and reports whether it could.
func (s *socket) sendNext(src *chunkpool.List) bool {
	if first := src.Pieces()[0]; s.isRun(first) {
		if s.exposed.Len() == s.sendDepth {
			return false
		}
		bytes := first.Slice(0, min(first.Len(), s.queue.device.runSize))
		e, err := s.queue.device.memory.expose(s.qp, bytes)
		if err == nil {
			return s.sendRun(src, bytes, e)
		}
		if s.exposed.Len() > 0 && errors.Is(err, errOverBudget) {
			return false // Our earlier runs will make room.
		}
		// What cannot be exposed goes as ordinary sends.
	}

	length, pieces := s.measure(src)
	total, segments := length+s.headerSize(kindBytes), pieces
	if !s.ceph {
		segments++
	}
	if total < s.config.PullUp || segments > s.maxSegments {
		return s.pullUp(src, length)
	}
	if s.gather(src, length) {
		return true
	}
	n, ok := s.sendCopy(&header{kind: kindBytes}, src, length)
	if ok {
		s.counts.copied(n)
	}
	return ok
}

func (s *socket) isRun(piece chunkpool.Buf) bool {
	return piece.IsBulk() && piece.Len() >= s.bulkThreshold && piece.Region() != nil
}

// measure returns how much of src the next send takes: what fits the peer's
// chunk, up to the next run.
func (s *socket) measure(src *chunkpool.List) (length, pieces int) {
	room := s.peer.ChunkSize - s.headerSize(kindBytes)
	for _, piece := range src.Pieces() {
		if length >= room || pieces > 0 && s.isRun(piece) {
			break
		}
		length += piece.Len()
		pieces++
	}
	return min(length, room), pieces
}

func (s *socket) pullUp(src *chunkpool.List, length int) bool {
	n, ok := s.sendCopy(&header{kind: kindBytes}, src, length)
	if ok {
		s.counts.pullUps.Add(1)
		s.counts.pullUpBytes.Add(uint64(n))
		if s.config.TracePullUps {
			s.logger.Trace().Int("length", n).Stringer("peer", s.remote).Msg("rdma: pull-up")
		}
	}
	return ok
}

// sendRun stages the offer of bytes, the front of src, for the peer to READ.
func (s *socket) sendRun(src *chunkpool.List, bytes chunkpool.Buf, e verbs.Exposure) bool {
	if _, ok := s.sendCopy(&header{kind: kindRun, run: run{e.Remote, bytes.Len()}}, nil, 0); !ok {
		s.queue.device.memory.revoke(s.qp, e, bytes)
		return false
	}
	*s.exposed.Add() = exposure{e, bytes.Share()}
	src.Discard(bytes.Len())
	s.counts.runsSent.Add(1)
	return true
}

// revoke takes back the oldest n runs.
func (s *socket) revoke(n int) {
	for range n {
		e := *s.exposed.At(0)
		s.exposed.Drop()
		s.queue.device.memory.revoke(s.qp, e.Exposure, e.bytes)
		s.queue.release(e.bytes)
	}
}

func (s *socket) CloseWrite() error {
	s.queue.lock()
	defer s.queue.unlock()
	if s.phase == working && !s.closed {
		s.endOutput(errWriteClosed)
		return nil
	}
	if s.gotFIN && !s.closed {
		return nil // The peer has closed, and waits for nothing.
	}
	return s.writeErr
}

func (s *socket) endOutput(err error) {
	s.writeErr, s.owesFIN = err, !s.sentFIN
	s.unsettle()
}

// speak sends what no data has carried.
func (s *socket) speak() {
	f := &s.flow
	for ; f.surplus > 0 && f.data.held > floorCredits; f.surplus-- {
		if !s.sendHeader(kindSpent) {
			break
		}
	}
	switch {
	case !s.ceph && !f.maySpeak():
	case s.owesFIN:
		if s.sendHeader(kindFIN) {
			s.owesFIN, s.sentFIN, s.finNumber = false, true, s.posted()
		}
	case !s.ceph && (s.owesGreeting || f.hasNews() || f.mustSpeak()):
		if s.sendHeader(kindNews) {
			s.owesGreeting = false
		}
	}
	s.postSends()
}

func (s *socket) sendHeader(k kind) (ok bool) {
	if s.hasRoom() {
		_, ok = s.sendCopy(&header{kind: k}, nil, 0)
	}
	if ok {
		s.counts.controlSends.Add(1)
	}
	return ok
}
