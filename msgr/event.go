package msgr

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
