package msgr

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/outbox"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/room"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// This file ends the calls of ours whose context has ended. Only the loop can tell whether
// a request has left, so it is the loop that ends them.

// loopPatience is how long a caller who has given up waits for a busy loop to say whether
// its request has left. One whose memory is borrowed waits for as long as it takes.
const loopPatience = 100 * time.Millisecond

// A withdrawal is a call that has been given up, on its way to the loop.
type withdrawal struct {
	tid      TID
	priority Priority
	cause    error
	expired  bool
}

// withdraw has the loop end a call, unless it has ended.
func (c *Conn) withdraw(k *call, cause error, expired bool) {
	c.mu.Lock()
	if _, waiting := c.ours.Find(uint64(k.tid)); waiting {
		c.withdrawals = append(c.withdrawals, withdrawal{k.tid, k.priority, cause, expired})
	}
	c.mu.Unlock()
	c.driver.service.Post()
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

func hasExpired(ctx context.Context) bool { return errors.Is(ctx.Err(), context.DeadlineExceeded) }

// awaitWithdrawal returns when a call whose context has ended has its outcome. That may
// still be its answer.
func (c *Conn) awaitWithdrawal(ctx context.Context, k *call) {
	loop, cause := c.worker.loop, causeOf(ctx)
	c.withdraw(k, cause, hasExpired(ctx))
	if !k.borrowed && k.landing == nil {
		patience, cancel := context.WithTimeout(context.Background(), loopPatience)
		defer cancel()
		if loop.Await(patience, &k.signal, nil) == nil {
			return
		}
		if c.takeCall(k.tid) != nil {
			k.err = cause
			return
		}
	}
	_ = loop.Await(context.Background(), &k.signal, nil) // It cannot fail.
}

// withdraw takes a call's request back, or else tells the peer to stop.
func (d *driver) withdraw(now proto.Time, w withdrawal) {
	c := d.conn
	k := c.takeCall(w.tid)
	var loan *proto.Loan
	if k != nil {
		loan = &k.loan
	}
	err := w.cause
	if unsent := d.session.WithdrawRequest(now, uint64(w.tid), loan); unsent {
		err = notRun(err)
	} else {
		d.signalWithdrawal(w)
	}
	if k != nil {
		d.endCall(k, nil, err)
	}
}

func (d *driver) signalWithdrawal(w withdrawal) {
	c, signal := d.conn, wire.SignalCancel
	if w.expired {
		signal = wire.SignalExpired
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	// The peer can do without it, so a full outbox is no reason to end the conn.
	if c.status.peerHasLevels && c.life.stage < stageDrained && c.outbox.AdmitFailure(wire.LoadSize) {
		c.pushSignalLocked(wire.KindCallerSignal, w.tid, w.priority, signal, room.Load{})
		d.service.Defer()
	}
}

// pushSignalLocked queues a signal that has been admitted.
func (c *Conn) pushSignalLocked(kind wire.Kind, tid TID, priority Priority, signal wire.Signal, amount room.Load) {
	e := c.outbox.Envelope()
	e.Header = wire.Header{Kind: kind, TID: uint64(tid), Type: uint16(signal), Priority: uint16(priority)}
	e.Level, e.Account, e.Lens = wire.LevelAnswer, outbox.Failures, [...]uint32{wire.LoadSize, 0, 0}
	e.Head = wire.Load{Bytes: uint64(amount.Bytes), Messages: uint64(amount.Messages)}.Append(e.Head)
	c.outbox.PushSignal(e)
}
