package proto

import (
	"time"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/fairq"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

const (
	// An acknowledgement waits for a message to ride on, but no longer than
	// this, and not once this much is owed.
	ackDelay    = 10 * time.Millisecond
	ackMessages = 256
	ackBytes    = 1 << 20

	// Credit goes back, unasked, in steps of this part of the window.
	creditSteps = 4
)

// flow is the movement of messages in a session.
//
//	Queue → fresh → queued → stalled → the link → unacked → finished
type flow struct {
	// fresh is newer than all of queued, and has one priority. Most messages
	// go straight from here, and are spared the fair queue.
	fresh    fairq.FIFO[*Envelope]
	queued   fairq.Fair[*Envelope]
	stalled  fairq.Fair[*Envelope] // wait for credit, while answers pass them
	unacked  fairq.FIFO[*Envelope]
	replay   *fairq.Node[*Envelope] // the first of unacked that this link has not had
	finished fairq.FIFO[*Envelope]
	// stalledTurn alternates the two queues, so that neither starves.
	stalledTurn bool

	numbers

	ackAt                Time
	ackDue, creditDue    bool
	wantAck, wantCredit  bool     // to be asked of the peer
	askedAck             wire.Seq // the last message that we have asked it to acknowledge
	askedCredit          bool
	peerWantsCredit      bool
	pingDue, pongDue     bool
	pongStamp            wire.Stamp
	credit               [wire.CreditSize]byte
	Replayed, Duplicates uint64
}

// numbers count from the start of a session, across its links.
type numbers struct {
	outSeq, acked  wire.Seq
	inSeq, ackSent wire.Seq
	unackedBytes   int // received since ackSent

	// What has used credit, each way, and how much of it has been released.
	spent, refunded              wire.Load
	received, released, reported wire.Load
}

func newFlow() flow { return flow{ackAt: Never} }

func add(l *wire.Load, size int) {
	l.Bytes += uint64(size)
	l.Messages++
}

func minus(a, b wire.Load) wire.Load {
	return wire.Load{Bytes: a.Bytes - b.Bytes, Messages: a.Messages - b.Messages}
}

// fits reports whether a window that holds so much has room for a message. One
// that is larger than the window passes alone.
func fits(window, held wire.Load, size int) bool {
	return held.Messages == 0 || held.Messages < window.Messages && held.Bytes+uint64(size) <= window.Bytes
}

// allFit reports whether a window that holds so much has room for a whole bundle.
func allFit(window, held, bundle wire.Load) bool {
	return held.Messages+bundle.Messages <= window.Messages && held.Bytes+bundle.Bytes <= window.Bytes
}

// idle reports whether there is nothing left to deliver.
func (f *flow) idle() bool {
	return f.fresh.Empty() && f.queued.Empty() && f.stalled.Empty() && f.unacked.Empty()
}

// restartFlow begins a new link: all that is unacknowledged goes again, and what was
// said on the old link may not have arrived.
func (f *flow) restartFlow() {
	f.replay = f.unacked.Peek()
	f.creditDue, f.askedCredit, f.askedAck, f.pongDue = true, false, 0, false
	f.acknowledging()
}

func (f *flow) renumber() {
	f.numbers = numbers{}
	f.ackAt = Never
}

// surrender empties the queues, and returns their messages one by one.
func (f *flow) surrender() (all []*Envelope) {
	for n := f.unacked.Pop(); n != nil; n = f.unacked.Pop() {
		for _, e := range n.Item.Messages() {
			if seq := e.Header.Seq; seq != 0 && seq <= f.acked {
				f.finished.Push(&e.Node) // The rest of its bundle has kept it.
			} else {
				all = append(all, e)
			}
		}
	}
	f.sortFresh()
	for _, q := range []*fairq.Fair[*Envelope]{&f.stalled, &f.queued} {
		for n := q.Pop(); n != nil; n = q.Pop() {
			all = append(all, n.Item.Messages()...)
		}
	}
	f.replay = nil
	return all
}

// Finished takes the envelopes that the session no longer needs.
func (f *flow) Finished() fairq.FIFO[*Envelope] { return f.finished.Take() }

// Release says that the application has finished with messages that it was given
// since the last RemoteReset. Answers to calls are not counted.
func (f *flow) Release(l wire.Load) {
	f.released.Bytes += l.Bytes
	f.released.Messages += l.Messages
}

// Held returns what the application has been given, and has not released.
func (f *flow) Held() wire.Load { return minus(f.received, f.released) }

// Unacked returns how many messages are sent and not acknowledged.
func (s *Session) Unacked() int {
	if s.unacked.Empty() {
		return 0
	}
	return int(s.outSeq - s.acked)
}

// AwaitsRelease reports whether the peer is waiting for the next Release.
func (f *flow) AwaitsRelease() bool { return f.peerWantsCredit }

// Full reports whether the driver should stop reading until the next Release.
// That is the only way to slow a peer that knows nothing of credits.
func (s *Session) Full() bool {
	return !s.peer.Has(wire.ExtCredits) && !fits(s.config.Window, s.Held(), 1)
}

// Hurry asks the peer to acknowledge at once, because a sender is waiting for room.
func (f *flow) Hurry() { f.wantAck = true }

// Ping sends a keepalive, whose answer is a Pong event.
func (s *Session) Ping(now Time) {
	s.pingDue = !s.peer.Linux // It would hang up.
	s.Wake(now)
}
