package proto

import (
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/fairq"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/room"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// A Flow is a run of messages that stay in order, and that takes turns with the others of its
// link. Each stream has one. Within each priority there is one for one-way messages, one for the
// requests of each depth, one for small answers and one for large. The zero Flow is a stream's.
type Flow struct {
	key       flowKey
	envelopes Envelopes
	load      room.Load
	// node is its place among those that are not empty.
	node fairq.Node[*Flow]
	turn fairq.Turn[*Flow]
	// begun says that the first message is going in fragments, and sent how much of it has.
	begun bool
	sent  int
	// dropped says that its stream has ended, and nobody wants its messages.
	dropped bool
}

type flowKey struct {
	class    flowClass
	priority uint8
	level    wire.Level // of requests
}

type flowClass uint8

const (
	streamFlow flowClass = iota
	smallAnswers
	largeAnswers
	// These two need the peer's room.
	oneWayFlow
	requestFlow
)

// smallMessage is the size under which a message is never worth more than one turn.
const smallMessage = 16 << 10

func keyOf(e *Envelope) flowKey {
	key := flowKey{priority: e.priority()}
	switch kind := e.Header.Kind; {
	case kind.IsCall():
		key.class, key.level = requestFlow, e.Header.Level
	case !kind.InCall():
		key.class = oneWayFlow
	case e.Stream != nil:
	case e.Size() < smallMessage:
		key.class = smallAnswers
	default:
		key.class = largeAnswers
	}
	return key
}

func (f *Flow) needsRoom() bool { return f.key.class >= oneWayFlow }

// head returns the first message, or nil.
func (f *Flow) head() *Envelope {
	if n := f.envelopes.First(); n != nil {
		return n.Item
	}
	return nil
}

// before reports whether f has a message that was queued before all of other's, which has some.
func (f *Flow) before(other *Flow) bool {
	return !f.envelopes.Empty() && f.head().position < other.head().position
}
