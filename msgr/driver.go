package msgr

import (
	"fmt"
	"sync/atomic"
	"time"

	"github.com/asyncmsgr/asyncmsgr/eventloop"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/calls"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/fairq"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/outbox"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/room"
)

// A driver joins a conn's session to its socket and to the application. All its methods
// run on the conn's loop.
type driver struct {
	conn   *Conn
	worker *worker

	// Any goroutine may use this group. The service task settles the conn. It runs no
	// dispatcher; wake is for work that may run one.
	service, wake *eventloop.Task
	// settling is set while the loop is sure to settle the conn soon.
	settling atomic.Bool

	session *proto.Session
	socket  *socket // nil while the session has no link
	epoch   epoch
	// goingAway says that the loop has seen the conn leave stageOpen.
	goingAway bool
	// peerHasLevels is the status's, for the loop to read with no lock.
	peerHasLevels bool

	// served has the peer's calls that the application holds, unless it has held none. Jobs are
	// the messages of this batch that are for concurrent dispatchers.
	served *calls.Held[servedCall]
	jobs   fairq.FIFO[*job]

	// intake is the room for what arrives. Once the conn has ended, its lock guards it.
	intake room.Intake
	// releasedInBatch is what fast dispatchers have finished with since the last settle. It can
	// wait that long only if the peer sends by promise, as one with levels does.
	releasedInBatch room.Load
	// holding has the levels at which the application may hold messages.
	holding room.LevelSet
	// throttled says that the socket is paused until there is room. That is only for a
	// peer that sends without a promise, and a call of ours may be a reason to read on.
	throttled, pausedWhileCalling bool
	pauses                        uint64
	// sendersWait says that some did at the last look.
	sendersWait bool
	waits       *waits

	timer   *eventloop.Timer
	timerAt proto.Time
	// excused is how much of the loop's pauses the session has been told of.
	excused time.Duration
	// quietCheck is when the timer last looked for a quiet conn, and what it had sent by then.
	quietCheck struct {
		at   proto.Time
		sent uint64
	}

	counters     Counters
	lastReported EventKind
	faultLog     logLimiter
}

func (d *driver) init(c *Conn) {
	w, m := c.worker, c.messenger
	d.conn, d.worker, d.excused = c, w, w.pauses.soFar()
	d.session = proto.NewSession(m.protocol, w.workspace, m.now(), &d.intake, c.ours.Any)
	d.intake.Init(room.Load(m.config.ConnReceive), func() { d.wake.Post() })
	d.service, d.wake = w.loop.NewTask(d.settle), w.loop.NewTask(d.woken)
	d.timer, d.timerAt = w.loop.NewTimer(d.expire), proto.Never
}

func (d *driver) ended() bool { return d.session.State() == proto.Closed }

// settle brings everything up to date after anything has touched the conn: it
// gives the session what other goroutines have left, writes, and passes on what
// the session has to tell.
func (d *driver) settle() {
	d.settling.Store(false)
	d.worker.leaveCallbacks()
	now := d.worker.now()
	d.takeEvents() // First, so that nothing left for one session joins the next.
	if !d.ended() {
		d.collect(now)
		d.session.Review(now)
		d.write(now)
		if d.session.State() == proto.Standby {
			d.leaveStandby(now)
		}
		d.takeEvents()
	}
	if !d.ended() {
		d.setTimer(now)
		d.publish()
	}
	if len(d.worker.toWake) > 0 {
		d.worker.wakeStreams()
	}
	if !d.jobs.Empty() {
		d.startJobs()
	}
	d.conn.dispatch.handOver(d.worker)
}

func (d *driver) setTimer(now proto.Time) {
	deadline := d.session.DeadlineBefore(d.timerAt)
	if d.sendersWait || d.intake.Wanting() != 0 || d.waits != nil {
		d.watchWaits(now)
		if d.waits != nil {
			deadline = min(deadline, d.waits.checkAt)
		}
	}
	if deadline < d.timerAt {
		d.timerAt = deadline // A later one can wait until this goes off.
		d.timer.Reset(deadline - now)
	}
}

// woken goes on with what was waiting for another goroutine.
func (d *driver) woken() {
	d.dispatchDeferred()
	d.resumeReading()
	d.settle()
}

func (d *driver) expire() {
	d.timerAt = proto.Never
	now := d.worker.now()
	if paused := d.worker.pauses.read(); paused > d.excused {
		d.session.Excuse(now, paused-d.excused)
		d.excused = paused
	}
	if check := &d.quietCheck; now-check.at >= time.Second {
		if d.counters.MessagesSent == check.sent {
			d.conn.mu.Lock()
			d.conn.outbox.Shrink()
			d.conn.ours.Shrink()
			d.conn.mu.Unlock()
			if d.served != nil {
				d.served.Sweep()
			}
		}
		check.at, check.sent = now, d.counters.MessagesSent
	}
	d.session.Expire(now)
	d.settle()
}

// collect gives the session what other goroutines have left for it.
func (d *driver) collect(now proto.Time) {
	c, s := d.conn, d.session
	c.mu.Lock()
	var batch outbox.Batch
	c.outbox.Take(&batch)
	released, ping := d.takeReleasesLocked(), c.pings.Due(now)
	d.sendersWait = c.outbox.Pressed()
	c.callTimes.Mark(now, &c.ours)
	if c.life.stage != stageOpen {
		d.followLifecycleLocked()
	}
	stage, cause, withdrawals := c.life.stage, c.life.err, c.withdrawals
	if withdrawals != nil {
		c.withdrawals = nil
	}
	c.mu.Unlock()

	if !batch.Envelopes.Empty() {
		d.queue(now, &batch)
	}
	for _, w := range withdrawals {
		d.withdraw(now, w)
	}
	if d.throttled && (released || c.ours.Any() && !d.pausedWhileCalling) {
		d.wake.Defer()
	}
	if d.sendersWait {
		s.Hurry()
	}
	if ping {
		s.Ping(now)
	}
	switch stage {
	case stageMarkedDown:
		s.End(cause)
	case stageDrained:
		s.Drain()
	default:
	}
}

// followLifecycleLocked takes the steps towards a conn's end that are the loop's to take.
func (d *driver) followLifecycleLocked() {
	c := d.conn
	if !d.goingAway {
		backlog := c.dispatch.queue.Mark()
		d.goingAway, c.life.backlog = true, &backlog
		c.ours.Mark()
		d.session.GoAway()
		c.life.announce()
	}
	if c.life.stage == stageClosing && c.ours.Len() == 0 && !c.theirs.Any() && c.copying == 0 {
		c.advanceLocked(stageDrained, nil)
	}
}

// queue gives the session a batch: as a rule, all at once.
func (d *driver) queue(now proto.Time, batch *outbox.Batch) {
	d.counters.MessagesSent += uint64(batch.Load.Messages)
	d.counters.BytesSent += uint64(batch.Load.Bytes)
	d.traceAll(TraceQueued, &batch.Envelopes)
	if !batch.Mixed {
		d.session.Queue(now, &batch.Envelopes)
	}
	for n := batch.Envelopes.Pop(); n != nil; n = batch.Envelopes.Pop() {
		var alone fairq.FIFO[*proto.Envelope]
		alone.Push(n)
		d.session.Queue(now, &alone)
	}
}

// write flushes the socket, and any that takes its place.
func (d *driver) write(now proto.Time) {
	for d.followLink(); d.socket != nil; d.followLink() {
		if more := d.socket.flush(now); more {
			d.service.Defer()
		}
		if d.socket.link.Err() == nil {
			return
		}
	}
}

var errStranded = fmt.Errorf("%w: the conn lost its socket, and the peer cannot dial again, since the listeners are closed", ErrClosed)

// leaveStandby keeps a conn from standing by while something waits for the peer. Only a
// dial can find out that it has restarted.
func (d *driver) leaveStandby(now proto.Time) {
	c := d.conn
	if d.session.AwaitsDial() && c.messenger.goingAway.Load() {
		c.mu.Lock()
		c.advanceLocked(stageMarkedDown, errStranded)
		c.mu.Unlock()
		d.session.End(errStranded)
		return
	}
	c.mu.Lock()
	awaited := c.ours.Len() > 0 || c.pings.Any() || len(c.streams.theirs) > 0
	c.mu.Unlock()
	if awaited {
		d.session.Wake(now)
	}
}

// followLink closes a socket whose link has gone, and dials for a new one.
func (d *driver) followLink() {
	link := d.session.Link()
	if d.socket != nil && d.socket.link != link {
		d.socket.close()
		d.socket, d.throttled = nil, false
	}
	if d.socket == nil && link != nil {
		d.socket = dialSocket(d.conn, link)
	}
}

// accept offers the session a socket that asks for it.
func (d *driver) accept(now proto.Time, s *socket) {
	d.session.Accept(now, s.link)
	if s.link.Session() == nil {
		d.settle()
		return
	}
	if d.socket != nil {
		d.socket.close()
	}
	d.worker.handshakes.disown(s)
	d.socket, d.throttled, s.conn = s, false, d.conn
	d.takeEvents()
}

// publish recycles the messages that are done with, and leaves the conn's state
// where other goroutines can see it.
func (d *driver) publish() {
	c, s := d.conn, d.session
	finished := s.Finished()
	d.traceAll(TraceSent, &finished)
	for n := finished.Peek(); n != nil; n = n.Next() {
		if n.Item.Tail.Len() > 0 {
			n.Item.DropTail() // Not under the lock, since lent memory has a callback.
		}
	}
	d.counters.Replayed, d.counters.Duplicates = s.Replayed, s.Duplicates
	d.counters.Pauses = d.pauses + s.HeldBack

	c.mu.Lock()
	if !finished.Empty() {
		c.outbox.Finish(&finished)
	}
	if s.State() != proto.Open && s.Opened() {
		c.outbox.LeaveSlots()
	}
	status := &c.status
	status.counters, status.unacked, status.state = d.counters, s.Unacked(), ConnState(s.State())
	missed := d.publishIntakeLocked()
	c.mu.Unlock()
	if missed {
		d.service.Defer()
	}
}
