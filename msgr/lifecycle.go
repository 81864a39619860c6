package msgr

import (
	"fmt"
	"slices"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
)

// A stage is how far a conn has come in its life. It only ever moves to the right:
//
//	     Shutdown       Close       the calls     the goodbye,          EventReset
//	                                have ended    a fault, or expiry    is handled
//	open ──→ going away ──→ closing ──→ drained ──────────────────→ ended ──→ retired
//	  └──────────┴────────────┴────────────┴──→ flushing ──→ marked down ──┘
//	                              Messenger.Close       MarkDown
//
// Any stage before ended may skip ahead.
type stage uint8

const (
	stageOpen stage = iota
	// stageGoingAway has told the peer to start no more calls, and refuses those that
	// cross that news. Calls that have begun go on, with the calls that they make.
	stageGoingAway
	// stageClosing also takes no more of our own messages, but for replies and nested calls.
	stageClosing
	// stageDrained takes nothing, and is delivering what is queued.
	stageDrained
	// stageFlushing dispatches nothing either, and will say no goodbye.
	stageFlushing
	// stageMarkedDown delivers nothing either. The loop has yet to end the session.
	stageMarkedDown
	// stageEnded has no session. What it had received may still be in dispatch.
	stageEnded
	// stageRetired will never call the application again.
	stageRetired
)

// lifecycle is all that is known of a conn's end. The conn's lock guards it.
type lifecycle struct {
	stage stage
	// err is why the conn takes no more messages. It is set from stageClosing on.
	err error
	// undelivered is Close's error, if not everything is known to have been delivered, and lost
	// counts the one-way messages that may be among that.
	undelivered error
	lost        int
	// changed, unless it is nil, is closed when there is news for awaitLocked.
	changed chan struct{}
}

// advance moves on to a stage, unless the conn is there or past it. The first cause
// stands, except that any other replaces a plain Close.
func (l *lifecycle) advance(to stage, cause error) {
	if to > l.stage {
		if cause != nil && l.stage < stageFlushing {
			l.err = cause
		}
		l.stage = to
	}
	l.announce()
}

// announce wakes awaitLocked.
func (l *lifecycle) announce() {
	if l.changed != nil {
		close(l.changed)
		l.changed = nil
	}
}

// noteLost takes the messages that a session has given up, and the number that it has left in doubt.
func (l *lifecycle) noteLost(c *Conn, unacked []*proto.Envelope, inDoubt int, cause error) {
	l.lost += oneWays(unacked) + inDoubt
	if slices.ContainsFunc(unacked, func(e *proto.Envelope) bool { return !e.Header.Kind.IsSignal() }) {
		l.noteDoubt(c, cause)
	}
}

func (l *lifecycle) noteDoubt(c *Conn, cause error) {
	l.undelivered = fmt.Errorf("msgr: %v may not have delivered everything: %w", c, cause)
}
