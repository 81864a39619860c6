package peers

import (
	"cmp"
	"context"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr"
)

// First is for reads, and whatever else may safely run twice. It asks the best k of the peers, and
// returns when it has k replies. It asks another for each that fails, or is late by the measure of
// recent requests of that type. The attempts that lose are cancelled.
//
// Each returns the request for ids[i]. It is called only for the peers that are asked, once each, on
// the caller's goroutine. If k is 1, the requests may all have the same Into.
//
// The replies are indexed as ids is, with nil where there is none. With an error there are fewer than k.
func (s *Set) First(ctx context.Context, ids []string, k int, each func(i int) *msgr.Message) ([]*msgr.Message, error) {
	r, err := s.newRead(ctx, ids, k, searching)
	if err != nil {
		return nil, err
	}
	requests := make([]*msgr.Message, len(ids))
	for _, i := range r.first {
		if requests[i], err = requestFor(each, i); err != nil {
			return nil, err
		}
	}
	if err := r.checkInto(requests); err != nil {
		return nil, err
	}
	r.delay = s.delays.of(kind{messageType: requests[r.first[0]].Type})
	if i := r.probed; i >= 0 {
		if requests[i], err = requestFor(each, i); err != nil {
			return nil, err
		}
		shadow := requests[i].ShallowCopy()
		shadow.Into = chunkpool.Buf{}
		detach(shadow, nil)
		r.probe(ctx, calling(shadow), func() { free(shadow) })
	}
	return r.run(ctx, func(i int, isSpare bool) (attempt Attempt, err error) {
		if requests[i] == nil {
			if requests[i], err = requestFor(each, i); err != nil {
				return nil, err
			}
		}
		if !isSpare {
			return calling(requests[i]), nil
		}
		attempt, r.seats[i].into = callingAside(requests[i]) // An earlier attempt may be landing there.
		return attempt, nil
	})
}

// Hedge is [Set.AnyFunc] for a call that may safely run twice. It also goes on to another peer if
// one is late, by the measure of recent calls with that name, or is lost or overloaded in the middle
// of the call. Unlike [Set.First], it takes any other error of a handler for the answer.
//
// Its attempts run side by side. One that only probes a slow peer may outlast Hedge, so they
// must use no memory that the caller will change.
func (s *Set) Hedge(ctx context.Context, ids []string, name string, attempt Attempt) (*msgr.Message, error) {
	r, err := s.newRead(ctx, ids, 1, chosen)
	if err != nil {
		return nil, err
	}
	r.delay = s.delays.of(kind{name: name})
	if r.probed >= 0 {
		r.probe(ctx, attempt, func() {})
	}
	replies, err := r.run(ctx, func(int, bool) (Attempt, error) { return attempt, nil })
	return cmp.Or(replies...), err
}
