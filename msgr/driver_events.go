package msgr

import (
	"cmp"
	"errors"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/outbox"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/room"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// takeEvents acts on what has happened to the session.
func (d *driver) takeEvents(now proto.Time) {
	for _, refusal := range d.session.Sender.Refused() {
		d.calls.refuse(now, refusal)
	}
	for d.session.HasEvents() {
		d.take(now, d.session.NextEvent())
	}
}

func (d *driver) take(now proto.Time, event proto.Event) {
	c := d.conn
	switch event.Kind {
	case proto.Connected, proto.Accepted:
		d.opened(event)
	case proto.Interrupted:
		d.faulted(event.Err)
		if d.session.AwaitsDial() {
			d.dialFailed(event.Err, true)
		}
		d.report(Event{Kind: EventInterrupted, Err: event.Err})
	case proto.Refused:
		d.faulted(event.Err)
		d.dialFailed(event.Err, true)
		d.report(Event{Kind: EventRefused, Err: event.Err})
	case proto.DialFailed:
		d.faulted(event.Err)
		d.dialFailed(event.Err, false)
		d.logEvent(Event{Err: event.Err}, 0)
	case proto.RemoteReset:
		d.remoteReset(now, event)
	case proto.Ended:
		d.end(now, event)
	case proto.Pong:
		c.mu.Lock()
		c.pings.Answered(event.Sent, c.messenger.now())
		c.mu.Unlock()
	case proto.PeerGoingAway:
		if event.Vacated {
			c.messenger.vacate(c, d.session.Peer().Offer.Instance)
		}
		c.mu.Lock()
		c.status.peerGoingAway = true
		c.mu.Unlock()
	}
}

func (d *driver) opened(event proto.Event) {
	c, p := d.conn, d.session.Peer()
	peer := Peer{
		Name: Name{EntityType(p.Type), p.ID}, Identity: p.Identity, Proof: d.socket.proof,
		Addr: p.Addr.Endpoint, Nonce: uint32(p.Addr.Nonce), Features: Features(p.Features),
		GlobalID: p.GlobalID, Auth: AuthMethod(p.Method), Secure: p.Mode == wire.ModeSecure,
		Compression: CompressionMethod(p.Compression), Lossless: d.session.Lossless(), Ceph: p.IsCeph(),
		Dialled: event.Kind == proto.Connected,
	}
	kind := EventAccepted
	if peer.Dialled {
		kind = EventConnected
		c.messenger.reached(c)
	}
	if event.Resumed {
		d.counters.Reconnects++
	}
	info := d.socket.opened()
	d.peerIsCeph = peer.Ceph
	c.predecessor.Store(nil)

	c.mu.Lock()
	status := &c.status
	status.peer, status.info, status.state, status.peerGoingAway = peer, info, StateOpen, false
	status.peerLimit, status.peerIsLinux = int(min(p.Offer.MaxMessage, maxMessageSize)), p.Linux
	status.sizeLimit = min(c.messenger.protocol.MaxMessage, cmp.Or(status.peerLimit, maxMessageSize))
	status.outage, status.handshakes = outage{}, status.handshakes+1
	c.pings.Repeat()
	c.life.announce()
	c.mu.Unlock()
	d.report(Event{Kind: kind, Resumed: event.Resumed})
}

func (d *driver) faulted(cause error) {
	if d.session.Lossless() { // A lossy conn's one fault is counted as it ends.
		d.counters.Faults++
	}
	c := d.conn
	c.mu.Lock()
	defer c.mu.Unlock()
	c.status.lastErr, c.status.peerGoingAway = cause, false
}

func (d *driver) remoteReset(now proto.Time, event proto.Event) {
	c, err := d.conn, resetError(event.Err)
	d.counters.RemoteResets++
	d.epoch++
	c.mu.Lock()
	c.status.epoch, c.status.lastErr = d.epoch, err
	unacked := d.giveUpLocked(now, event.Unacked)
	if c.life.stage != stageOpen {
		c.life.noteLost(c, unacked, 0, err)
	}
	c.life.announce()
	c.outbox.WakeAll() // A reply that waits for room has nowhere to go now.
	c.mu.Unlock()
	d.endSession(now, Event{Kind: EventRemoteReset, Err: err}, unacked)
}

func (d *driver) end(now proto.Time, event proto.Event) {
	c := d.conn
	c.messenger.unfile(c, event.Err, d.session.Opened())
	d.followLink()

	c.mu.Lock()
	err := d.endErrorLocked(event.Err)
	c.status.lastErr = err
	unacked := d.giveUpLocked(now, event.Unacked)
	if event.Err != nil {
		c.life.noteLost(c, unacked, d.session.InDoubt(), err)
		if !d.session.Delivered() {
			c.life.noteDoubt(c, err)
		}
	}
	c.pings.Fail(err)
	c.outbox.Trim()
	c.advanceLocked(stageEnded, err)
	c.mu.Unlock()
	d.endSession(now, Event{Kind: EventReset, Err: err}, unacked)
	d.service.Defer()
}

// endErrorLocked turns the session's cause into the conn's error.
func (d *driver) endErrorLocked(cause error) error {
	switch {
	case cause == nil:
		return cmp.Or(d.conn.life.err, errClosing)
	case cause == d.conn.life.err: //nolint:errorlint // The very error that markDown left.
		return cause
	case !errors.Is(cause, ErrPeerClosed) && !d.session.Lossless():
		d.counters.Faults++
	}
	return resetError(cause)
}

// giveUpLocked adds to the messages that the session has given up those that it never saw, and
// refunds them all.
func (d *driver) giveUpLocked(now proto.Time, unacked []*proto.Envelope) []*proto.Envelope {
	c := d.conn
	var batch outbox.Batch
	c.outbox.Take(&batch)
	for n := batch.Envelopes.Pop(); n != nil; n = batch.Envelopes.Pop() {
		unacked = append(unacked, n.Item)
	}
	for _, e := range unacked {
		c.outbox.Refund(e.Account, room.One(e.Size()))
	}
	started := c.mail.takeStarted()
	d.calls.add(now, &started)
	return unacked
}

// endSession ends all that belonged to a session, and reports that.
func (d *driver) endSession(now proto.Time, event Event, unacked []*proto.Envelope) {
	var lost []*proto.Envelope
	count := 0
	for _, e := range unacked {
		if !e.Header.Kind.IsSignal() {
			count++
		}
		// Errors and streams have no meaning outside their call.
		if d.conn.messenger.config.OnEvent != nil && e.Header.Kind.Base() <= wire.KindReply {
			d.session.Keep(e)
			lost = append(lost, e)
		} else {
			e.Drop()
		}
	}
	d.counters.Unacked += uint64(count)
	d.calls.failAll(now, event.Err)
	d.inbox.cancelAll(now, event.Err)
	d.logEvent(event, oneWays(unacked)+d.session.InDoubt())
	d.addEvent(event, lost)
}

// oneWays counts the messages whose senders have heard nothing of their fate.
func oneWays(envelopes []*proto.Envelope) (n int) {
	for _, e := range envelopes {
		if e.Header.Kind == wire.KindPlain {
			n++
		}
	}
	return n
}

// report logs an event and queues it for the application.
func (d *driver) report(event Event) {
	d.logEvent(event, 0)
	d.addEvent(event, nil)
}

func (d *driver) addEvent(event Event, unacked []*proto.Envelope) {
	event.Conn = d.conn
	g := &d.inbox.gate
	if event.Kind == EventReset || d.conn.messenger.config.OnEvent != nil && g.takes(event.Kind, len(unacked) > 0) {
		g.add(pendingEvent{event, unacked, d.worker.now()})
	}
}
