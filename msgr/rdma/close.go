package rdma

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"syscall"
	"time"

	"github.com/asyncmsgr/asyncmsgr/eventloop"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

const (
	// lingerTime bounds how long a closed socket goes on delivering, and
	// lastLinger does so once its Network is closing.
	lingerTime = 10 * time.Second
	lastLinger = time.Second
	// overtakeTime is how long data may trail the end of the tether.
	overtakeTime = 20 * time.Millisecond
	// drainTime bounds the wait for a failed queue pair to leave its SRQ alone.
	drainTime = time.Second
)

var errClosed = fmt.Errorf("rdma: %w", net.ErrClosed)

// A phase is the state of a socket's queue pair. The user may close the socket in
// any phase, and may read what has arrived in any phase.
//
//	working --fault, Abort, or Close has delivered--> failing
//	failing --what arrived first is polled--> draining
//	draining --it has left the SRQ, if it has one--> gone
type phase uint8

const (
	working phase = iota
	failing
	draining
	gone
)

// A tether is what a socket was set up over. It carries nothing more, but its end
// tells of the peer's, which an idle queue pair never notices. Its owner calls
// socket.untethered then, and counts it in the load of the socket's first loop.
type tether interface{ Close() }

// life is where a socket stands between set-up and its end.
type life struct {
	phase                        phase
	started, established, closed bool
	cause                        error // why it left working
	requests                     int   // its claim on the completion queue
	leftSRQ                      bool

	progress *eventloop.Task // set-up's
	tether   tether

	// These run on the queue's loop.
	errand   *eventloop.Task
	timer    *eventloop.Timer
	deadline time.Time
	overdue  error // the cause, if the deadline passes while it is working
}

func (s *socket) Close() {
	s.queue.lock()
	defer s.queue.unlock()
	if s.leaveUser() && s.phase == working {
		s.endOutput(errClosed)
		s.errand.Post()
	}
}

func (s *socket) Abort() {
	s.queue.lock()
	defer s.queue.unlock()
	if s.leaveUser() {
		s.fail(errClosed)
	}
}

// leaveUser does what Close and Abort share, and reports false if that was done.
func (s *socket) leaveUser() bool {
	if s.closed {
		return false
	}
	s.closed, s.progress, s.writeErr = true, nil, errClosed
	s.seat.notifier.Stop()
	s.shiftLoad(s.queue.worker.loop)
	if !s.reading() {
		s.dropInput()
	}
	return true
}

// delivered reports whether the peer has all that was written, and the FIN.
func (s *socket) delivered() bool {
	return s.sentFIN && int(s.posted()-s.finNumber) >= s.unretired.Len() && s.exposed.Len() == 0
}

func (s *socket) failf(format string, args ...any) { s.fail(fmt.Errorf("rdma: "+format, args...)) }

// fail ends the queue pair, in a task of its own. The first cause stands.
func (s *socket) fail(cause error) {
	if s.phase == working {
		s.phase, s.cause = failing, cause
		s.writeErr = cmp.Or(s.writeErr, cause)
		s.errand.Post()
	}
}

// errFlushed stands for a cause that may yet be reported.
var errFlushed = fmt.Errorf("rdma: %v: %w", verbs.Flushed, syscall.ECONNRESET)

func (s *socket) requestFailed(status verbs.Status) {
	if status == verbs.Flushed {
		s.fail(errFlushed)
	} else {
		s.brokeWith(status.String())
	}
}

func (s *socket) qpEvent(event verbs.Event) {
	if event.Kind == verbs.QPFailed {
		s.brokeWith(event.Cause)
		return
	}
	s.leftSRQ = true
	s.fail(errFlushed)
	s.errand.Post()
}

// brokeWith is fail for what the device reports, which says more than a flush.
func (s *socket) brokeWith(reason string) {
	cause := fmt.Errorf("rdma: the queue pair has failed: %s: %w", reason, syscall.ECONNRESET)
	if s.fail(cause); s.phase == failing && errors.Is(s.cause, errFlushed) {
		if s.cause = cause; errors.Is(s.writeErr, errFlushed) {
			s.writeErr = cause
		}
	}
}

// untethered says, on the queue's loop, that the peer has closed or died.
func (s *socket) untethered(why error) {
	s.queue.lock()
	defer s.queue.unlock()
	cause := fmt.Errorf("rdma: the peer has gone (%v): %w", why, syscall.ECONNRESET) //nolint:errorlint // It must not pass for io.EOF.
	if s.gotFIN {
		s.fail(cause)
	} else {
		s.failAfter(overtakeTime, cause)
	}
}

func (s *socket) failAfter(d time.Duration, cause error) {
	deadline := s.queue.worker.loop.Now().Add(d)
	if s.phase == working && (s.overdue == nil || deadline.Before(s.deadline)) {
		s.deadline, s.overdue = deadline, cause
		s.timer.Reset(d)
	}
}

func (s *socket) expire() {
	s.queue.lock()
	defer s.queue.unlock()
	if s.phase == draining {
		s.destroy()
	} else {
		s.fail(s.overdue)
	}
}

// advance takes the socket as far through its phases as it can go.
func (s *socket) advance() {
	q := s.queue
	q.lock()
	defer q.unlock()
	switch s.phase {
	case working:
		linger := lingerTime
		if q.worker.closing {
			linger = lastLinger
		}
		s.failAfter(linger, errClosed)
	case failing:
		s.stop()
		if s.receives == q.shared && !s.leftSRQ && q.err == nil {
			s.timer.Reset(drainTime)
		} else {
			s.destroy()
		}
	case draining:
		if s.leftSRQ || q.err != nil {
			s.destroy()
		}
	case gone:
	}
}

// stop puts the queue pair in the error state, and the failure in the stream,
// behind all that has arrived.
func (s *socket) stop() {
	q := s.queue
	q.settle() // A receive may be staged.
	q.drain()
	if err := s.qp.Fail(); err != nil {
		s.logger.Debug().Err(err).Msg("rdma: cannot fail a queue pair")
	}
	q.drain()
	s.phase, s.deaf = draining, true
	s.abandonReads()
	s.readErr = s.cause
	if s.closed {
		s.dropInput()
	} else if !s.gotFIN {
		q.counts.faults.Add(1)
	}
	s.notify()
	s.unblock()
	s.tellSetup()
}

// destroy frees the queue pair, and then all that it could still have touched.
func (s *socket) destroy() {
	q := s.queue
	s.timer.Stop()
	s.revoke(s.exposed.Len())
	q.drain()
	s.cutTether()
	q.device.warn(s.qp.Close(), "destroy a queue pair")
	q.drain() // Its number may be given to another.
	s.phase = gone

	s.retire(s.posted())
	for s.reads.Len() > 0 {
		s.dropRead()
	}
	s.returnClaims()
	q.recent = nil
	delete(q.sockets, s.number)
	if len(q.sockets) == 0 {
		q.close()
	}
	q.counts.sockets.Add(-1)
	q.worker.network.sockets.Done()
}

// returnClaims gives the socket's receives, credits and room back to the queue.
func (s *socket) returnClaims() {
	q := s.queue
	switch {
	case s.receives != q.shared:
		s.receives.close()
	case s.leftSRQ || s.claimedReceives < 0:
		q.shared.unclaimed += s.claimedReceives
	default:
		// Each of its receives may be lost or still posted. So none can back a
		// credit, and their places stay taken while the queue lasts.
		return
	}
	if !s.ceph {
		q.spare.free += s.flow.window - floorCredits
	}
	q.room += s.requests
}

func (s *socket) cutTether() {
	if s.tether != nil {
		s.tether.Close()
		s.tether = nil
	}
}
