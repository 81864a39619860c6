package peers

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/asyncmsgr/asyncmsgr/msgr"
)

// maxHedgePause bounds how long a read that was refused a hedge waits before it asks again.
const maxHedgePause = 100 * time.Millisecond

// A read is a round that asks as few peers as will do.
type read struct {
	round
	why purpose
	// unasked is indexed as the ids are, with nil for the others.
	unasked []*peer
	// first are the k to begin with, and probed is one more to probe, or -1.
	first  []int
	probed int
	delay  *delay
	// attemptAt is called once at most for each peer. A spare is any but the first k.
	attemptAt func(i int, isSpare bool) (Attempt, error)
}

func (s *Set) newRead(ctx context.Context, ids []string, k int, why purpose) (*read, error) {
	round, peers, err := s.newRound(ctx, ids, k)
	if err != nil {
		return nil, err
	}
	s.budget.earn(k)
	r, now := &read{round: round, why: why, unasked: peers, first: make([]int, k), probed: -1}, s.clock.now()
	for n := range r.first {
		i := r.next(now)
		if n == k-1 && r.unasked[i].link.up.Load() {
			r.probed = s.prober.pick(r.unasked, i, now)
		}
		r.first[n], r.unasked[i] = i, nil
	}
	if r.probed >= 0 && !s.budget.spend(false) {
		r.probed = -1
	}
	return r, nil
}

// next returns the peer to ask next, or -1. One that is down comes last.
func (r *read) next(now instant) int {
	if i := best(r.unasked, now); i >= 0 {
		return i
	}
	isNew := func(p *peer) bool { return p != nil && !p.link.isDown() }
	if i := slices.IndexFunc(r.unasked, isNew); i >= 0 {
		return i
	}
	return slices.IndexFunc(r.unasked, func(p *peer) bool { return p != nil })
}

// probe makes an attempt that nobody waits for, so that it neither slows the read nor is cut short by it.
func (r *read) probe(ctx context.Context, attempt Attempt, done func()) {
	p, why := r.seats[r.probed].peer, r.why
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), max(probeTime, 2*r.delay.get()))
	go func() {
		defer done()
		defer cancel()
		if reply, _ := p.ask(ctx, why, attempt); reply != nil {
			reply.Release()
		}
	}()
}

func (r *read) run(ctx context.Context, attemptAt func(i int, isSpare bool) (Attempt, error)) ([]*msgr.Message, error) {
	r.attemptAt = attemptAt
	asking, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	delay := r.delay.get()
	if deadline, ok := ctx.Deadline(); ok {
		delay = max(min(delay, time.Until(deadline)/2), minDelay)
	}
	causes := r.gather(asking, delay)

	cancel(errUnwanted)
	ended := r.set.clock.now()
	for i := range r.seats {
		s := &r.seats[i]
		waited := ended - s.askedAt
		if s.isPending && waited >= delay {
			r.delay.add(2 * waited) // It would have taken longer, so a delay that is too short must grow.
		}
		if r.got == r.k && (s.isPending && waited >= delay || s.err != nil && judge(ctx, s.err) == answered) {
			s.peer.health.strike(ended) // Another has done what it did not.
		}
	}
	for r.pending > 0 {
		r.take(<-r.results)
	}
	return r.outcome(causes)
}

// gather returns when it has k replies, or with why it will not.
func (r *read) gather(ctx context.Context, delay time.Duration) (causes []error) {
	for _, i := range r.first {
		r.ask(ctx, i, false)
	}
	pause := delay
	timer := time.NewTimer(pause)
	defer timer.Stop()
	for r.got < r.k {
		select {
		case res := <-r.results:
			if r.take(res); res.err == nil {
				r.delay.add(res.took)
				continue
			}
			verdict := judge(ctx, res.err)
			if r.why == chosen && verdict != overloaded && verdict != unreachable && !errors.Is(res.err, msgr.ErrNotRun) {
				return []error{res.err}
			}
			if ctx.Err() != nil || !r.replace(ctx, verdict == overloaded) {
				return r.causes(ctx)
			}
		case <-timer.C:
			if pause = min(2*pause, max(delay, maxHedgePause)); r.hedge(ctx, delay) {
				pause = delay
			}
			timer.Reset(pause)
		}
	}
	return nil
}

func (r *read) ask(ctx context.Context, i int, isSpare bool) {
	r.unasked[i] = nil
	if attempt, err := r.attemptAt(i, isSpare); err != nil {
		r.seats[i].err = err
	} else {
		r.start(ctx, i, r.why, attempt)
	}
}

// replace follows a failure, and reports whether there can still be k replies.
func (r *read) replace(ctx context.Context, wasRefused bool) bool {
	for r.got+r.pending < r.k {
		now := r.set.clock.now()
		i := r.next(now)
		if i < 0 {
			return false
		}
		if wasRefused && !r.set.budget.allowsRetry(r.unasked[i], now) {
			r.seats[i].err = errOverBudget
			return false
		}
		r.ask(ctx, i, true)
	}
	return true
}

// hedge asks more peers, until k have answered or are not late yet. It reports whether it has asked any.
func (r *read) hedge(ctx context.Context, delay time.Duration) (hasAsked bool) {
	now := r.set.clock.now()
	var late []*seat
	for i := range r.seats {
		if s := &r.seats[i]; s.isPending && now-s.askedAt >= delay {
			late = append(late, s)
		}
	}
	slices.SortFunc(late, func(a, b *seat) int { return cmp.Compare(b.askedAt, a.askedAt) }) // The older have had their hedges.
	for _, s := range late {
		if r.got+r.pending-len(late) >= r.k {
			break
		}
		i := r.next(now)
		if i < 0 || !r.set.budget.allowsHedge(s.peer, r.unasked[i], s.askedAt, now, delay) {
			break
		}
		s.peer.hedges.Add(1)
		r.ask(ctx, i, true)
		hasAsked = true
	}
	return hasAsked
}
