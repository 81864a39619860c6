package msgr

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/outbox"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/room"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// takeEvents acts on what has happened to the session.
func (d *driver) takeEvents() {
	for d.session.HasEvents() {
		event, _ := d.session.NextEvent()
		d.take(event)
	}
}

func (d *driver) take(event proto.Event) {
	c := d.conn
	switch event.Kind {
	case proto.Connected, proto.Accepted:
		d.opened(event)
	case proto.Interrupted:
		d.faulted(event.Err)
		d.report(Event{Kind: EventInterrupted, Err: event.Err}, nil)
	case proto.Refused:
		d.faulted(event.Err)
		d.report(Event{Kind: EventRefused, Err: event.Err}, nil)
	case proto.DialFailed:
		d.faulted(event.Err)
		d.logEvent("dial failed", Event{Err: event.Err}, 0)
	case proto.RemoteReset:
		d.remoteReset(event)
	case proto.Ended:
		d.end(event)
	case proto.Pong:
		c.mu.Lock()
		c.pings.Answered(event.Sent, c.messenger.now())
		c.mu.Unlock()
	case proto.Overloaded:
		d.refused(event.Unacked, ErrOverloaded)
	case proto.Unsupported:
		d.refused(event.Unacked, errPeerTooOld)
	case proto.PeerGoingAway:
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
		Compression: CompressionMethod(p.Compression), Lossless: d.session.Lossless(), Ceph: !p.Has(wire.ExtSessions),
		Dialled: event.Kind == proto.Connected,
	}
	if event.Resumed {
		d.counters.Reconnects++
	}
	info := d.socket.opened()
	d.peerHasLevels = p.Has(wire.ExtLevels)

	c.mu.Lock()
	status := &c.status
	status.peer, status.info, status.state, status.peerGoingAway = peer, info, StateOpen, false
	status.peerLimit = int(min(p.Offer.MaxMessage, maxMessageSize))
	status.peerIsLinux, status.peerHasLevels = p.Linux, d.peerHasLevels
	status.sizeLimit = min(c.messenger.protocol.MaxMessage, cmp.Or(status.peerLimit, maxMessageSize))
	status.bundleLimit = c.messenger.config.bundleLimit(p)
	c.pings.Repeat()
	c.life.announce()
	c.mu.Unlock()

	kind := EventAccepted
	if event.Kind == proto.Connected {
		kind = EventConnected
	}
	d.report(Event{Kind: kind, Resumed: event.Resumed}, nil)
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

// refused fails the calls whose requests the session will not send.
func (d *driver) refused(messages []*proto.Envelope, cause error) {
	c := d.conn
	for _, e := range messages {
		e.Tail.Reset()
		c.mu.Lock()
		c.outbox.Refund(e.Account, e.Load())
		c.mu.Unlock()
		if !e.Header.Kind.IsCall() {
			continue
		}
		if k := c.takeCall(TID(e.Header.TID)); k != nil {
			d.endCall(k, nil, notRun(cause))
		}
	}
}

func (d *driver) remoteReset(event proto.Event) {
	c, err := d.conn, resetError(event.Err)
	d.counters.RemoteResets++
	d.epoch++
	c.mu.Lock()
	c.status.epoch, c.status.lastErr, c.releasesLocked().refund = d.epoch, err, room.Load{}
	unacked, failed := d.giveUpLocked(event.Unacked)
	if c.life.stage != stageOpen && len(unacked) > 0 {
		c.undeliveredLocked(err)
	}
	c.life.announce()
	c.outbox.WakeAll() // A reply that waits for room has nowhere to go now.
	c.mu.Unlock()
	d.failCalls(failed, unacked, err)
	d.callersLost(err)
	d.report(Event{Kind: EventRemoteReset, Err: err}, unacked)
}

func (d *driver) end(event proto.Event) {
	c := d.conn
	d.timer.Stop()
	c.messenger.unfile(c, event.Err)
	d.followLink()

	c.mu.Lock()
	err, callErr := d.endErrorsLocked(event.Err)
	c.status.lastErr = err
	unacked, failed := d.giveUpLocked(event.Unacked)
	if event.Err != nil && (len(unacked) > 0 || !d.session.Delivered()) {
		c.undeliveredLocked(err)
	}
	c.pings.Fail(err)
	d.takeReleasesLocked()
	d.intake.TrimChanged()
	c.advanceLocked(stageEnded, err)
	d.followLifecycleLocked()
	c.mu.Unlock()

	d.publish()
	d.failCalls(failed, unacked, callErr)
	d.callersLost(err)
	d.report(Event{Kind: EventReset, Err: err}, unacked)
}

// endErrorsLocked turns the session's cause into the errors of the conn and of its calls.
func (d *driver) endErrorsLocked(cause error) (err, callErr error) {
	if cause == nil {
		return errClosing, errClosing
	}
	if cause == d.conn.life.err { //nolint:errorlint // The very error that markDown left.
		return cause, cause
	}
	err = resetError(cause)
	switch {
	case !errors.Is(cause, ErrPeerClosed) && !d.session.Lossless():
		d.counters.Faults++
	case errors.Is(cause, ErrPeerClosed) && d.session.Peer().Has(wire.ExtLevels):
		// Such a peer says goodbye only when it has answered every call that it ran.
		return err, resetError(ErrGoingAway)
	}
	return err, err
}

// undeliveredLocked leaves Close its error.
func (c *Conn) undeliveredLocked(cause error) {
	c.life.undelivered = fmt.Errorf("msgr: %v may not have delivered everything: %w", c, cause)
}

// giveUpLocked takes all our calls, and returns the application's messages that the session
// has given up or never saw.
func (d *driver) giveUpLocked(unacked []*proto.Envelope) ([]*proto.Envelope, []*call) {
	c := d.conn
	var batch outbox.Batch
	c.outbox.Take(&batch)
	for n := batch.Envelopes.Pop(); n != nil; n = batch.Envelopes.Pop() {
		unacked = append(unacked, n.Item.Messages()...)
	}
	for _, e := range unacked {
		c.outbox.Refund(e.Account, e.Load())
	}
	unacked = slices.DeleteFunc(unacked, func(e *proto.Envelope) bool { return e.Header.Kind.IsSignal() })
	d.counters.Unacked += uint64(len(unacked))
	failed := slices.Collect(c.ours.EndAll())
	for _, k := range failed {
		if k.stream != nil {
			c.streams.opened--
		}
	}
	c.withdrawals = nil
	return unacked, failed
}

// failCalls ends the calls of a session that is over.
func (d *driver) failCalls(failed []*call, unacked []*proto.Envelope, cause error) {
	unwritten := map[TID]bool{}
	for _, e := range unacked {
		if e.Header.Kind.IsCall() && e.Header.Seq == 0 {
			unwritten[TID(e.Header.TID)] = true
		}
		if d.conn.messenger.config.OnEvent == nil {
			e.Tail.Reset() // Otherwise it would be copied for the event.
		}
	}
	for _, k := range failed {
		d.endCall(k, nil, &callError{cause, unwritten[k.tid] || errors.Is(cause, ErrGoingAway)})
	}
}
