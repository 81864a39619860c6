package msgr

import (
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/dispatch"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// An EventKind says what happened to a conn.
type EventKind uint8

const (
	// EventConnected means that a socket that we dialled is open.
	EventConnected EventKind = iota + 1
	// EventAccepted means that a socket that the peer dialled is open.
	EventAccepted
	// EventInterrupted means that a lossless conn has lost its socket. Nothing
	// is lost so far.
	EventInterrupted
	// EventRefused means that a dial was turned away, by the peer's host or in
	// the handshake.
	EventRefused
	// EventRemoteReset means that the peer has restarted, or dropped the
	// session. The conn goes on with a new session and empty queues.
	EventRemoteReset
	// EventReset means that the conn has ended, for whatever cause, a Close
	// included. It is each conn's last event.
	EventReset
)

// String returns the kind's name, such as "remote-reset".
func (k EventKind) String() string {
	return enumName(k, "", "connected", "accepted", "interrupted", "refused", "remote-reset", "reset")
}

// An Event is a change in a conn.
type Event struct {
	Kind EventKind
	Conn *Conn
	// Err is the cause, for every kind but connected and accepted.
	Err error
	// Resumed says that a socket carries on a session that was open before.
	Resumed bool
	// Unacked has, at a reset or remote reset, copies of the messages that were
	// given up, in order. On a lossless conn these are all that the peer had
	// not acknowledged, and it may have received some. On a lossy conn they are
	// those that were never written; earlier ones may be lost too.
	Unacked []*Message
	// Undispatched counts, at a reset, the messages that were received and
	// then dropped by MarkDown or Messenger.Close.
	Undispatched int
}

// maxPendingEvents bounds the events that wait for a slow handler. Past it, only
// those that tell of a loss are added.
const maxPendingEvents = 256

type queuedEvent struct {
	Event
	unacked []*proto.Envelope
}

// report logs an event and queues it for the application.
func (d *driver) report(event Event, unacked []*proto.Envelope) {
	c := d.conn
	event.Conn = c
	d.logEvent(event.Kind.String(), event, len(unacked))
	repeat := event.Kind == EventRemoteReset && d.lastReported == EventRemoteReset && len(unacked) == 0
	minor := event.Kind < EventRemoteReset || repeat
	unwanted := c.messenger.config.OnEvent == nil || minor && c.dispatch.pendingEvents.Load() >= maxPendingEvents
	if unwanted && event.Kind != EventReset {
		for _, e := range unacked {
			e.Tail.Reset()
		}
		return
	}
	c.dispatch.pendingEvents.Add(1)
	d.lastReported = event.Kind
	c.dispatch.queue.Push(&queued{Value: parcel{event: &queuedEvent{event, unacked}}, Class: dispatch.Event, Count: 1})
}

// handleEvent runs on the dispatch goroutine.
func (c *Conn) handleEvent(queued *queuedEvent) {
	handler, event := c.messenger.config.OnEvent, queued.Event
	c.awaitJobs(event.Kind)
	for _, e := range queued.unacked {
		if handler != nil && canBeSentAgain(e.Header.Kind) {
			event.Unacked = append(event.Unacked, copyOf(e))
		}
		e.Tail.Reset()
	}
	if event.Kind == EventReset {
		event.Undispatched = int(c.dispatch.dropped.Load())
	}
	if handler != nil {
		handler(event)
	}
}

// canBeSentAgain is false for what has no meaning outside its call: errors, and streams.
func canBeSentAgain(kind wire.Kind) bool { return kind.Base() <= wire.KindReply }

func copyOf(e *proto.Envelope) *Message {
	h, segments := &e.Header, e.Segments(make([]byte, 0, e.Size()))
	m := &Message{
		Type: MessageType(h.Type), Version: h.Version, CompatVersion: h.CompatVersion,
		Priority: Priority(h.Priority), TID: TID(h.TID),
		Front: segments[0], Middle: segments[1], Data: segments[2],
	}
	if h.Kind.HasMetadata() {
		m.Metadata, m.Front, _ = wire.ParseMetadata(m.Front) // We encoded it.
	}
	return m
}
