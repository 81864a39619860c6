package peers

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/asyncmsgr/asyncmsgr/msgr"
)

// A peer is one member, at one address.
type peer struct {
	id     string
	clock  clock
	link   link
	health health
	probe  probeState

	calls, errors, hedges, missed, dropped atomic.Uint64
	// The lock of the set's stragglers guards this.
	straggling load
}

func newPeer(s *Set, id string, at Peer) *peer {
	p := &peer{id: id, clock: s.clock}
	p.link = link{Peer: at, messenger: s.messenger, clock: s.clock, onUp: p.health.forget}
	return p
}

// A purpose says what a call's outcome tells of how good a choice its peer is.
type purpose uint8

const (
	// directed tells nothing. The call had to go there, and may be of a kind that takes far longer than a read.
	directed purpose = iota
	// broadcast is directed, but can do without the peer.
	broadcast
	// chosen tells of its latency, or counts against it.
	chosen
	// searching is chosen, but an answer such as "not found" is of no use, however quick.
	searching
)

func (why purpose) isChoice() bool { return why >= chosen }

// A verdict is what an error says of the peer.
type verdict uint8

const (
	// answered is a reply, or a handler's error that is about the request.
	answered verdict = iota
	broken
	overloaded
	unreachable
	// abandoned is a call whose context has ended, and ours one that failed at this end.
	abandoned
	ours
)

func judge(ctx context.Context, err error) verdict {
	if err == nil {
		return answered
	}
	if _, isRemote := errors.AsType[*msgr.RemoteError](err); isRemote {
		switch msgr.CodeOf(err) {
		case msgr.CodeUnknown, msgr.CodeInternal, msgr.CodeDataLoss, msgr.CodeUnimplemented:
			return broken
		case msgr.CodeResourceExhausted, msgr.CodeUnavailable, msgr.CodeDeadlineExceeded:
			return overloaded
		default:
			return answered
		}
	}
	switch {
	case ctx.Err() != nil:
		return abandoned
	case errors.Is(err, msgr.ErrOverloaded):
		return overloaded
	case errors.Is(err, msgr.ErrUnhandled):
		return broken
	case errors.Is(err, msgr.ErrReset), msgr.CodeOf(err) == msgr.CodeUnavailable:
		return unreachable
	}
	return ours
}

// isCancelled is true of a call that has been given up, and has not run out of time. That is no failure of the peer's.
func isCancelled(ctx context.Context) bool {
	return errors.Is(ctx.Err(), context.Canceled) && !errors.Is(context.Cause(ctx), context.DeadlineExceeded)
}

// ask makes an attempt, and dials first if the peer has no conn, or turns out to have lost it.
func (p *peer) ask(ctx context.Context, why purpose, attempt Attempt) (*msgr.Message, error) {
	if p.link.up.Load() {
		reply, err := p.call(ctx, p.link.conn.Load(), why, attempt, p.clock.now())
		if err == nil || !errors.Is(err, msgr.ErrNotRun) || judge(ctx, err) != unreachable {
			return reply, err
		}
	}
	conn, err := p.connect(ctx, why)
	if err != nil {
		return nil, err
	}
	return p.call(ctx, conn, why, attempt, p.clock.now())
}

// connect counts a call that gets no conn as one that has failed.
func (p *peer) connect(ctx context.Context, why purpose) (*msgr.Conn, error) {
	conn, err := p.link.connect(ctx, why != broadcast)
	if err != nil && !isCancelled(ctx) {
		p.calls.Add(1)
		p.errors.Add(1)
	}
	return conn, err
}

// call makes an attempt, and learns from it.
func (p *peer) call(ctx context.Context, conn *msgr.Conn, why purpose, attempt Attempt, began instant) (*msgr.Message, error) {
	h := &p.health
	p.calls.Add(1)
	h.begin(began)
	defer h.end()
	reply, err := attempt(ctx, p.link.Peer, conn)
	now, verdict := p.clock.now(), judge(ctx, err)

	switch verdict {
	case answered:
		h.noteAnswer(now, now-began, why == chosen || why == searching && err == nil)
	case abandoned:
		h.noteSilence(now, now-began, why.isChoice())
		if p.link.check(conn); isCancelled(ctx) {
			return nil, err
		}
	case overloaded:
		h.refusedAt.set(now)
	case unreachable:
		p.link.lose(conn)
	default:
	}
	if err != nil {
		p.errors.Add(1)
	}
	if why.isChoice() && (verdict == broken || verdict == overloaded || verdict == abandoned) {
		h.strike(now)
	}
	return reply, err
}
