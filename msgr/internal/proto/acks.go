package proto

import (
	"time"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

const (
	// An acknowledgement waits for a message to ride on, but no longer than ackDelay, and not
	// once this much has come.
	ackDelay    = 10 * time.Millisecond
	ackMessages = 256
	ackBytes    = 1 << 20
	// A lossy peer keeps nothing for a replay. It needs to hear only of its one-way messages, and
	// only so as to close with no doubt.
	lossyAckDelay = 50 * time.Millisecond
)

// acks is what a session has received, and has yet to tell the peer of.
type acks struct {
	// The last message received and the last that we have acknowledged: told <= received.
	received, told wire.Seq
	bytes          int // received since told
	// at is when an acknowledgement falls due, or Never.
	at  Time
	due bool
}

// schedule plans the acknowledgement of a message that the peer keeps until then.
func (a *acks) schedule(now Time, size int) {
	a.at, a.bytes = min(a.at, now+ackDelay), a.bytes+size
	a.due = a.due || a.received-a.told >= ackMessages || a.bytes >= ackBytes
}

// take returns the acknowledgement for a frame that is about to be written.
func (a *acks) take() wire.Seq {
	a.told, a.bytes, a.due, a.at = a.received, 0, false, Never
	return a.received
}
