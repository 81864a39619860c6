package bench

import (
	"context"
	"math/rand/v2"
	"time"
)

// arrivals are the times at which the requests of an open loop fall due. They are even,
// but those of a [Load] are a Poisson process, which is the same in every run.
type arrivals struct {
	start       instant
	gap, offset float64    // In nanoseconds.
	random      *rand.Rand // Nil if they are even.
}

func (r *run) newArrivals() *arrivals {
	a := &arrivals{start: now(), gap: float64(time.Second) / float64(r.Rate)}
	if r.Load != (Load{}) {
		a.random = rand.New(rand.NewPCG(0, 0))
	}
	return a
}

func (a *arrivals) next() instant {
	if a.random == nil {
		a.offset += a.gap
	} else {
		a.offset += a.gap * a.random.ExpFloat64()
	}
	return a.start + instant(a.offset)
}

// pace sends the requests of an open loop as they fall due. A request that is late goes
// at once and keeps its due time, so a stall is charged to every request that it held up.
func (r *run) pace(p phase) error {
	alarm, err := newAlarm()
	if err != nil {
		return err
	}
	defer alarm.close()

	count := p.count
	if count == 0 {
		count = max(1, int64(p.duration.Seconds()*float64(r.Rate)))
	}
	arrivals := r.newArrivals()
	following := arrivals.next()
	for i := range count {
		due, clock := following, now()
		following = arrivals.next()
		// An overloaded system is not made to finish its backlog.
		if p.count == 0 && i > 0 && clock-arrivals.start > instant(p.duration+p.duration/10) {
			break
		}
		if wait := due - clock; wait > 0 {
			if err := alarm.sleep(time.Duration(wait)); err != nil {
				return err
			}
		}
		if err := r.flowFor(i).sendPaced(due, len(r.flows) == 1 && following <= clock); err != nil {
			return err
		}
	}
	return r.sendToAll(probeEnd)
}

// flowFor returns the flow for an open loop's nth request. Flows take turns, but a
// load's request goes to any conn, and to the first of its callers that is free.
func (r *run) flowFor(n int64) *Flow {
	if r.Load == (Load{}) {
		return r.flows[n%int64(len(r.flows))]
	}
	conn := int(scramble(uint64(n)) % uint64(r.Conns))
	callers := r.flows[conn*r.Window:][:r.Window]
	for _, caller := range callers {
		if caller.paced.sent.Load() == caller.paced.answered.Load() {
			return caller
		}
	}
	return callers[n%int64(r.Window)]
}

// sendPaced waits for room in the window, and sends one request.
func (f *Flow) sendPaced(due instant, more bool) error {
	n := f.paced.sent.Load()
	for n-f.paced.answered.Load() >= f.window {
		select {
		case <-f.paced.progress:
		case <-f.run.ctx.Done():
			return context.Cause(f.run.ctx)
		}
	}
	*f.stamp(n) = due
	f.paced.sent.Store(n + 1)
	// The last request that fits is flushed, or no reply would make room.
	if err := f.sender.Send(f.tag(n), more && n+1-f.paced.answered.Load() < f.window); err != nil {
		return err
	}
	return context.Cause(f.run.ctx)
}
