package msgr

import (
	"context"
	"fmt"
	"time"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/calls"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// This file follows the peer's calls, and ends those that nobody waits for any more.

// A callerState says whether a call's caller is still there.
type callerState = uint32

const (
	callerWaits callerState = iota
	// callerLost has lost its session. A plain dispatcher still gets its call, as it does all
	// that had been received.
	callerLost
	callerGaveUp
)

// expirySlack is how much sooner than our own timer the news of a deadline may come. The
// timer then ends the context, so that its error is the right one.
const expirySlack = 50 * time.Millisecond

var (
	errCallerGaveUp  = fmt.Errorf("%w: the caller has given up", context.Canceled)
	errCallerExpired = fmt.Errorf("%w: the caller has given up", context.DeadlineExceeded)
)

// A servedCall is an inbound as calls.Held sees it.
type servedCall struct{ in *inbound }

func (s servedCall) TID() uint64    { return uint64(s.in.tid) }
func (s servedCall) Released() bool { return s.in.refs.Load() <= 0 }

func (d *driver) servedCalls() *calls.Held[servedCall] {
	if d.served == nil {
		d.served = &calls.Held[servedCall]{}
	}
	return d.served
}

// callerGaveUp acts on the peer's signal.
func (d *driver) callerGaveUp(h *wire.Header) {
	now := d.worker.now()
	call, held := d.servedCalls().Take(h.TID)
	if in := call.in; held {
		switch {
		case wire.Signal(h.Type) == wire.SignalCancel:
			in.abandon(callerGaveUp, errCallerGaveUp)
		case in.deadline != 0 && in.deadline-now < expirySlack && (in.stream == nil || in.stream.accepted.Load()):
			in.caller.Store(callerGaveUp)
		default:
			in.abandon(callerGaveUp, errCallerExpired)
		}
	}
	if !held || call.in.answered.Load() || call.in.stream != nil {
		d.session.WithdrawAnswer(now, h.TID, uint8(priorityOf(h)))
	}
}

// callersLost ends the contexts of all the peer's calls, since their session has ended.
func (d *driver) callersLost(cause error) {
	for _, call := range d.servedCalls().TakeAll() {
		if !call.Released() {
			call.in.abandon(callerLost, cause)
		}
	}
}

func (in *inbound) abandon(state callerState, cause error) {
	in.caller.Store(state)
	if ctx := in.context.Load(); ctx != nil {
		ctx.end(cause)
	}
	if in.stream != nil {
		in.stream.end(nil, cause)
	}
}

func (in *inbound) expired() bool { return in.deadline != 0 && in.conn.messenger.now() >= in.deadline }

// unwanted reports whether a message is a call that should not begin.
func (in *inbound) unwanted() bool {
	state := in.caller.Load()
	return state == callerGaveUp || state == callerLost && (in.concurrent || in.stream != nil) || in.expired()
}

func (in *inbound) whyNobodyWaits() error {
	if in.expired() {
		return errCallerExpired
	}
	return errCallerGaveUp
}

// shed answers a call that is unwanted.
func (in *inbound) shed() {
	in.conn.dispatch.shed.Add(1)
	in.refuse(in.whyNobodyWaits())
}

// endCall follows the release of a call's request.
func (in *inbound) endCall() {
	in.answerByDefault()
	if ctx := in.context.Load(); ctx != nil {
		ctx.end(context.Canceled)
	}
	if in.stream != nil {
		in.stream.discard(context.Canceled)
	}
}
