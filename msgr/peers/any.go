package peers

import (
	"context"
	"errors"
	"slices"

	"github.com/asyncmsgr/asyncmsgr/msgr"
)

// An Attempt makes a call on the conn to a peer that a set has chosen, and returns its reply and its error as
// they are. Its request should have FailFast.
type Attempt func(ctx context.Context, to Peer, conn *msgr.Conn) (*msgr.Message, error)

// Any calls the best of the peers, by their recent latency and their calls in flight. It goes on to
// another only if the call certainly did not run, so it suits any request.
func (s *Set) Any(ctx context.Context, ids []string, request *msgr.Message) (*msgr.Message, error) {
	failFast := *request
	failFast.FailFast = true
	return s.AnyFunc(ctx, ids, func(ctx context.Context, _ Peer, conn *msgr.Conn) (*msgr.Message, error) {
		return conn.Call(ctx, &failFast)
	})
}

// OpenStream is [Set.Any] for a stream. It returns once a handler has taken its end.
func (s *Set) OpenStream(ctx context.Context, ids []string, request *msgr.Message) (*msgr.Stream, error) {
	failFast := *request
	failFast.FailFast = true
	var opened *msgr.Stream
	_, err := s.AnyFunc(ctx, ids, func(ctx context.Context, _ Peer, conn *msgr.Conn) (*msgr.Message, error) {
		stream, err := conn.OpenStream(ctx, &failFast)
		if err != nil {
			return nil, err
		}
		if err := stream.Accepted(); err != nil {
			_ = stream.Close()
			return nil, err
		}
		opened = stream
		return nil, nil
	})
	return opened, err
}

// AnyFunc is [Set.Any] for a request that depends on the conn. Its attempts come one after
// another, on the caller's goroutine.
func (s *Set) AnyFunc(ctx context.Context, ids []string, attempt Attempt) (*msgr.Message, error) {
	var room [16]*peer
	unasked, err := s.find(room[:0], ids, 1)
	if err != nil {
		return nil, err
	}
	s.budget.earn(1)
	f, now := failover{set: s}, s.clock.now()
	i := best(unasked, now)
	if probed := s.prober.pick(unasked, i, now); probed >= 0 {
		i = probed
	}
	for ; i >= 0; i = best(unasked, now) {
		p := unasked[i]
		if reply, done := f.try(ctx, p, p.link.conn.Load(), attempt, now); done {
			return reply, f.err
		}
		unasked[i], now = nil, s.clock.now()
	}
	return f.dialRest(ctx, slices.Concat(unasked, f.lost), attempt)
}

// A failover is the progress of one Any.
type failover struct {
	set      *Set
	failures []Failure
	// lost are the peers whose conns turned out to have ended. A new one may work.
	lost []*peer
	// refused says that a peer has had the request, so that another attempt adds to the load.
	refused bool
	err     error
}

// try makes an attempt, and reports whether that was the last.
func (f *failover) try(ctx context.Context, p *peer, conn *msgr.Conn, attempt Attempt, now instant) (reply *msgr.Message, done bool) {
	if f.refused && !f.set.budget.allowsRetry(p, now) {
		f.err = newError(1, 0, append(f.failures, Failure{p.id, errOverBudget}), errorsOf(f.failures))
		return nil, true
	}
	reply, err := p.call(ctx, conn, chosen, attempt, now)
	if err == nil {
		return reply, true
	}
	f.fail(p, err)
	if !errors.Is(err, msgr.ErrNotRun) || ctx.Err() != nil {
		f.err = newError(1, 0, f.failures, []error{err})
		return nil, true
	}
	switch judge(ctx, err) {
	case unreachable:
		f.lost = append(f.lost, p)
	case overloaded, broken:
		f.refused = true
	default:
	}
	return nil, false
}

// fail notes a peer's error, in place of any that it had.
func (f *failover) fail(p *peer, err error) {
	if slices.Contains(f.lost, p) {
		f.failures = slices.DeleteFunc(f.failures, func(old Failure) bool { return old.ID == p.id })
	}
	f.failures = append(f.failures, Failure{p.id, err})
}

// dialRest dials all the peers that are left, and tries each as it answers. Some are nil.
func (f *failover) dialRest(ctx context.Context, rest []*peer, attempt Attempt) (*msgr.Message, error) {
	if err := msgr.CanWait(); err != nil {
		return nil, err
	}
	type dialled struct {
		peer *peer
		conn *msgr.Conn
		err  error
	}
	rest = slices.DeleteFunc(rest, func(p *peer) bool { return p == nil })
	dials := make(chan dialled, len(rest))
	dialling, stop := context.WithCancel(ctx)
	defer stop()
	for _, p := range rest {
		go func() {
			conn, err := p.connect(dialling, chosen)
			dials <- dialled{p, conn, err}
		}()
	}
	for range rest {
		if d := <-dials; d.err != nil {
			f.fail(d.peer, d.err)
		} else if reply, done := f.try(ctx, d.peer, d.conn, attempt, f.set.clock.now()); done {
			return reply, f.err
		}
	}
	if ctx.Err() != nil {
		return nil, newError(1, 0, f.failures, []error{causeOf(ctx)})
	}
	return nil, newError(1, 0, f.failures, errorsOf(f.failures))
}
