package msgr

import (
	"context"
	"fmt"
	"time"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/fairq"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/room"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// windowMemory is how long new streams start from the window that an earlier one has needed.
const windowMemory = 30 * time.Second

// streams is what a conn knows of its streams together. Its lock guards it.
type streams struct {
	// opened counts ours that have neither ended nor been closed.
	opened int
	// tended has those that hold room, here or at the peer.
	tended fairq.List[*Stream]
	// learnt is the bytes of the last window that was in use, at learntAt.
	learnt   int
	learntAt proto.Time
}

// firstWindow returns the bytes that a new stream's window should have.
func (s *streams) firstWindow(c *Conn) int {
	if s.learnt > 0 && c.messenger.now()-s.learntAt > windowMemory {
		s.learnt = 0
	}
	return s.learnt
}

// An OpenFunc opens a stream, as [Conn.OpenStream] does. See Config.WrapOpen.
type OpenFunc func(ctx context.Context, c *Conn, request *Message) (*Stream, error)

// OpenStream starts a call that has a stream, and returns once the request is queued. The
// context is the whole call's. Close the stream when done with it.
//
// The handler gets the other end from [Message.Stream]. Until it does, the caller's sends wait,
// so a stream that fails with [ErrNotRun] has consumed nothing.
func (c *Conn) OpenStream(ctx context.Context, request *Message) (*Stream, error) {
	if wrapped := c.messenger.wrappedOpen; wrapped != nil {
		return wrapped(ctx, c, request.ShallowCopy())
	}
	return c.openStream(ctx, request)
}

func (c *Conn) openStream(ctx context.Context, request *Message) (*Stream, error) {
	if ctx.Err() != nil {
		return nil, notRun(causeOf(ctx))
	}
	c = c.via(ctx)
	s := &Stream{conn: c, ctx: ctx}
	s.call, s.in.window = &call{stream: s}, room.NewStreamWindow(c.messenger.streamRoom)
	p := c.newRequest(ctx, wire.KindOpen, s.call)
	if err := p.describe(request); err != nil {
		return nil, notRun(err)
	}

	c.mu.Lock()
	if c.streams.opened >= MaxStreams {
		c.mu.Unlock()
		return nil, notRun(fmt.Errorf("msgr: %w", errTooManyStreams))
	}
	c.streams.opened++
	p.window = s.in.window.Open(c.streams.firstWindow(c))
	l, err := c.offerLocked(request, &p)
	if err != nil {
		s.endLocked(nil, err)
		c.mu.Unlock()
		return nil, notRun(err)
	}
	s.unwatch = context.AfterFunc(ctx, func() { s.giveUp(causeOf(ctx)) })
	s.needsTendingLocked()
	c.mu.Unlock()
	_ = c.complete(context.Background(), &p, l, nil) // Whatever stops the request ends the stream.
	return s, nil
}
