package rdma

import (
	"errors"
	"fmt"
	"math"
	"syscall"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr"
)

var errWriteClosed = fmt.Errorf("rdma: write after CloseWrite: %w", syscall.EPIPE)

// A writer cuts a socket's stream into sends. It takes only what it can post at
// once, so there is no queue ahead of the device's.
type writer struct {
	socket *socket

	room          int // for bytes of the stream, in one of the peer's receives
	pullUp        int // Stack.PullUp
	maxSegments   int
	bulkThreshold int

	err     error
	blocked bool // a Write awaits Writable

	owesFIN, sentFIN bool
	finNumber        uint32 // the sends up to and with the FIN
}

func (w *writer) start(agreed terms) {
	w.room, w.bulkThreshold = agreed.ChunkSize-w.socket.sends.headerSize, math.MaxInt
	if agreed.Reads > 0 {
		w.bulkThreshold = w.socket.queue.device.bulkThreshold
	}
}

func (s *socket) Write(src *chunkpool.List) error {
	s.queue.lock()
	defer s.queue.unlock()
	w := &s.writer
	if w.err != nil {
		return w.err
	}
	before := src.Len()
	for more := true; more && src.Len() > 0 && s.sends.hasRoom(1) && s.flow.data.held > 0; {
		more = w.sendNext(src)
	}
	s.sends.post()
	s.counts.bytesSent.Add(uint64(before - src.Len()))
	w.blocked = src.Len() > 0
	if w.blocked && w.err == nil {
		s.counts.stalls.Add(1)
		return msgr.ErrWouldBlock
	}
	return w.err
}

// sendNext stages one send from the front of src, and reports whether it could.
func (w *writer) sendNext(src *chunkpool.List) bool {
	s := w.socket
	if first := src.Pieces()[0]; w.isRun(first) {
		err := s.exposer.offer(src)
		if err == nil || errors.Is(err, errWait) {
			return err == nil
		}
		// What cannot be exposed goes as ordinary sends.
	}

	length, pieces := w.measure(src)
	if length+s.sends.headerSize < w.pullUp || pieces+s.sends.headerSegments() > w.maxSegments {
		return w.sendPulledUp(src, length)
	}
	err := s.sends.sendGathered(src, length)
	if err == nil || errors.Is(err, errWait) {
		return err == nil
	}
	n, ok := s.sends.sendCopy(src, length)
	if ok {
		s.counts.copied(n)
	}
	return ok
}

func (w *writer) isRun(piece chunkpool.Buf) bool {
	return piece.IsBulk() && piece.Len() >= w.bulkThreshold && piece.Region() != nil
}

// measure returns how much of src the next send takes: what fits the peer's
// chunk, up to the next run.
func (w *writer) measure(src *chunkpool.List) (length, pieces int) {
	for _, piece := range src.Pieces() {
		if length >= w.room || pieces > 0 && w.isRun(piece) {
			break
		}
		length += piece.Len()
		pieces++
	}
	return min(length, w.room), pieces
}

func (w *writer) sendPulledUp(src *chunkpool.List, length int) bool {
	s := w.socket
	n, ok := s.sends.sendCopy(src, length)
	if ok {
		s.counts.pullUps.Add(1)
		s.counts.pullUpBytes.Add(uint64(n))
		if network := s.queue.device.network; network.config.TracePullUps {
			network.host.Logger.Trace().Int("length", n).Stringer("peer", s.info.Remote).Msg("rdma: pull-up")
		}
	}
	return ok
}

// unblock tells a Write that is waiting to try again.
func (w *writer) unblock() {
	if w.blocked {
		w.blocked = false
		w.socket.home.tell(writable)
	}
}

func (s *socket) CloseWrite() error {
	s.queue.lock()
	defer s.queue.unlock()
	if s.life.phase == working && !s.life.closed {
		s.writer.end(errWriteClosed)
		return nil
	}
	if s.receiver.gotFIN && !s.life.closed {
		return nil // The peer has closed, and waits for nothing.
	}
	return s.writer.err
}

// end has a FIN follow what has been written, and further writes return err.
func (w *writer) end(err error) {
	w.err, w.owesFIN = err, !w.sentFIN
	w.socket.scheduleUpkeep()
}

// sendFIN stages the FIN, if the send queue has room.
func (w *writer) sendFIN() {
	sends := &w.socket.sends
	w.sentFIN = sends.sendHeader(kindFIN)
	w.owesFIN, w.finNumber = !w.sentFIN, sends.posted()
}

// delivered reports whether the peer has all that was written, and the FIN.
func (w *writer) delivered() bool {
	s := w.socket
	return w.sentFIN && s.sends.completed(w.finNumber) && s.exposer.offered.Len() == 0 &&
		(!s.queue.device.limits.EarlySendCompletion || s.dialect.confirmed())
}
