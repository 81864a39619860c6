package rdma

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"syscall"
	"time"

	"github.com/asyncmsgr/asyncmsgr/eventloop"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/patience"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

const (
	// lingerTime bounds how long a closed socket goes on delivering, and
	// lastLinger does so once its Network is closing.
	lingerTime = 10 * time.Second
	lastLinger = time.Second
	// overtakeTime is how long data may trail the end of the tether.
	overtakeTime = 20 * time.Millisecond
)

var errClosed = fmt.Errorf("rdma: %w", net.ErrClosed)

// A phase is the state of a socket's queue pair. They follow in this order. The user
// may close the socket in any phase, and may read what has arrived in any phase.
type phase uint8

const (
	working phase = iota
	// failing follows a fault, Abort, or a Close that has delivered. Nothing more
	// is posted.
	failing
	// stopping lasts for the control call that puts it in the error state.
	stopping
	// draining lasts until it has left the SRQ, if it has one. By now the failure is
	// in the stream, behind all that had arrived.
	draining
	// destroying lasts for the control call that destroys it.
	destroying
	gone
)

// A tether is what a socket was set up over. It carries nothing more, but its end
// tells of the peer's, which an idle queue pair never notices. Its owner calls
// socket.untethered then, and counts it in the load of the socket's first loop.
type tether interface{ Close() }

// A lifecycle is where a socket stands between set-up and its end.
type lifecycle struct {
	socket *socket
	phase  phase
	cause  error // why it left working

	started     bool // its queue pair is connected, and may send
	established bool // it is the user's
	closed      bool // by the user, or by set-up

	setup    *eventloop.Task // tells its candidate of progress
	tether   tether
	requests int  // its claim on the completion queue
	drained  bool // the device has said that it has left its SRQ
	// release frees the memory that the queue pair could touch while it is destroyed.
	release func()

	// These run on the queue's loop.
	teardown *eventloop.Task
	timeout  *patience.Timer
	overdue  error // the cause, if the timeout expires while it is working
}

func (l *lifecycle) tellSetup() {
	if l.setup != nil {
		l.setup.Post()
	}
}

func (l *lifecycle) establish(t tether) {
	l.established, l.setup, l.tether = true, nil, t
	if l.phase >= destroying {
		l.cutTether()
	}
	if in := &l.socket.inbox; in.completed.Len() > 0 || in.err != nil {
		in.notify()
	}
}

func (s *socket) Close() {
	s.queue.lock()
	defer s.queue.unlock()
	if s.life.closed {
		return
	}
	s.life.leaveUser()
	if s.life.phase == working {
		s.writer.end(errClosed)
		s.life.teardown.Post()
	}
}

func (s *socket) Abort() {
	s.queue.lock()
	defer s.queue.unlock()
	s.life.abort()
}

func (l *lifecycle) abort() {
	if !l.closed {
		l.leaveUser()
		l.fail(errClosed)
	}
}

// leaveUser does what Close and Abort share.
func (l *lifecycle) leaveUser() {
	s := l.socket
	l.closed, l.setup, s.writer.err = true, nil, errClosed
	s.home.notifier.Stop()
	s.shiftLoad(s.queue.worker.loop)
	if !s.fetcher.reading() {
		s.inbox.discard()
	}
}

// isOpen reports whether the socket has neither failed nor been closed.
func (s *socket) isOpen() bool {
	s.queue.lock()
	defer s.queue.unlock()
	return s.life.phase == working && !s.life.closed
}

func (s *socket) failf(format string, args ...any) { s.life.fail(fmt.Errorf("rdma: "+format, args...)) }

// fail ends the queue pair, in a task of its own. The first cause stands.
func (l *lifecycle) fail(cause error) {
	if l.phase == working {
		l.phase, l.cause = failing, cause
		l.socket.writer.err = cmp.Or(l.socket.writer.err, cause)
		l.teardown.Post()
	}
}

// errFlushed stands for a cause that may yet be reported.
var errFlushed = fmt.Errorf("rdma: %v: %w", verbs.Flushed, syscall.ECONNRESET)

func (l *lifecycle) requestFailed(status verbs.Status) {
	if status == verbs.Flushed {
		l.fail(errFlushed)
	} else {
		l.brokeWith(status.String())
	}
}

func (l *lifecycle) qpEvent(event verbs.Event) {
	if event.Kind == verbs.QPFailed {
		l.brokeWith(event.Cause)
		return
	}
	l.drained = true
	l.fail(errFlushed)
	l.teardown.Post()
}

// brokeWith is fail for what the device reports, which says more than a flush.
func (l *lifecycle) brokeWith(reason string) {
	cause := fmt.Errorf("rdma: the queue pair has failed: %s: %w", reason, syscall.ECONNRESET)
	l.fail(cause)
	if l.phase < draining && errors.Is(l.cause, errFlushed) {
		l.cause = cause
		if w := &l.socket.writer; errors.Is(w.err, errFlushed) {
			w.err = cause
		}
	}
}

// untethered says, on the queue's loop, that the peer has closed or died.
func (s *socket) untethered(why error) {
	s.queue.lock()
	defer s.queue.unlock()
	cause := fmt.Errorf("rdma: the peer has gone (%v): %w", why, syscall.ECONNRESET) //nolint:errorlint // It must not pass for io.EOF.
	if s.receiver.gotFIN {
		s.life.fail(cause)
	} else {
		s.life.failAfter(overtakeTime, cause)
	}
}

// failAfter fails the socket after d, unless it is to fail sooner.
func (l *lifecycle) failAfter(d time.Duration, cause error) {
	if l.phase == working && (l.overdue == nil || d < l.timeout.Left()) {
		l.overdue = cause
		l.timeout.Reset(d)
	}
}
