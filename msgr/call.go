package msgr

import (
	"context"
	"fmt"

	"github.com/asyncmsgr/asyncmsgr/eventloop"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// A call is a goroutine in Conn.Call. Whoever takes it from the conn's table sets its
// reply or its error, and then fires its signal.
type call struct {
	signal eventloop.Signal
	tid    TID
	reply  *inbound
	err    error
}

// Call sends a request, as [Conn.Send] does, and waits for the reply. The reply
// belongs to the caller, who must release it.
//
// On a lossless conn a call survives reconnects. It fails at once if the conn
// ends or the peer restarts, with [ErrGoingAway] if the peer is closing, and with
// [ErrUnhandled] or a [*RemoteError] if the peer's dispatcher does not reply. If ctx ends
// first, the request may still be delivered, and its reply is dropped; a Ceph peer's goes
// to the dispatcher.
//
// Replies do not pass through the dispatch queue, so a queued dispatcher may Call, and
// should pass its own context. But the conn's later messages wait for it meanwhile, a call
// back from the peer among them. A fast dispatcher may not.
//
// While it waits, the caller's goroutine may run the conn's loop. That can call what
// [Conn.Send] says, for any conn of the loop, but no dispatcher or other callback.
func (c *Conn) Call(ctx context.Context, request *Message) (*Message, error) {
	if callerIsOnLoop() {
		return nil, errWaitOnLoop
	}
	spares := &c.messenger.spareCalls
	k := spares.Get().(*call)
	defer spares.Put(k)
	if err := c.submit(ctx, request, &sendOptions{kind: wire.KindRequest, level: levelFor(ctx), call: k}); err != nil {
		return nil, err
	}
	loop := c.worker.loop
	if err := loop.Await(ctx, &k.signal, c.driver.service); err != nil {
		if c.takeCall(k.tid) != nil {
			return nil, err
		}
		_ = loop.Await(context.Background(), &k.signal, nil) // The answer won the race.
	}
	reply, err := k.reply, k.err
	k.reply, k.err = nil, nil
	if err != nil {
		return nil, err
	}
	reply.body.Claim()
	return &reply.Message, nil
}

// takeCall removes a call, and returns it if it was still waiting.
func (c *Conn) takeCall(tid TID) *call {
	c.mu.Lock()
	k, _ := c.ours.End(uint64(tid))
	c.mu.Unlock()
	c.noteProgress()
	return k
}

// answer ends the call that a message answers, and reports whether there is one.
// If so, it has taken over the message.
func (d *driver) answer(m *proto.Incoming) bool {
	k := d.conn.takeCall(TID(m.Header.TID))
	if k == nil {
		return false
	}
	switch front := m.Segments[0]; m.Header.Kind {
	case wire.KindError:
		k.err = &RemoteError{Text: string(front[:min(len(front), maxRemoteError)])}
	case wire.KindUnhandled:
		k.err = fmt.Errorf("%w: the peer has none for type %d", ErrUnhandled, m.Header.Type)
	case wire.KindGoingAway:
		k.err = ErrGoingAway
	default:
		k.reply = d.worker.inbounds.next()
		k.reply.fill(d, m)
		k.reply.holdReply()
	}
	if k.reply == nil || !k.reply.counted {
		d.discard(m)
	}
	d.worker.loop.Fire(&k.signal)
	return true
}

// noteAnswered counts the answer to one of the peer's calls, which had the depth.
func (c *Conn) noteAnswered(depth wire.Depth) {
	if last := c.theirs.End(depth); last {
		c.noteProgress()
	}
}
