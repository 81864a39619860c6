package clustersim

import (
	"context"
	"testing/synctest"
	"time"

	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/room"
)

const (
	// auditGap is the time between two audits of each messenger. Each handler adds one.
	auditGap = liveness / 3
	// newsTime is enough for a cancel or an acknowledgement to cross a conn that nothing disturbs.
	newsTime = 2 * liveness
	// expiryTime is how long a call's end may take to be noticed by the clock alone.
	expiryTime = 2 * room.Tick
	// refundTime is how long an idle conn keeps room. A socket that has died takes the longest to let go.
	refundTime = 5 * liveness
)

// An auditor looks at a cluster when every goroutine waits, so that all figures are of one moment.
type auditor chan struct{}

func newAuditor() auditor { return make(auditor, 1) }

// start calls audit at each interval, until it is stopped.
func (a auditor) start(interval time.Duration, audit func()) (stop func()) {
	ctx, stop := context.WithCancel(context.Background())
	go func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-a:
			case <-time.After(interval):
			}
			synctest.Wait()
			audit()
		}
	}()
	return stop
}

// hasten asks for an audit before time moves on.
func (a auditor) hasten() {
	select {
	case a <- struct{}{}:
	default:
	}
}

// holdings are what a messenger counts as its own.
type holdings struct{ calls, serving, sendBytes, receivedBytes, received int }

func holdingsOf(stats *msgr.Stats) holdings {
	return holdings{stats.Calls, stats.Serving, stats.SendQueue.Bytes, stats.ReceiveQueue.Bytes, stats.ReceiveQueue.Messages}
}

func (h holdings) within(most holdings) bool {
	return h.calls <= most.calls && h.serving <= most.serving && h.sendBytes <= most.sendBytes &&
		h.receivedBytes <= most.receivedBytes && h.received <= most.received
}

// audit sees that a messenger holds nothing for a call that has ended, and no more in all than the formula allows.
func (j *judge) audit(p *process) {
	stats := p.Stats()
	defer j.lock()()
	var most holdings
	for _, l := range j.plan.letters {
		if f := &j.fates[l.id]; f.conn != nil && f.conn.process == p {
			j.addSentLocked(&most, l)
		} else if f.conn != nil && l.to == p.node.id && (f.arrival == nil || f.arrival.process == p) {
			j.addReceivedLocked(&most, l)
		}
	}
	if held := holdingsOf(&stats); !held.within(most) {
		for _, conn := range p.Conns() {
			j.note("%v has %+v", p, conn.Stats())
		}
		j.fail("%v holds %+v, and what has not ended accounts for %+v", p, held, most)
	}
	f := formula{Config: p.Config(), largest: max(j.plan.largest, len(failureText)), conns: int(stats.CreatedConns), uses: anyTraffic}
	if err := f.check(&stats); err != nil {
		j.fail("%v %v", p, err)
	}
}

// addSentLocked adds what a letter may take at its sender.
func (j *judge) addSentLocked(most *holdings, l *letter) {
	f, now := &j.fates[l.id], j.now()
	if l.stream != nil && (!f.ended || now-f.endedAt < expiryTime) {
		most.sendBytes += l.stream.up.size()
	}
	switch {
	case l.way == byCall && f.ended:
	case l.way == byCall:
		most.calls++
		most.sendBytes += l.body.size() + metadataRoom
	case f.err == nil && (f.arrival == nil || now-f.dispatchedAt < newsTime || j.disturbedLocked(l)):
		most.sendBytes += l.body.size()
	}
}

// addReceivedLocked adds what a letter may take at its receiver.
func (j *judge) addReceivedLocked(most *holdings, l *letter) {
	f, now := &j.fates[l.id], j.now()
	told := f.ended && now-f.endedAt >= newsTime && !j.disturbedLocked(l)
	expired := !f.handlerDeadline.IsZero() && time.Since(f.handlerDeadline) >= expiryTime
	over := l.way == byCall && (told || expired)
	if f.arrival == nil && !over || f.arrival != nil && !f.handled {
		most.received++
		most.receivedBytes += l.body.size() + metadataRoom
		if l.way == byCall {
			most.serving++
		}
	}
	if l.way == byCall && f.arrival != nil && !over {
		most.sendBytes += l.answer.size() + metadataRoom
		if l.stream != nil {
			most.sendBytes += l.stream.down.size()
		}
	}
}
