package msgr

import (
	"sync/atomic"

	"github.com/asyncmsgr/asyncmsgr/eventloop"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/outbox"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/room"
)

// A driver joins a conn's session to its socket and to the application. All its methods
// run on the conn's loop, unless they say otherwise.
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
	// peerIsCeph is the session's, kept at hand.
	peerIsCeph bool

	// Each call in progress is in one of these two. The intake is the room for what is in the inbox.
	calls  ourCalls
	inbox  inbox
	intake room.Intake

	// leaving says that the loop has seen the conn leave stageOpen, and fenced that it has acted on the fence.
	leaving, fenced bool
	// throttled says that the socket is paused until there is room. That is only for Ceph,
	// and a call of ours may be a reason to read on.
	throttled, pausedWhileCalling bool
	pauses                        uint64

	clock    driverClock
	counters Counters
}

func (d *driver) init(c *Conn) {
	w, m := c.worker, c.messenger
	d.conn, d.worker = c, w
	d.calls.driver, d.inbox = d, inbox{driver: d, sweepAt: proto.Never}
	d.session = proto.NewSession(m.protocol, w.workspace, m.now(), &d.intake, &d.calls)
	d.intake.Init(room.Load(m.config.ConnReceive), func() { d.wake.Post() })
	d.service, d.wake = w.loop.NewTask(d.settle), w.loop.NewTask(d.woken)
	d.clock = driverClock{timer: w.loop.NewTimer(d.expire), at: proto.Never, tickAt: proto.Never, excused: -1}
}

func (d *driver) ended() bool { return d.session.State() == proto.Closed }

// flushSoon follows a message into the outbox. Any goroutine may call it.
func (d *driver) flushSoon() {
	if !d.settling.Load() {
		d.service.RunOrPost()
	}
}

// flushReply is flushSoon for a reply. While the conn has other calls to answer, the loop gathers their
// replies. The last goes from its handler, since the loop may be waiting for a processor behind other handlers.
func (d *driver) flushReply(others bool) {
	switch {
	case d.settling.Load():
	case others:
		d.service.Post()
	default:
		d.service.RunFirst()
	}
}

// settle brings everything up to date after anything has touched the conn: it
// gives the session what other goroutines have left, writes, passes on what
// the session has to tell, and starts the handlers of what has arrived.
func (d *driver) settle() {
	d.settling.Store(false)
	d.worker.leaveCallbacks()
	now := d.worker.now()
	d.takeEvents(now) // First, so that nothing left for one session joins the next.
	d.collect(now)
	d.session.Review(now)
	if !d.ended() {
		d.write(now)
		if d.leaving || d.session.State() == proto.Standby {
			d.followSession(now)
		}
	}
	d.takeEvents(now)
	d.publish(now)
	d.worker.wakeStreams()
	d.inbox.handOver(now)
	d.inbox.gate.advance(now, &d.inbox)
}

// woken goes on with what was waiting for another goroutine.
func (d *driver) woken() {
	returned := false
	defer func() {
		if !returned { // A fast handler has called runtime.Goexit.
			d.wake.Post()
		}
	}()
	if last := d.inbox.gate.reopen(&d.inbox); last {
		d.conn.retire()
	}
	if s := d.socket; s != nil && d.throttled {
		d.throttled = false
		if d.checkRoom(); !d.throttled {
			s.resume()
		}
	}
	d.settle()
	returned = true
}

// collect takes what other goroutines have left.
func (d *driver) collect(now proto.Time) {
	c := d.conn
	var batch outbox.Batch
	c.mu.Lock()
	c.outbox.Take(&batch)
	started, errands := c.mail.takeStarted(), c.mail.errands
	if errands != nil {
		c.mail.errands = nil
	}
	if len(c.mail.released) > 0 {
		d.inbox.released = c.mail.swapReleased(d.inbox.released)
	}
	ping, hurry, stage := c.pings.Due(now), c.loans > 0 || c.outbox.Pressed(), c.life.stage
	if stage != stageOpen && !d.leaving {
		d.leaving, d.calls.lastEarly = true, c.mail.lastTID()
	}
	c.mu.Unlock()

	d.calls.add(now, &started)
	if !batch.Envelopes.Empty() {
		d.counters.MessagesSent += uint64(batch.Load.Messages)
		d.counters.BytesSent += uint64(batch.Load.Bytes)
		d.traceAll(TraceQueued, &batch.Envelopes)
		d.session.Sender.Queue(now, &batch.Envelopes, batch.Mixed)
	}
	for _, errand := range errands {
		errand(now)
	}
	if d.throttled && (len(d.inbox.released) > 0 || d.calls.Any() && !d.pausedWhileCalling) {
		d.wake.Defer()
	}
	d.inbox.takeReleased(now)
	if hurry && d.session.Lossless() {
		d.session.Hurry()
	}
	if ping {
		d.session.Ping(now)
	}
	if d.leaving {
		d.followLifecycle(now)
	}
}

// write flushes the socket, and any that takes its place.
func (d *driver) write(now proto.Time) {
	for d.followLink(); d.socket != nil; d.followLink() {
		if more := d.socket.flush(now); more {
			d.service.Defer()
		}
		if d.socket.link.Err() == nil {
			break
		}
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
	d.takeEvents(now)
}

// publish recycles the messages that are done with, leaves the conn's state where other
// goroutines can see it, and sets the timer.
func (d *driver) publish(now proto.Time) {
	c, s, b := d.conn, d.session, &d.inbox
	finished := s.Sender.Finished()
	d.traceAll(TraceSent, &finished)
	for n := finished.First(); n != nil; n = n.Next() {
		n.Item.Drop() // Not under the lock, since lent memory has a callback.
	}
	d.counters.Replayed, d.counters.Duplicates = s.Sender.Replayed, s.Receiver.Duplicates
	d.counters.Pauses = d.pauses + s.Receiver.HeldBack
	watching, reviewAfter := d.leaving || b.gate.events.Len() > 0, room.Load{}
	if !d.throttled && !watching {
		reviewAfter = d.intake.ReviewAfter()
	}
	if watching != c.watched.Load() {
		c.watched.Store(watching)
	}

	c.mu.Lock()
	if !finished.Empty() {
		c.outbox.Finish(&finished)
	}
	status := &c.status
	status.counters, status.unacked, status.state = d.counters, s.Sender.Unacked(), ConnState(s.State())
	status.held, status.reviewAfter, status.roundTrip = b.held, reviewAfter, s.Path().RoundTrip
	status.calls, status.serving, status.streams, status.oldestCall = d.calls.table.Len(), b.calls, b.streams, b.oldestCall
	missed, retired := c.releaseDueLocked(), c.life.stage == stageRetired
	tend := d.clock.tickAt == proto.Never && (c.outbox.NeedsTending() || !c.streams.tended.Empty())
	c.mu.Unlock()

	if missed {
		d.service.Defer()
	}
	if retired && b.requests.Len() == 0 {
		c.cancel(ErrClosed)
		c.messenger.forget(c)
	}
	d.setTimer(now, tend)
}

// checkRoom pauses the socket if Ceph has sent more than there is room for.
func (d *driver) checkRoom() {
	if d.peerIsCeph && d.session.Receiver.Full() {
		d.throttle()
	}
}

func (d *driver) throttle() {
	if !d.socket.paused {
		d.pauses++
	}
	d.throttled, d.pausedWhileCalling = true, d.calls.Any()
	d.socket.pause()
}
