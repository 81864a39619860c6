package msgr

import (
	"time"

	"github.com/asyncmsgr/asyncmsgr/eventloop"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
)

// Two ends that each answer a whole batch at once take turns, and each idles while the other
// works. So a loop that has waited for a batch for longer than a write takes answers the first
// half before it begins the second. From then on the halves pass each other:
//
//	            whole                      in halves
//	client   AB··AB··AB··               AB·ABABABAB
//	server   ··AB··AB··AB               ·ABABABABAB

const (
	// splitMessages is the least that a first half has.
	splitMessages = 8
	// kernelWrite is what a write costs, unless the stack says otherwise.
	kernelWrite = 12 * time.Microsecond
)

// A splitter is a socket's state for answering in halves.
type splitter struct {
	writeCost time.Duration
	// wasSlow says that fast dispatchers took longer than a write over the last first half.
	wasSlow bool
	// secondHalf is nil until it is needed.
	secondHalf *eventloop.Task
}

// passHalf is called in the middle of a batch. It reports whether to go on with it now.
func (s *socket) passHalf(began proto.Time) (goOn bool) {
	if s.worker.inCallbacks {
		s.answerHalf(began)
		return true
	}
	// The first half is for other goroutines, which come back with its answers.
	if s.split.secondHalf == nil {
		s.split.secondHalf = s.worker.loop.NewTask(func() {
			s.settle()
			s.pump()
		})
	}
	s.split.secondHalf.Postpone()
	return false
}

// answerHalf writes what fast dispatchers have sent, if this is the second slow half in a
// row: a split lasts, and one may be a hiccup.
func (s *socket) answerHalf(began proto.Time) {
	slowBefore := s.split.wasSlow
	s.split.wasSlow = s.worker.messenger.now()-began >= s.split.writeCost
	if slowBefore && s.split.wasSlow {
		s.settle()
		s.conn.driver.settling.Store(true)
	}
}
