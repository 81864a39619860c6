package msgr

import (
	"time"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// This file ends the peer's calls that nobody waits for any more.

const (
	// sweepInterval is the longest between two looks at an inbox that is not empty. The shortest is
	// leastSweepGap, and sweepGapEach more for each request, which keeps the cost in proportion.
	sweepInterval = 500 * time.Millisecond
	leastSweepGap = 2 * time.Millisecond
	sweepGapEach  = 2 * time.Microsecond

	// streamPatience is how long a stream waits in a line that does not move. Its caller may hold a
	// slot somewhere else, which the streams ahead of it are waiting for.
	streamPatience = time.Second

	// expirySlack is how much sooner than our own clock the news of a deadline may come. The
	// clock then ends the context, so that its error is the right one.
	expirySlack = 50 * time.Millisecond
)

// callerGaveUp acts on the peer's signal.
func (b *inbox) callerGaveUp(now proto.Time, h *wire.Header) {
	b.driver.session.Sender.DropAnswer(now, h.TID)
	r, ok := b.requests.Find(h.TID)
	switch {
	case !ok:
	case wire.Signal(h.Type) == wire.SignalCancel:
		b.cancel(now, r, errCallerGaveUp)
	case r.job.Deadline != 0 && r.job.Deadline-now < expirySlack:
		b.abandon(now, r, 0)
	default:
		b.cancel(now, r, errCallerExpired)
	}
}

// cancel abandons a call, and ends its context and its stream.
func (b *inbox) cancel(now proto.Time, r *request, cause error) {
	b.abandon(now, r, flagCancelled)
	(*requestContext)(r).end(flagCancelled, cause)
	b.endStream(now, r, cause)
}

func (b *inbox) endStream(now proto.Time, r *request, cause error) {
	if r.stream != nil {
		r.stream.end(nil, cause)
		r.stream.dropTraffic(now)
	}
}

// abandon says that nobody waits for a call, and sheds it if it has not begun.
func (b *inbox) abandon(now proto.Time, r *request, also requestFlag) {
	if r.flags.Or(flagAbandoned|also)&flagAbandoned == 0 {
		r.watchedSince = 0
		b.drop(now, r)
	}
}

// drop finishes with a request that is unwanted, unless it has begun.
func (b *inbox) drop(now proto.Time, r *request) {
	b.handOver(now)
	if r.gatedBy != 0 || r.executor != nil && r.executor.Remove(&r.job) {
		r.gatedBy = 0
		r.countUnserved()
		r.finish()
	}
}

// cancelAll ends all the peer's calls, since their session has ended.
func (b *inbox) cancelAll(now proto.Time, cause error) {
	for r := range b.requests.All {
		if r.isCall && !r.has(flagReleased) {
			b.cancel(now, r, cause)
		}
	}
}

// dropAll finishes with all that has not begun, for a conn that has been fenced.
func (b *inbox) dropAll(now proto.Time) {
	for r := range b.requests.All {
		if !r.has(flagBegun | flagReturned) {
			b.drop(now, r)
		}
	}
}

// sweep ends the calls whose deadlines have passed, with no word from the peer, and refuses the
// streams that have waited too long.
func (b *inbox) sweep(now proto.Time) {
	b.handOver(now)
	next, oldest := now+sweepInterval, proto.Time(0)
	var checked *request
	var stalled time.Duration
	for r := range b.requests.All {
		switch deadline := r.job.Deadline; {
		case r.has(flagReleased):
			continue
		case deadline > now:
			next = min(next, deadline)
		case deadline != 0:
			b.abandon(now, r, 0)
			b.endStream(now, r, errCallerExpired) // Its context has a timer of its own.
		}
		if r.isCall && r.stream == nil && oldest == 0 {
			oldest = max(r.arrivedAt, 1)
		}
		if r.has(flagBegun|flagReturned) || r.gatedBy != 0 || r.executor == nil {
			continue
		}
		if checked == nil || checked.executor != r.executor || checked.job.Depth != r.job.Depth {
			checked, stalled = r, r.executor.Stalled(&r.job)
		}
		if r.stream != nil && min(stalled, now-r.arrivedAt) >= streamPatience && r.executor.Remove(&r.job) {
			r.refuse(wire.RefusedOverloaded, "every handler is busy, and none has finished for "+streamPatience.String())
		}
	}
	b.watch(now)
	b.oldestCall, b.sweepAt = oldest, proto.Never
	if n := b.requests.Len(); n > 0 {
		b.sweepAt = max(next, now+leastSweepGap+time.Duration(n)*sweepGapEach)
	}
}
