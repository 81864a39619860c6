package rdma

import (
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/asyncmsgr/asyncmsgr/eventloop"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/fifo"
)

// A wait is what a control call may wait for. Each call in progress takes a
// thread, so each kind has a bound, past which further calls wait their turn. The
// bounds are apart so that silent peers cannot hold up calls to the firmware.
type wait uint8

const (
	// forFirmware takes microseconds to milliseconds.
	forFirmware wait = iota
	// forPeer takes a second if a neighbour does not answer, and minutes on iWARP.
	forPeer
)

var maxCalls = [...]int{forFirmware: 32, forPeer: 2048}

// controlCalls makes a Network's control calls, off the loops. Package verbs says
// which calls those are.
type controlCalls struct {
	inProgress [len(maxCalls)]chan struct{} // semaphores
	goroutines sync.WaitGroup
	finished   atomic.Uint64
}

func newControlCalls() *controlCalls {
	c := &controlCalls{}
	for kind, most := range maxCalls {
		c.inProgress[kind] = make(chan struct{}, most)
	}
	return c
}

// awaitUnlessStuck returns what done brings, unless for the length of patience calls
// are in progress and none finishes.
func (c *controlCalls) awaitUnlessStuck(done <-chan error, patience time.Duration) error {
	const steps = 8 // A pause of our own, however long, counts as one.
	ticker := time.NewTicker(patience / steps)
	defer ticker.Stop()
	finished := c.finished.Load()
	for quiet := 0; ; {
		select {
		case err := <-done:
			return err
		case <-ticker.C:
		}
		calls, now := len(c.inProgress[forFirmware])+len(c.inProgress[forPeer]), c.finished.Load()
		quiet++
		if calls == 0 || now != finished {
			quiet, finished = 0, now
		} else if quiet > steps {
			return fmt.Errorf("rdma: the kernel has not returned from %d calls after %v, so what they use is not freed: %w", calls, patience, os.ErrDeadlineExceeded)
		}
	}
}

// A sequence is control calls that must be made one at a time and in order, such
// as those on one queue pair. It has a goroutine only while it has calls. It is
// safe for concurrent use.
type sequence struct {
	control *controlCalls
	loop    *eventloop.Loop

	mu      sync.Mutex // never held during a call
	waiting fifo.Queue[controlCall]
	running bool
}

type controlCall struct {
	wait       wait
	call, then func()
}

func (w *worker) newSequence() *sequence {
	return &sequence{control: w.network.control, loop: w.loop}
}

// add makes a call after those added before it, and afterwards runs then, if it is
// not nil, on the loop.
func (s *sequence) add(w wait, call, then func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	*s.waiting.Add() = controlCall{w, call, then}
	if !s.running {
		s.running = true
		s.control.goroutines.Go(s.run)
	}
}

// do is add for a caller that is off the loops. It returns when the call has.
func (s *sequence) do(call func()) {
	done := make(chan struct{})
	s.add(forFirmware, func() {
		defer close(done)
		call()
	}, nil)
	<-done
}

func (s *sequence) run() {
	for c, ok := s.next(); ok; c, ok = s.next() {
		s.control.inProgress[c.wait] <- struct{}{}
		c.call()
		<-s.control.inProgress[c.wait]
		s.control.finished.Add(1)
		if c.then != nil {
			s.loop.Post(c.then)
		}
	}
}

func (s *sequence) next() (c controlCall, ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.running = s.waiting.Len() > 0
	if s.running {
		c = *s.waiting.At(0)
		s.waiting.Drop()
	}
	return c, s.running
}

// control makes a control call on something of the queue's: off the loop if the
// device is slow, and otherwise at once. Either way then runs in a later callback,
// with the queue locked.
func (q *queue) control(calls *sequence, w wait, call, then func()) {
	locked := func() {
		q.lock()
		defer q.unlock()
		then()
	}
	if q.device.limits.SlowControl {
		calls.add(w, call, locked)
		return
	}
	call()
	q.worker.loop.Post(locked)
}

// control makes a call to the firmware for the socket, after its earlier calls.
func (s *socket) control(call, then func()) { s.queue.control(s.calls, forFirmware, call, then) }
