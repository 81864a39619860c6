package msgr

import (
	"errors"
	"fmt"
	"time"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/fairq"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// This file drives a conn's session, on its loop.

// settle brings everything up to date after anything has touched the conn: it
// gives the session what other goroutines have left, writes, and passes on what
// the session has to tell.
func (c *Conn) settle() {
	c.settling.Store(false)
	if c.worker.inFast.Load() {
		c.worker.inFast.Store(false)
	}
	now := c.worker.now()
	c.takeEvents() // First, so that nothing left for one session joins the next.
	if !c.ended {
		c.collect(now)
		for c.followLink(); c.socket != nil; c.followLink() {
			if c.socket.flush(now) {
				c.service.Defer()
			}
			if c.socket.link.Err() == nil {
				break
			}
		}
		c.takeEvents()
		c.publish()
		if deadline := c.session.Deadline(); deadline < c.timerAt {
			c.timerAt = deadline // A later one can wait until this goes off.
			c.timer.Reset(deadline - now)
		}
	}
	c.handOver()
}

func (c *Conn) expire() {
	c.timerAt = proto.Never
	if now := c.worker.now(); now-c.checkedAt >= time.Second {
		if c.counters.MessagesSent == c.checkedSent {
			c.mu.Lock()
			c.spares = spares{}
			c.mu.Unlock()
		}
		c.checkedAt, c.checkedSent = now, c.counters.MessagesSent
	}
	c.session.Expire(c.worker.now())
	c.settle()
}

// collect gives the session what other goroutines have left for it.
func (c *Conn) collect(now proto.Time) {
	c.mu.Lock()
	taken, released, down, ping := c.inbox, c.released, c.down, c.pingWanted
	c.inbox, c.released, c.pingWanted = inbox{}, load{}, false
	c.startPings(now)
	hurry := len(c.senders) > 0 || c.queued[reserve].Messages > 0
	drain := c.closing && len(c.calls) == 0 && c.copying == 0 && c.unanswered.Load() == 0
	c.sealed = c.sealed || drain
	c.mu.Unlock()

	s := c.session
	if !taken.envelopes.Empty() {
		c.queue(now, &taken)
	}
	if released.Messages > 0 {
		s.Release(wire.Load{Bytes: uint64(released.Bytes), Messages: uint64(released.Messages)})
	}
	if c.throttled && (released.Messages > 0 || c.calling.Load() && c.overBudget) {
		c.wake.Defer()
	}
	if hurry {
		s.Hurry()
	}
	if ping {
		s.Ping(now)
	}
	if down != nil {
		s.End(down)
	} else if drain {
		s.Drain()
	}
}

// queue gives the session an inbox: as a rule, all at once.
func (c *Conn) queue(now proto.Time, in *inbox) {
	c.counters.MessagesSent += uint64(in.load.Messages)
	c.counters.BytesSent += uint64(in.load.Bytes)
	c.traceAll(TraceQueued, &in.envelopes)
	if !in.mixed {
		c.session.Queue(now, &in.envelopes)
	}
	for n := in.envelopes.Pop(); n != nil; n = in.envelopes.Pop() {
		var alone fairq.FIFO[*proto.Envelope]
		alone.Push(n)
		c.session.Queue(now, &alone)
	}
}

// followLink closes a socket whose link has gone, and dials for a new one.
func (c *Conn) followLink() {
	link := c.session.Link()
	if c.socket != nil && c.socket.link != link {
		c.socket.close()
		c.socket, c.throttled = nil, false
	}
	if c.socket == nil && link != nil {
		c.socket = dialSocket(c, link)
	}
}

// accept offers the session a socket that asks for it.
func (c *Conn) accept(now proto.Time, s *socket) {
	if c.session.Accept(now, s.link); s.link.Session() != nil {
		if c.socket != nil {
			c.socket.close()
		}
		c.worker.handshakes.disown(s)
		c.socket, c.throttled, s.conn, s.exchange = s, false, c, nil
		c.takeEvents()
		return
	}
	c.settle()
}

// publish recycles the messages that are done with, and leaves the conn's state
// where other goroutines can see it.
func (c *Conn) publish() {
	var freed accounts
	finished := spares{envelopes: c.session.Finished()}
	c.traceAll(TraceSent, &finished.envelopes)
	for n := finished.envelopes.Peek(); n != nil; n = n.Next() {
		freed[n.Item.Account].add(loadOf(n.Item))
		if finished.bytes += weight(n.Item); n.Item.Tail.Len() > 0 {
			n.Item.Tail.Reset()
		}
	}
	c.counters.Replayed, c.counters.Duplicates = c.session.Replayed, c.session.Duplicates
	held, awaitsRelease := c.session.Held(), c.throttled || c.session.AwaitsRelease()

	c.mu.Lock()
	c.refund(&freed)
	c.spares.keep(&finished)
	c.published, c.unacked, c.wantRelease = c.counters, c.session.Unacked(), awaitsRelease
	c.state, c.held = ConnState(c.session.State()), load{int(held.Bytes), int(held.Messages)}
	missed := !c.ended && awaitsRelease && c.released.Messages > 0
	c.mu.Unlock()
	c.refundBudgets(&freed)
	if missed {
		c.service.Defer()
	}
}

// takeEvents acts on what has happened to the session.
func (c *Conn) takeEvents() {
	for event, ok := c.session.NextEvent(); ok; event, ok = c.session.NextEvent() {
		switch event.Kind {
		case proto.Connected, proto.Accepted:
			c.opened(event)
		case proto.Interrupted:
			c.faulted(EventInterrupted, event.Err)
		case proto.Refused:
			c.faulted(EventRefused, event.Err)
		case proto.RemoteReset:
			c.remoteReset(event)
		case proto.Ended:
			c.end(event)
		case proto.Pong:
			c.ponged(event.Sent)
		}
	}
}

func (c *Conn) opened(event proto.Event) {
	p := c.session.Peer()
	peer := Peer{
		Name: Name{EntityType(p.Type), p.ID}, Identity: p.Identity,
		Addr: p.Addr.Endpoint, Nonce: uint32(p.Addr.Nonce), Features: Features(p.Features),
		GlobalID: p.GlobalID, Auth: AuthMethod(p.Method), Secure: p.Mode == wire.ModeSecure,
		Compression: CompressionMethod(p.Compression), Lossless: c.session.Lossless(), Ceph: !p.Has(wire.ExtSessions),
	}
	if event.Resumed {
		c.counters.Reconnects++
	}
	info := c.socket.stream.Info()
	c.socket.exchange, c.socket.direct = nil, info.Provider != ""

	c.mu.Lock()
	c.peer, c.info, c.state = peer, info, StateOpen
	c.peerLimit = int(min(p.Offer.MaxMessage, maxMessageSize))
	c.bundleLimit = c.messenger.config.bundleLimit(p)
	c.pingWanted = len(c.pings) > 0
	c.announce()
	c.mu.Unlock()

	kind := EventAccepted
	if event.Kind == proto.Connected {
		kind = EventConnected
	}
	c.report(Event{Kind: kind, Resumed: event.Resumed}, nil)
}

func (c *Conn) faulted(kind EventKind, cause error) {
	if c.session.Lossless() { // A lossy conn's one fault is counted as it ends.
		c.counters.Faults++
	}
	c.mu.Lock()
	c.lastErr = cause
	c.mu.Unlock()
	c.report(Event{Kind: kind, Err: cause}, nil)
}

func (c *Conn) remoteReset(event proto.Event) {
	c.counters.RemoteResets++
	c.loopEpoch++
	err := resetError(event.Err)
	c.mu.Lock()
	c.epoch, c.released, c.lastErr = c.loopEpoch, load{}, err
	unacked, freed := c.giveUp(event.Unacked, err)
	if c.closing && len(unacked) > 0 {
		c.closeFailed(err)
	}
	c.mu.Unlock()
	c.refundBudgets(&freed)
	c.report(Event{Kind: EventRemoteReset, Err: err}, unacked)
}

func (c *Conn) end(event proto.Event) {
	c.ended = true
	c.timer.Stop()
	c.messenger.unfile(c, event.Err)
	c.followLink()

	c.mu.Lock()
	err := event.Err
	switch {
	case err == nil:
		err = errClosing
	case err != c.down: //nolint:errorlint // The very error that MarkDown left.
		if err = resetError(err); !errors.Is(err, ErrPeerClosed) && !c.session.Lossless() {
			c.counters.Faults++
		}
	}
	if c.err == nil || c.err == errClosing { //nolint:errorlint // As above.
		c.err = err
	}
	c.over, c.sealed, c.lastErr = true, true, err
	unacked, freed := c.giveUp(event.Unacked, err)
	if event.Err != nil && (len(unacked) > 0 || !c.session.Delivered()) {
		c.closeFailed(err)
	}
	c.failPings(err)
	c.refuse(err)
	c.mu.Unlock()

	c.refundBudgets(&freed)
	c.publish()
	c.report(Event{Kind: EventReset, Err: err}, unacked)
}

// closeFailed leaves Close its error. The caller holds the lock.
func (c *Conn) closeFailed(cause error) {
	c.closeErr = fmt.Errorf("msgr: %v may not have delivered everything: %w", c, cause)
}

// giveUp fails the calls, and adds the messages that the session never saw to
// those that it has given up. The caller holds the lock.
func (c *Conn) giveUp(unacked []*proto.Envelope, cause error) (_ []*proto.Envelope, freed accounts) {
	for n := c.inbox.envelopes.Pop(); n != nil; n = c.inbox.envelopes.Pop() {
		unacked = append(unacked, n.Item.Messages()...)
	}
	c.inbox = inbox{}
	for _, e := range unacked {
		freed[e.Account].add(one(e.Size()))
	}
	c.counters.Unacked += uint64(len(unacked))
	c.refund(&freed)
	c.failCalls(cause)
	return unacked, freed
}
