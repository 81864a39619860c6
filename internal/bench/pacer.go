package bench

import (
	"context"
	"time"
)

// pace sends the requests of an open loop as they fall due, to each flow in turn.
// A request that is late goes at once and keeps its due time, so a stall is
// charged to every request that it held up.
func (r *run) pace(p phase) error {
	alarm, err := newAlarm()
	if err != nil {
		return err
	}
	defer alarm.close()

	start := now()
	due := func(i int64) instant { return start + instant(float64(i+1)*float64(time.Second)/float64(r.Rate)) }
	count := p.count
	if count == 0 {
		count = max(1, int64(p.duration.Seconds()*float64(r.Rate)))
	}
	for i := range count {
		clock := now()
		// An overloaded system is not made to finish its backlog.
		if p.count == 0 && i > 0 && clock-start > instant(p.duration+p.duration/10) {
			break
		}
		if wait := due(i) - clock; wait > 0 {
			if err := alarm.sleep(time.Duration(wait)); err != nil {
				return err
			}
		}
		flow := r.flows[i%int64(len(r.flows))]
		if err := flow.sendPaced(due(i), len(r.flows) == 1 && due(i+1) <= clock); err != nil {
			return err
		}
	}
	return r.sendToAll(probeEnd)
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
