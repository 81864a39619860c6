package peers

import (
	"context"
	"fmt"
	"time"

	"github.com/asyncmsgr/asyncmsgr/msgr"
)

// A round gathers k replies from attempts that run side by side. It belongs to one goroutine at a time.
type round struct {
	set *Set
	k   int
	// seats and replies are indexed as the ids are.
	seats   []seat
	replies []*msgr.Message
	results chan result

	got, pending int
}

// A seat is one peer's part in a round.
type seat struct {
	peer *peer
	// askedAt is zero until it is asked.
	askedAt   instant
	isPending bool
	// isLastChance says that it has been asked again, since it was down.
	isLastChance bool
	// charged is what it counts for among the set's stragglers.
	charged int
	err     error
	// into is where its reply's data is still to be copied to, if anywhere.
	into []byte
}

type result struct {
	seat  int
	reply *msgr.Message
	err   error
	took  time.Duration
}

func (s *Set) newRound(ctx context.Context, ids []string, k int) (round, []*peer, error) {
	peers, err := s.find(make([]*peer, 0, len(ids)), ids, k)
	if err != nil {
		return round{}, nil, err
	}
	seats, seen := make([]seat, len(ids)), make(map[*peer]bool, len(ids))
	for i, p := range peers {
		if seen[p] {
			return round{}, nil, notRun{fmt.Errorf("peers: %w: %q is among the ids twice", msgr.CodeInvalidArgument, p.id)}
		}
		seats[i].peer, seen[p] = p, true
	}
	if ctx.Err() != nil {
		return round{}, nil, notRun{causeOf(ctx)}
	}
	return round{set: s, k: k, seats: seats, replies: make([]*msgr.Message, len(ids)), results: make(chan result, len(ids))}, peers, msgr.CanWait()
}

// start asks a peer that has no attempt pending.
func (r *round) start(ctx context.Context, i int, why purpose, attempt Attempt) {
	s, results := &r.seats[i], r.results
	p, askedAt := s.peer, r.set.clock.now()
	s.askedAt, s.isPending, s.err = askedAt, true, nil
	r.pending++
	go func() {
		reply, err := p.ask(ctx, why, attempt)
		results <- result{i, reply, err, p.clock.now() - askedAt}
	}()
}

// take keeps the first k replies.
func (r *round) take(res result) {
	s := &r.seats[res.seat]
	s.isPending, s.err = false, res.err
	r.pending--
	switch {
	case res.err != nil:
	case r.got < r.k:
		r.replies[res.seat] = res.reply
		r.got++
	case res.reply != nil:
		res.reply.Release()
	}
}

// causes returns what has kept the round from its k so far.
func (r *round) causes(ctx context.Context) (causes []error) {
	if ctx.Err() != nil {
		return []error{causeOf(ctx)}
	}
	for i := range r.seats {
		if err := r.seats[i].err; err != nil {
			causes = append(causes, err)
		}
	}
	return causes
}

// outcome is for when no attempt that uses the caller's memory is pending.
func (r *round) outcome(causes []error) ([]*msgr.Message, error) {
	for i, reply := range r.replies {
		if into := r.seats[i].into; reply != nil && into != nil {
			reply.Data = into[:copy(into, reply.Data)]
		}
	}
	if r.got == r.k {
		return r.replies, nil
	}
	var failures []Failure
	for i := range r.seats {
		switch s := &r.seats[i]; {
		case s.err != nil:
			failures = append(failures, Failure{s.peer.id, s.err})
		case s.askedAt == 0:
			failures = append(failures, Failure{s.peer.id, errNotAsked})
		}
	}
	return r.replies, newError(r.k, r.got, failures, causes)
}

// checkInto refuses requests that would have several of the k replies in one place. Some may be nil.
func (r *round) checkInto(requests []*msgr.Message) error {
	places := map[*byte]bool{}
	for _, request := range requests {
		if r.k == 1 || request == nil || request.Into.Len() == 0 {
			continue
		}
		place := &request.Into.Bytes()[0]
		if places[place] {
			return notRun{fmt.Errorf("peers: %w: k is %d, and two requests have the same Into", msgr.CodeInvalidArgument, r.k)}
		}
		places[place] = true
	}
	return nil
}
