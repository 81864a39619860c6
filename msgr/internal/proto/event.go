package proto

// EventKind says what happened to a session.
type EventKind uint8

// The kinds of event.
const (
	Connected   EventKind = iota // by our dial
	Accepted                     // by the peer's
	Interrupted                  // a lossless session has lost its link
	Refused                      // a dial was turned away
	RemoteReset                  // the peer lost the session, and a new one begins
	Ended
	Pong
	DialFailed    // a lossless session's dial came to nothing, and was not turned away
	PeerGoingAway // the peer will run no new calls that come by this link
)

func (k EventKind) String() string {
	return [...]string{"connected", "accepted", "interrupted", "refused", "remote-reset", "ended", "pong", "dial-failed", "peer-going-away"}[k]
}

// An Event is something that the driver or the application should know.
type Event struct {
	Kind EventKind
	// Err is the cause. It is nil for an Ended session that has drained.
	Err error
	// Resumed says that a session that was open before is open again.
	Resumed bool
	// Vacated says that a peer which is going away has left its address to a successor.
	Vacated bool
	// Unacked are the messages that a RemoteReset or Ended gave up, in the
	// order that they were or would have been sent. The driver takes them over.
	Unacked []*Envelope
	// Sent is when the keepalive that a Pong answers was sent.
	Sent Time
}

// events wait for the driver.
type events []Event

func (q *events) add(event Event) { *q = append(*q, event) }

func (q *events) take() (event Event) {
	if event, *q = (*q)[0], (*q)[1:]; len(*q) == 0 {
		*q = nil
	}
	return event
}
