package msgr

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/outbox"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// loopPatience is how long a caller who has given up waits for a busy loop to say whether
// its request has left. One whose memory is borrowed waits for as long as it takes.
const loopPatience = 100 * time.Millisecond

// A CallFunc makes a call, as [Conn.Call] does. See Config.WrapCall.
type CallFunc func(ctx context.Context, c *Conn, request *Message) (*Message, error)

// Call sends a request and waits for the reply, which belongs to the caller. Releasing it lets its
// memory be used again. The context's deadline and its end reach the peer: a request that nobody
// waits for is withdrawn or shed, and its handler's context ends.
//
// When Call returns, for any cause, the messenger has finished with the request's slices,
// its lent Bufs and its Into.
//
// On a lossless conn a call survives reconnects. It fails at once if the conn ends or the peer
// restarts, with [ErrGoingAway] if the peer is closing, with [ErrOverloaded] if it could not be
// served in time, and with [ErrUnhandled] or a [*RemoteError] if the peer's dispatcher does not
// reply. [CodeOf] classifies any error. Unless that wraps [ErrNotRun], the call may have run. A
// reply that comes too late is dropped; a Ceph peer's goes to the dispatcher.
//
// Replies wait for no handler, so a dispatcher may Call, and should pass its own context. But
// unless it is concurrent, the conn's later messages wait for it meanwhile, a call back from
// the peer among them. A fast dispatcher may not.
//
// While it waits, the caller's goroutine may run the conn's loop. That can call what
// [Conn.Send] says, for any conn of the loop, but no dispatcher or other callback.
func (c *Conn) Call(ctx context.Context, request *Message) (*Message, error) {
	if wrapped := c.messenger.wrappedCall; wrapped != nil {
		return wrapped(ctx, c, request.ShallowCopy())
	}
	return c.call(ctx, request)
}

func (c *Conn) call(ctx context.Context, request *Message) (*Message, error) {
	if callerIsOnLoop() {
		return nil, notRun(errWaitOnLoop)
	}
	c = c.via(ctx)
	k := c.messenger.spareCalls.Get().(*call)
	if request.Into.Len() > 0 {
		k.landing = &landing{place: request.Into}
	}
	lent, err := c.startCall(ctx, request, k)
	if err != nil {
		return nil, notRun(err)
	}
	loop := c.worker.loop
	if loop.Await(ctx, &k.signal, c.driver.service) != nil {
		c.withdraw(k, causeOf(ctx), ctx)
		patience, cancel := context.Background(), func() {}
		if !lent && k.landing == nil {
			patience, cancel = context.WithTimeout(patience, loopPatience)
		}
		defer cancel()
		if loop.Await(patience, &k.signal, nil) != nil { // Its outcome may still be its answer.
			return nil, causeOf(ctx)
		}
	}

	reply, err, landing := k.reply, k.err, k.landing
	k.reply, k.err, k.landing = nil, nil, nil
	c.messenger.spareCalls.Put(k)
	if landing != nil {
		landing.takeBack(c)
	}
	switch {
	case err != nil:
		return nil, err
	case landing != nil:
		return landing.complete(&reply.Message)
	}
	return &reply.Message, nil
}

// startCall queues a call's request, and reports whether that borrows the caller's memory.
func (c *Conn) startCall(ctx context.Context, request *Message, k *call) (lent bool, err error) {
	if ctx.Err() != nil {
		return false, causeOf(ctx)
	}
	p := c.newRequest(ctx, wire.KindRequest, k)
	if err := p.describe(request); err != nil {
		return false, err
	}
	lent = p.size >= borrowFrom || slices.ContainsFunc(request.Bufs, chunkpool.Buf.IsLent)

	c.mu.Lock()
	defer c.mu.Unlock()
	switch err := c.checkLocked(&p); {
	case err != nil:
		return false, err
	case !lent && c.outbox.Admit(outbox.Requests, p.size):
		return false, c.copyLocked(request, &p, outbox.Requests)
	}
	c.lendLocked(request, &p, &k.ticket)
	return lent || p.plain > inlineSize, nil
}

func (c *Conn) newRequest(ctx context.Context, kind wire.Kind, k *call) posting {
	p := posting{kind: kind, depth: depthOf(ctx), call: k}
	if deadline, ok := ctx.Deadline(); ok {
		p.deadline = min(max(deadline.Sub(c.messenger.epoch), 1), maxDuration)
	}
	return p
}

// withdraw has the loop end a call, unless it has ended. Only the loop can tell whether its
// request has left.
func (c *Conn) withdraw(k *call, cause error, ctx context.Context) { //nolint:revive // The context is only asked why it ended.
	signal := wire.SignalCancel
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		signal = wire.SignalExpired
	}
	c.onLoop(c.withdrawal(k.tid, cause, signal))
}

func (c *Conn) withdrawal(tid TID, cause error, signal wire.Signal) (errand func(proto.Time)) {
	return func(now proto.Time) {
		if k, ok := c.driver.calls.table.Find(uint64(tid)); ok {
			c.driver.calls.withdraw(now, k, cause, signal)
		}
	}
}

// via returns the conn that a message with ctx goes by. That is c, unless it is a handler's, and c
// is still to reach the successor of a peer that is shutting down. That peer may be waiting for it.
func (c *Conn) via(ctx context.Context) *Conn {
	if old := c.predecessor.Load(); old != nil && depthOf(ctx) > 0 && old.Err() == nil {
		return old
	}
	return c
}
