package msgr

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/asyncmsgr/asyncmsgr/eventloop"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// firstCallTID starts our calls' TIDs far above the ones that a Ceph peer counts
// from 1, since with Ceph only the TID marks a reply.
const firstCallTID TID = 1 << 62

// callTable is a conn's calls in progress.
type callTable struct {
	// The conn's lock guards these. A TID is never used twice on a conn.
	calls   map[TID]*call
	lastTID TID

	calling atomic.Bool // calls is not empty
	// unanswered counts the peer's calls that have had no answer yet.
	unanswered atomic.Int64
	// closeWaits is set while a graceful close may be waiting for those.
	closeWaits atomic.Bool
}

type call struct {
	signal eventloop.Signal
	tid    TID
	reply  *inbound
	err    error
}

var calls = sync.Pool{New: func() any { return &call{} }}

// Call sends a request, as [Conn.Send] does, and waits for the reply. The reply
// belongs to the caller, who must release it.
//
// On a lossless conn a call survives reconnects. It fails at once if the conn
// ends or the peer restarts, and with [ErrUnhandled] or a [*RemoteError] if the
// peer's dispatcher does not reply. If ctx ends first, the request may still be
// delivered, and its reply is dropped; a Ceph peer's goes to the dispatcher.
//
// Replies do not pass through the dispatch queue, so a queued dispatcher may
// Call. But the conn's later messages wait for it meanwhile, a call back from
// the peer among them. A fast dispatcher may not.
func (c *Conn) Call(ctx context.Context, request *Message) (*Message, error) {
	if c.worker.inFast.Load() && caller() == fastDispatcher {
		return nil, errWaitOnLoop
	}
	k := calls.Get().(*call)
	defer calls.Put(k)
	if err := c.submit(ctx, request, &order{kind: wire.KindRequest, call: k}); err != nil {
		return nil, err
	}
	loop := c.worker.loop
	if err := loop.Await(ctx, &k.signal, c.service); err != nil {
		c.mu.Lock()
		cancelled := c.takeCall(k.tid) != nil
		c.mu.Unlock()
		if cancelled {
			return nil, err
		}
		_ = loop.Await(context.Background(), &k.signal, nil) // The answer won the race.
	}
	reply, err := k.reply, k.err
	k.reply, k.err = nil, nil
	if err != nil {
		return nil, err
	}
	return &reply.Message, nil
}

// register gives a call its TID. The caller holds the lock.
func (c *Conn) register(k *call) TID {
	if c.calls == nil {
		c.calls = map[TID]*call{}
	}
	c.lastTID++
	k.tid, c.calls[c.lastTID] = c.lastTID, k
	if len(c.calls) == 1 {
		c.calling.Store(true)
	}
	return k.tid
}

// takeCall removes a call, if it is still waiting. The caller holds the lock.
func (c *Conn) takeCall(tid TID) *call {
	k := c.calls[tid]
	if delete(c.calls, tid); k != nil && len(c.calls) == 0 {
		if c.calling.Store(false); c.closing {
			c.service.Post()
		}
	}
	return k
}

// answer ends the call that a message answers, and reports whether there is one.
func (c *Conn) answer(m *proto.Incoming, size int) bool {
	c.mu.Lock()
	k := c.takeCall(TID(m.Header.TID))
	c.mu.Unlock()
	if k == nil {
		return false
	}
	switch front := m.Segments[0]; m.Header.Kind {
	case wire.KindError:
		k.err = &RemoteError{Text: string(front[:min(len(front), maxRemoteError)])}
	case wire.KindUnhandled:
		k.err = fmt.Errorf("%w: the peer has none for type %d", ErrUnhandled, m.Header.Type)
	default:
		k.reply = newInbound()
		k.reply.fill(c, m, size)
		k.reply.own()
	}
	c.worker.loop.Fire(&k.signal)
	return true
}

// failCalls ends every call. The caller holds the lock.
func (c *Conn) failCalls(cause error) {
	for tid := range c.calls {
		k := c.takeCall(tid)
		k.err = cause
		c.worker.loop.Fire(&k.signal)
	}
}

func (c *Conn) noteAnswered() {
	if c.unanswered.Add(-1) == 0 && c.closeWaits.Load() {
		c.service.Post()
	}
}

type ping struct {
	start  proto.Time
	result chan pong
}

type pong struct {
	roundTrip time.Duration
	err       error
}

// Ping sends a keepalive, which any msgr2 peer answers without its dispatcher,
// and returns the round trip's time, not counting any wait for a socket.
func (c *Conn) Ping(ctx context.Context) (time.Duration, error) {
	if caller() == fastDispatcher {
		return 0, errWaitOnLoop
	}
	p := &ping{start: proto.Never, result: make(chan pong, 1)}
	c.mu.Lock()
	if err := c.err; err != nil {
		c.mu.Unlock()
		return 0, err
	}
	c.pings, c.pingWanted = append(c.pings, p), true
	c.mu.Unlock()
	c.service.Post()
	select {
	case result := <-p.result:
		return result.roundTrip, result.err
	case <-ctx.Done():
		c.mu.Lock()
		defer c.mu.Unlock()
		c.pings = slices.DeleteFunc(c.pings, func(other *ping) bool { return other == p })
		return 0, context.Cause(ctx)
	}
}

// startPings notes when the new pings were asked for. The caller holds the lock.
func (c *Conn) startPings(now proto.Time) {
	for _, p := range c.pings {
		p.start = min(p.start, now)
	}
}

// ponged ends the pings that the answered keepalive stood for.
func (c *Conn) ponged(sent proto.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.pings = slices.DeleteFunc(c.pings, func(p *ping) bool {
		if p.start <= sent {
			p.result <- pong{roundTrip: time.Since(c.messenger.epoch) - sent}
		}
		return p.start <= sent
	})
}

// failPings ends every ping. The caller holds the lock.
func (c *Conn) failPings(cause error) {
	for _, p := range c.pings {
		p.result <- pong{err: cause}
	}
	c.pings = nil
}
