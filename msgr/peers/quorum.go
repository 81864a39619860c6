package peers

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/asyncmsgr/asyncmsgr/msgr"
)

// Quorum is for writes. It sends each peer its request, once, and returns when k have replied.
//
// The other writes go on, beyond ctx, within Config.StragglerBytes and StragglerTime. Config.OnMissed
// hears of each that has failed or is dropped. For that the payloads are copied, once if they are the
// same for all, except for Bufs from a pool. A later write to a peer may overtake an earlier one.
//
// If too many fail, or ctx ends first, the rest are cancelled, and the error says what became of each.
//
// Each returns the request for ids[i], and is called on the caller's goroutine. The replies are indexed as
// ids is, with nil where there is none.
func (s *Set) Quorum(ctx context.Context, ids []string, k int, each func(i int) *msgr.Message) ([]*msgr.Message, error) {
	w, err := s.newWrite(ctx, ids, k, each)
	if err != nil {
		return nil, err
	}
	var causes []error
	if !w.gather(ctx) {
		causes = w.causes(ctx)
		w.cancelAll(cmp.Or(causeOf(ctx), errUnwanted))
		for w.pending > 0 {
			w.take(<-w.results)
		}
	}
	replies, err := w.outcome(causes)
	if err != nil {
		w.free()
	} else {
		w.leave(ctx)
	}
	return replies, err
}

// A write is a round that asks every peer, and outlasts its caller.
type write struct {
	round
	// These are indexed as the ids are. A request is nil once it has been freed, or handed on.
	requests []*msgr.Message
	attempts []Attempt
	cancels  []context.CancelCauseFunc

	// context has the caller's values, and so its depth, but ends only by cancelAll.
	context   context.Context
	cancelAll context.CancelCauseFunc
}

func (s *Set) newWrite(ctx context.Context, ids []string, k int, each func(i int) *msgr.Message) (*write, error) {
	round, _, err := s.newRound(ctx, ids, k)
	if err == nil {
		err = s.stragglers.awaitReports(ctx)
	}
	if err != nil {
		return nil, err
	}
	n := len(ids)
	w := &write{round: round, requests: make([]*msgr.Message, n), attempts: make([]Attempt, n), cancels: make([]context.CancelCauseFunc, n)}
	var last *msgr.Message
	for i := range w.requests {
		if w.requests[i], err = requestFor(each, i); err != nil {
			break
		}
		detach(w.requests[i], last)
		last = w.requests[i]
	}
	w.context, w.cancelAll = context.WithCancelCause(context.WithoutCancel(ctx))
	if err = cmp.Or(err, w.checkInto(w.requests)); err != nil {
		w.free()
		return nil, err
	}
	for i, request := range w.requests {
		w.attempts[i], w.seats[i].into = callingAside(request)
	}
	if deadline, ok := ctx.Deadline(); ok {
		w.context = laterDeadline{w.context, deadline.Add(s.stragglers.config.StragglerTime)}
	}
	return w, nil
}

// A laterDeadline tells the peers by when a write will have been cancelled. So it needs no timer.
type laterDeadline struct {
	context.Context
	at time.Time
}

func (c laterDeadline) Deadline() (time.Time, bool) { return c.at, true }

func (w *write) ask(i int, why purpose) {
	var ctx context.Context
	ctx, w.cancels[i] = context.WithCancelCause(w.context)
	w.start(ctx, i, why, w.attempts[i])
}

// gather reports whether it has k replies. The peers that are down get a second chance, with a fresh
// dial, if the others will not do or are slow.
func (w *write) gather(ctx context.Context) bool {
	for i := range w.seats {
		w.ask(i, broadcast)
	}
	var down []int
	var impatient <-chan time.Time
	askAgain := func() {
		for _, i := range down {
			w.seats[i].isLastChance = true
			w.ask(i, directed)
		}
		down = nil
	}
	for w.got < w.k {
		if w.got+w.pending+len(down) < w.k {
			return false
		}
		if w.got+w.pending < w.k {
			askAgain()
		}
		select {
		case res := <-w.results:
			w.take(res)
			if s := &w.seats[res.seat]; !s.isLastChance && errors.Is(res.err, msgr.ErrNotRun) && judge(ctx, res.err) == unreachable {
				down, impatient = append(down, res.seat), time.After(maxRest)
			}
		case <-impatient:
			askAgain()
		case <-ctx.Done():
			return false
		}
	}
	return true
}

// leave lets the caller go. What is pending becomes a straggler, or is dropped.
func (w *write) leave(ctx context.Context) {
	w.replies = nil
	for len(w.results) > 0 {
		w.take(<-w.results)
	}
	now := w.set.clock.now()
	for i := range w.seats {
		// In a burst of large writes the last replica is often over its bound, and yet keeps up.
		if s := &w.seats[i]; s.isPending && !w.admit(i) && s.peer.link.up.Load() && s.peer.health.latency(now) < 2*(now-s.askedAt) {
			w.linger(ctx, s, now+(now-s.askedAt))
		}
	}
	stragglers := &w.set.stragglers
	for i := range w.seats {
		switch {
		case !w.seats[i].isPending:
			w.settle(i)
		case !w.admit(i):
			w.cancels[i](errTooManyStragglers)
		}
	}
	if w.pending == 0 {
		w.cancelAll(nil)
		return
	}
	stragglers.begin()
	go w.follow()
}

func (w *write) admit(i int) bool {
	s := &w.seats[i]
	if s.charged == 0 {
		s.charged = w.set.stragglers.admit(s.peer, w.requests[i])
	}
	return s.charged > 0
}

// linger waits a while for one attempt.
func (w *write) linger(ctx context.Context, s *seat, until instant) {
	for timeUp := time.After(until - w.set.clock.now()); s.isPending; {
		select {
		case res := <-w.results:
			w.take(res)
		case <-timeUp:
			return
		case <-ctx.Done():
			return
		}
	}
}

// follow sees the stragglers to their ends.
func (w *write) follow() {
	stragglers := &w.set.stragglers
	defer stragglers.end()
	defer w.cancelAll(nil)
	defer time.AfterFunc(stragglers.config.StragglerTime, func() { w.cancelAll(errStraggledTooLong) }).Stop()
	for w.pending > 0 {
		res := <-w.results
		w.take(res)
		w.settle(res.seat)
	}
}

// settle is for an attempt that has ended, of a write that has succeeded.
func (w *write) settle(i int) {
	s, request := &w.seats[i], w.requests[i]
	w.requests[i], w.attempts[i], s.into = nil, nil, nil
	if s.charged > 0 {
		w.set.stragglers.release(s.peer, s.charged)
	}
	if s.err == nil {
		free(request)
		return
	}
	s.peer.missed.Add(1)
	if errors.Is(s.err, ErrDropped) {
		s.peer.dropped.Add(1)
	}
	request.FailFast = false
	w.set.stragglers.report(Missed{ID: s.peer.id, Request: request, Err: s.err})
}

func (w *write) free() {
	w.cancelAll(nil)
	for _, request := range w.requests {
		if request != nil {
			free(request)
		}
	}
}
