package rdma

import "time"

// drainTime bounds the wait for a failed queue pair to leave its SRQ alone.
const drainTime = time.Second

func (l *lifecycle) expire() {
	q := l.socket.queue
	q.lock()
	defer q.unlock()
	if l.phase == draining {
		q.device.missedDrainEvent()
		l.destroy()
	} else {
		l.fail(l.overdue)
	}
}

// advance takes the socket as far through its phases as it can go.
func (l *lifecycle) advance() {
	q := l.socket.queue
	q.lock()
	defer q.unlock()
	switch l.phase {
	case working:
		linger := lingerTime
		if q.worker.closing {
			linger = lastLinger
		}
		l.failAfter(linger, errClosed)
	case failing:
		l.stop()
	case draining:
		if !l.awaitsDrainEvent() {
			l.destroy()
		}
	case stopping, destroying, gone:
	}
}

// awaitsDrainEvent reports whether the device has yet to say that the queue pair has
// left its SRQ. One that never started has taken nothing from it.
func (l *lifecycle) awaitsDrainEvent() bool {
	q := l.socket.queue
	return l.socket.receiver.shared() && l.started && !l.drained && q.err == nil && !q.device.noDrainEvent.Load()
}

// stop puts the queue pair in the error state.
func (l *lifecycle) stop() {
	s := l.socket
	l.phase = stopping
	l.timeout.Stop()
	s.queue.drain()
	s.control(func() {
		if err := s.qp.Fail(); err != nil {
			s.queue.device.network.host.Logger.Debug().Err(err).Msg("rdma: cannot fail a queue pair")
		}
	}, l.stopped)
}

// stopped puts the failure in the stream, behind all that has arrived.
func (l *lifecycle) stopped() {
	s := l.socket
	s.queue.drain()
	l.phase, s.receiver.discard = draining, true
	s.fetcher.abandon()
	s.inbox.err = l.cause
	if l.closed {
		s.inbox.discard()
	} else if !s.receiver.gotFIN {
		s.counts.faults.Add(1)
	}
	s.inbox.notify()
	s.writer.unblock()
	l.tellSetup()
	if l.awaitsDrainEvent() {
		l.timeout.Reset(drainTime)
	} else {
		l.destroy()
	}
}

// destroy takes back what the peer could reach, and destroys the queue pair.
func (l *lifecycle) destroy() {
	s := l.socket
	l.timeout.Stop()
	s.queue.drain()
	l.phase = destroying
	l.cutTether()
	revokeRuns, releaseRuns := s.exposer.close()
	deregisterTargets, releaseTargets := s.fetcher.close()
	l.release = func() {
		releaseRuns()
		releaseTargets()
	}
	s.control(func() {
		revokeRuns()
		deregisterTargets()
		s.queue.device.warn(s.qp.Close(), "destroy a queue pair")
	}, l.destroyed)
}

// destroyed frees all that the queue pair could still have touched, and gives the
// socket's receives, credits and room back to the queue. It acts only once.
func (l *lifecycle) destroyed() {
	s, q := l.socket, l.socket.queue
	if l.phase == gone {
		return
	}
	q.drain() // Its number may be given to another.
	l.phase = gone
	s.sends.retire(s.sends.posted())
	l.release()
	lost := s.receiver.close(l.drained || !l.started)
	q.lendCredits(s.flow.floor - s.flow.window)
	q.recent = nil
	delete(q.sockets, s.number)
	q.leave(l.requests - lost)
	s.counts.sockets.Add(-1)
	q.worker.network.sockets.Done()
}

func (l *lifecycle) cutTether() {
	if l.tether != nil {
		l.tether.Close()
		l.tether = nil
	}
}
