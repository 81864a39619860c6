package msgr

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// nestedLevelKey finds in a handler's context the level of the calls that it makes, and
// metadataKey the metadata of the call that it serves.
type (
	nestedLevelKey struct{}
	metadataKey    struct{}
)

// levelFor returns the level of a call that is made with ctx.
func levelFor(ctx context.Context) wire.Level {
	level, _ := ctx.Value(nestedLevelKey{}).(wire.Level)
	return level
}

// MetadataFrom returns the metadata of the call that a [Concurrent] handler is serving
// with ctx, or nil. It is read-only. The handler's own calls do not pass it on.
func MetadataFrom(ctx context.Context) Metadata {
	md, _ := ctx.Value(metadataKey{}).(Metadata)
	return md
}

// A callContext lasts as long as one of the peer's calls. Most handlers never wait on
// theirs, so its timer and channel are made only when they are needed: it then stands for
// a context of the standard library's, and those derived from it cost no goroutine.
type callContext struct {
	parent context.Context
	in     *inbound

	// Each of these flags is set after the fields that it speaks of, and under the lock.
	ended, made atomic.Bool
	mu          sync.Mutex
	cause       error
	standard    context.Context
	cancel      func(cause error)
}

// callContext returns the call's context. If it has none, spare becomes that.
func (in *inbound) callContext(parent context.Context, spare *callContext) *callContext {
	if ctx := in.context.Load(); ctx != nil {
		return ctx
	}
	spare.parent, spare.in = parent, in
	if in.context.CompareAndSwap(nil, spare) && in.caller.Load() != callerWaits {
		spare.end(in.whyNobodyWaits())
	}
	return in.context.Load()
}

// handlerContext returns the context that the conn's plain dispatchers get for the message.
func (in *inbound) handlerContext() context.Context { return in.conn.dispatch.contexts[in.depth] }

func (c *callContext) Deadline() (time.Time, bool) {
	if c.in.deadline == 0 {
		return c.parent.Deadline()
	}
	return c.in.conn.messenger.epoch.Add(c.in.deadline), true
}

func (c *callContext) Done() <-chan struct{} { return c.make().Done() }

func (c *callContext) Err() error {
	if c.made.Load() || c.ended.Load() || c.parent.Err() != nil || c.in.expired() {
		return c.make().Err()
	}
	return nil
}

func (c *callContext) Value(key any) any {
	if key == (metadataKey{}) {
		return c.in.metadata
	}
	if c.made.Load() {
		return c.standard.Value(key)
	}
	return c.parent.Value(key)
}

func (c *callContext) make() context.Context {
	if c.made.Load() {
		return c.standard
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.made.Load() {
		return c.standard
	}
	c.standard, c.cancel = context.WithCancelCause(c.parent)
	if c.ended.Load() {
		c.cancel(c.cause)
	} else if deadline, ok := c.Deadline(); ok {
		cancel := c.cancel
		timed, stop := context.WithDeadline(c.standard, deadline)
		c.standard, c.cancel = timed, func(cause error) { cancel(cause); stop() }
	}
	c.made.Store(true)
	return c.standard
}

func (c *callContext) end(cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ended.Load() {
		return
	}
	c.cause = cause
	c.ended.Store(true)
	if c.made.Load() {
		c.cancel(cause)
	}
}
