package clustersim

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/room"
)

const sickAuditGap = room.Tick

// A sickJudge holds a daemon to its promise that whatever is sick hurts only itself.
type sickJudge struct {
	plan *sickPlan
	*history
	// hung counts the daemon's handlers that never return, and hungBytes their messages.
	hung, hungBytes atomic.Int64
}

func (*sickJudge) transmitted([]byte)   {}
func (*sickJudge) taps() (in, out *tap) { return nil, nil }

func (j *sickJudge) hangs(m *msgr.Message) {
	if m.Conn().Messenger().Name().ID == int64(daemonID) {
		j.hung.Add(1)
		j.hungBytes.Add(int64(len(m.Front) + len(m.Data)))
	}
}

var featsBeside = map[condition]feat{
	frozen: featBesideFrozen, slowLink: featBesideSlow, busyLink: featBesideBusy, unreadStreams: featBesideUnread, hungHandlers: featBesideHung,
}

func (j *sickJudge) probed(h *host, probe job, took, bound time.Duration, err error) {
	j.note("%v: a %v of %d bytes has taken %v: %v", h, probe.op, probe.size, took, err)
	switch {
	case errors.Is(err, context.DeadlineExceeded) && patience <= took && took < bound: // Beside hundreds of very slow writers, that is longer than a run.
	case err != nil:
		j.fail("%v: a healthy %v has failed after %v: %v", h, probe.op, took, err)
	case took > bound:
		j.fail("%v: a healthy %v of %d bytes has taken %v, and may take %v", h, probe.op, probe.size, took, bound)
	}
	for _, other := range j.plan.hosts {
		if other.condition != healthy {
			j.reach(featsBeside[other.condition])
		}
	}
}

// uses returns the budgets that the plan can reach at the daemon. No call is nested.
func (p *sickPlan) uses() (u uses) {
	var ordinary, urgent, oneWay, urgentOneWay, requests, answers, streams bool
	for _, h := range p.hosts {
		for _, j := range append([]job{h.load}, h.probes...) {
			isUrgent := j.priority >= msgr.PriorityHigh
			ordinary, urgent = ordinary || !h.serves && !isUrgent, urgent || !h.serves && isUrgent
			oneWay, urgentOneWay = oneWay || h.serves && j.op == post, urgentOneWay || h.serves && j.op == post && isUrgent
			requests, answers = requests || h.serves, answers || !h.serves || j.op == upload
			streams = streams || j.op == download || j.op == upload
		}
	}
	add := func(to *use, used bool, share float64) {
		if used {
			to.budgets, to.shares = to.budgets+1, to.shares+share
		}
	}
	add(&u.receive, ordinary, 1)
	add(&u.receive, urgent, 1./8)
	add(&u.send, oneWay, 1)
	add(&u.send, urgentOneWay, 1./8)
	add(&u.send, requests, 1./8)
	add(&u.send, answers, 1./2)
	if streams {
		u.streams = anyTraffic.streams
	}
	return u
}

// audit holds the daemon's memory to the formula.
func (j *sickJudge) audit(daemon *host) {
	stats := daemon.Stats()
	f := formula{Config: daemon.Config(), largest: j.plan.largest, conns: int(stats.CreatedConns), uses: j.plan.uses()}
	if err := f.check(&stats); err != nil {
		j.fail("%v %v", daemon, err)
	}
	counted := stats.Budgeted + f.unbudgeted()
	if held := weight(stats.ReceiveQueue) + weight(stats.SendQueue); held > counted {
		j.fail("%v has %d bytes in its queues, and has counted %d", daemon, held, counted)
	}
	if most := 2*counted + f.conns*socketBytes; stats.Pool.InUseBytes > most { // A chunk may be half empty.
		j.fail("%v uses %d bytes of its pool, and what it has counted explains %d", daemon, stats.Pool.InUseBytes, most)
	}
	if stats.Budgeted > f.Receive.Bytes {
		j.reach(featBudgetFull)
	}
}

// awaitEnds follows the end of every call at its caller. The daemon must then let go of them too: on
// word from a peer that can speak, and by its own clock for a frozen one.
func (j *sickJudge) awaitEnds(daemon *host) {
	time.Sleep(expiryTime)
	var held holdings
	for _, conn := range daemon.Conns() {
		stats := conn.Stats()
		if stats.Peer.Name.Type == 0 {
			continue
		}
		switch h := j.plan.hosts[stats.Peer.Name.ID]; {
		case h.load.op == post, h.condition == slowLink && !h.serves, h.condition == busyLink && !h.serves:
		case h.condition == frozen && !h.serves && h.load.timeout == 0:
		default:
			held.calls, held.serving = held.calls+stats.Calls, held.serving+stats.Serving
			held.sendBytes += stats.SendQueue.Bytes
			held.receivedBytes, held.received = held.receivedBytes+stats.ReceiveQueue.Bytes, held.received+stats.ReceiveQueue.Messages
		}
	}
	hung := int(j.hung.Load())
	if most := (holdings{serving: hung, received: hung, receivedBytes: int(j.hungBytes.Load())}); !held.within(most) {
		j.fail("%v holds %+v for calls that have ended, and its hung handlers account for %+v", daemon, held, most)
	}
}

// shutDown judges the daemon's Shutdown, which waits only a second for a frozen peer that is owed nothing.
func (j *sickJudge) shutDown(daemon *host) {
	limit, owes := 2*time.Second, false
	for _, h := range j.plan.hosts {
		owes = owes || h.inFlight > 0 && h.condition != unreadStreams && h.condition != healthy
	}
	most := time.Second + lastMoments
	if owes {
		limit = time.Second / 10
		most = limit + lastMoments
	} else if j.plan.hosts[len(j.plan.hosts)-1].condition == frozen {
		j.reach(featLeftFrozen)
	}
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	defer j.takes("Shutdown", most)()
	if err := daemon.Shutdown(ctx); !owes {
		j.expectNil("Shutdown", err)
	}
}
