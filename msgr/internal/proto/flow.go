package proto

import (
	"iter"
	"time"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/fairq"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/room"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// An acknowledgement waits for a message to ride on, but no longer than this, and not
// once this much is owed.
const (
	ackDelay    = 10 * time.Millisecond
	ackMessages = 256
	ackBytes    = 1 << 20
)

// flow is the movement of messages in a session.
//
//	Queue → queue → the link → unacked → finished
type flow struct {
	queue   sendQueue
	unacked fairq.FIFO[*Envelope]
	// replay is the first of unacked that this link has not had. A link with ExtLevels
	// queues them again instead.
	replay   *fairq.Node[*Envelope]
	finished fairq.FIFO[*Envelope]
	// withdrawn are the requests among unacked that are not to be sent again, oldest first.
	withdrawn []withdrawal

	// intake is the room for what arrives. It outlasts resets, as the messages do.
	intake *room.Intake

	numbers

	ackAt             Time
	ackDue, creditDue bool
	wantAck           bool     // to be asked of the peer
	askedAck          wire.Seq // the last message that we have asked it to acknowledge
	pingDue, pongDue  bool
	pongStamp         wire.Stamp
	creditFrame       [wire.CreditSize]byte

	// HeldBack counts the times that the peer was told to wait for room.
	Replayed, Duplicates, HeldBack uint64
}

// numbers count from the start of a session, across its links.
type numbers struct {
	// The last message sent and the last that the peer has acknowledged: acked <= outSeq.
	outSeq, acked wire.Seq
	// The last message received and the last that we have acknowledged: ackSent <= inSeq.
	inSeq, ackSent wire.Seq
	unackedBytes   int // received since ackSent
	credit         credit
}

// idle reports whether there is nothing left to deliver.
func (f *flow) idle() bool { return f.queue.empty() && f.unacked.Empty() }

// restartFlow begins a new link: all that is unacknowledged goes again, and what was
// said on the old link may not have arrived.
func (s *Session) restartFlow(l *Link) {
	levels := l.peer.Has(wire.ExtLevels)
	l.grants.awaited, l.grants.returnAt = levels, Never
	l.grants.standing = room.Standing.Min(loadOf(l.peer.Offer.Window))
	l.pacer.start(l)
	s.intake.Open(s.config.Ledger(l.peer.Type))
	for i := range s.queue.lanes {
		s.queue.lanes[i].transfer = outgoing{}
	}
	s.replay = nil
	if !levels {
		s.replay = s.unacked.Peek()
	}
	s.creditDue, s.credit.asked, s.askedAck, s.pongDue = true, false, 0, false
	s.acknowledging()
}

func (f *flow) renumber() {
	f.numbers = numbers{}
	f.ackAt = Never
}

// takeUnacked empties unacked, and returns the messages that the peer lacks one by one.
func (f *flow) takeUnacked() (all []*Envelope) {
	withdrawn := f.takeWithdrawn()
	for n := f.unacked.Pop(); n != nil; n = f.unacked.Pop() {
		for _, e := range n.Item.Messages() {
			h := &e.Header
			received := h.Seq != 0 && h.Seq <= f.acked // The rest of its bundle has kept it.
			if received || h.Kind.IsCall() && withdrawn[h.TID] {
				f.finish(e)
			} else {
				all = append(all, e)
			}
		}
	}
	f.replay = nil
	return all
}

// surrender empties the queues, and returns their messages one by one.
func (f *flow) surrender() []*Envelope {
	all := f.takeUnacked()
	for _, e := range f.queue.drain() {
		all = append(all, e.Messages()...)
	}
	return all
}

func (f *flow) finish(e *Envelope) {
	e.spent = true
	f.finished.Push(&e.Node)
}

// Finished takes the envelopes that the session no longer needs.
func (f *flow) Finished() fairq.FIFO[*Envelope] { return f.finished.Take() }

// Refund says that the application has finished with messages that it was given since the
// last RemoteReset, other than answers. Their room is released in the intake as well.
func (f *flow) Refund(l room.Load) { f.credit.released = f.credit.released.Plus(l) }

// AwaitsRefund reports whether the peer is waiting for the next Refund.
func (f *flow) AwaitsRefund() bool { return f.credit.peerWaits }

// Unacked returns how many messages are sent and not acknowledged.
func (s *Session) Unacked() int {
	if s.unacked.Empty() {
		return 0
	}
	return int(s.outSeq - s.acked)
}

// Waiting yields the messages that could not be written at once, and since when.
func (s *Session) Waiting(now Time) iter.Seq2[*Envelope, Time] {
	return func(yield func(*Envelope, Time) bool) {
		s.queue.sort(now)
		for queued := range s.queue.all() {
			for _, e := range queued.Messages() {
				if !yield(e, queued.waitingSince) {
					return
				}
			}
		}
	}
}

// Hurry asks the peer to acknowledge at once, because a sender is waiting for room.
func (f *flow) Hurry() { f.wantAck = true }

// Ping sends a keepalive, whose answer is a Pong event.
func (s *Session) Ping(now Time) {
	s.pingDue = !s.peer.Linux // It would hang up.
	s.Wake(now)
}
