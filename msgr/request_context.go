package msgr

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// depthKey finds in a handler's context the depth of the calls that it makes, and
// requestKey the message that it serves.
type (
	depthKey   struct{}
	requestKey struct{}
)

// depthOf returns the depth of a call that is made with ctx. It is zero unless ctx is a handler's.
func depthOf(ctx context.Context) wire.Depth {
	depth, _ := ctx.Value(depthKey{}).(wire.Depth)
	return depth
}

// MetadataFrom returns the metadata of the call that a handler is serving with ctx, or nil.
// It is read-only. The handler's own calls do not pass it on.
func MetadataFrom(ctx context.Context) Metadata {
	if r, ok := ctx.Value(requestKey{}).(*request); ok {
		return r.in.metadata
	}
	return nil
}

// requestFrom returns the message that a handler is serving with ctx, if that came by the conn, or nil.
func requestFrom(ctx context.Context, c *Conn) *request {
	if r, ok := ctx.Value(requestKey{}).(*request); ok && r.in.conn == c {
		return r
	}
	return nil
}

// causeOf is context.Cause, except that it never says that a call did not run. That would be
// another call's error, with which an errgroup, say, has cancelled this one.
func causeOf(ctx context.Context) error {
	cause := context.Cause(ctx)
	if errors.Is(cause, ErrNotRun) {
		return fmt.Errorf("%w: %s", ctx.Err(), cause.Error())
	}
	return cause
}

// A requestContext is a request as its handler's context. A call's lasts as long as the call, and
// a one-way message's until its conn is marked down.
//
// Most handlers never wait on theirs, so a call's timer and channel are made only when they are
// needed. It then stands for a context of the standard library's, and those derived from it cost
// no goroutine.
type requestContext request

type standardContext struct {
	context.Context
	cancel context.CancelCauseFunc
}

func (x *requestContext) Deadline() (time.Time, bool) {
	if x.job.Deadline == 0 {
		return time.Time{}, false
	}
	return x.in.conn.messenger.epoch.Add(x.job.Deadline), true
}

func (x *requestContext) Done() <-chan struct{} { return x.standard().Done() }

func (x *requestContext) Err() error {
	r := (*request)(x)
	if r.context.Load() != nil || r.has(flagCancelled|flagReleased) || r.in.conn.context.Err() != nil || r.expired() {
		return x.standard().Err()
	}
	return nil
}

func (x *requestContext) Value(key any) any {
	switch key.(type) {
	case depthKey:
		return x.job.Depth.Deeper()
	case requestKey:
		return (*request)(x)
	}
	if made := x.context.Load(); made != nil {
		return made.Value(key)
	}
	return x.in.conn.context.Value(key)
}

func (x *requestContext) standard() context.Context {
	r := (*request)(x)
	if !r.isCall {
		return r.in.conn.context
	}
	if made := r.context.Load(); made != nil {
		return made
	}
	made := &standardContext{}
	made.Context, made.cancel = context.WithCancelCause(r.in.conn.context)
	if deadline, ok := x.Deadline(); ok {
		cancel := made.cancel
		timed, stop := context.WithDeadline(made.Context, deadline)
		made.Context, made.cancel = timed, func(cause error) { cancel(cause); stop() }
	}
	switch {
	case !r.context.CompareAndSwap(nil, made):
		made.cancel(nil)
	case r.has(flagCancelled):
		made.cancel(errCallerGaveUp)
	case r.has(flagReleased):
		made.cancel(nil)
	}
	return r.context.Load()
}

// end ends a call's context, with flagCancelled or flagReleased.
func (x *requestContext) end(flag requestFlag, cause error) {
	x.flags.Or(flag)
	if made := x.context.Load(); made != nil {
		made.cancel(cause)
	}
}
