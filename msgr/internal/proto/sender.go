package proto

import (
	"iter"
	"slices"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// A Sender is a session's way out. It keeps each message until that needs no more sending:
//
//	Queue → queue → the writer of the link → unacked, if lossless → Finished
type Sender struct {
	work *Workspace
	// writer is the open link's, or nil.
	writer *writer

	queue    queue
	unacked  Envelopes
	finished Envelopes
	refused  []Refusal

	// The last message sent and the last that the peer has acknowledged: acked <= sent. They count
	// from the start of the session, across its links.
	sent, acked wire.Seq
	// oneWays counts the one-way messages that a lossy session has sent since all were
	// acknowledged, and lastOneWay is the last of them.
	oneWays    int
	lastOneWay wire.Seq
	// lastPerishable is the last in unacked that may outlast its call.
	lastPerishable wire.Seq

	// These count the answers and the signals that have not finished.
	answers, signals int

	// Replayed counts the messages that were sent again.
	Replayed uint64
}

// A Refusal is a call whose request will not be sent.
type Refusal struct {
	TID uint64
	Err error
}

// Queue takes over some messages. Mixed says that they differ in priority. The session must not be closed.
func (s *Sender) Queue(now Time, messages *Envelopes, mixed bool) {
	if first := s.queue.fresh.First(); first != nil && first.Item.Header.Priority != messages.First().Item.Header.Priority {
		mixed = true
	}
	for n := messages.First(); n != nil; n = n.Next() {
		s.count(n.Item, 1)
	}
	s.queue.fresh.Append(messages)
	if mixed {
		s.sort(now)
	}
}

func (s *Sender) count(e *Envelope, change int) {
	if kind := e.Header.Kind; kind.IsAnswer() {
		s.answers += change
	} else if kind.IsSignal() {
		s.signals += change
	}
}

// sort moves the fresh messages to their flows.
func (s *Sender) sort(now Time) {
	for n := s.queue.fresh.Pop(); n != nil; n = s.queue.fresh.Pop() {
		s.add(now, n.Item, false)
	}
}

func (s *Sender) add(now Time, e *Envelope, atStart bool) {
	if e.Stream != nil && e.Stream.dropped {
		s.finish(e)
	} else {
		s.queue.add(now, e, atStart)
	}
}

// Idle reports whether there is nothing left to deliver. The peer can do without signals.
func (s *Sender) Idle() bool {
	for _, list := range [...]*Envelopes{&s.queue.fresh, &s.unacked} {
		for e := range list.All {
			if !e.Header.Kind.IsSignal() {
				return false
			}
		}
	}
	return s.queue.flows.Empty()
}

// number gives e its place in the session, as its last byte is written.
func (s *Sender) number(e *Envelope, lossless bool) {
	s.sent++
	e.Header.Seq = s.sent
	if e.Ticket != nil {
		e.Ticket.seq = s.sent
	}
	if lossless {
		s.unacked.Push(&e.Node)
		if e.perishable() {
			s.lastPerishable = s.sent
		}
		return
	}
	if e.Header.Kind == wire.KindPlain {
		s.oneWays, s.lastOneWay = s.oneWays+1, s.sent
	}
	s.finish(e)
}

func (s *Sender) finish(e *Envelope) {
	if s.count(e, -1); e.Ticket != nil {
		e.Ticket.finished = true
	}
	s.finished.Push(&e.Node)
}

// Finished takes the envelopes that the session no longer needs. Drop each.
func (s *Sender) Finished() Envelopes { return s.finished.Take() }

func (s *Sender) refuse(e *Envelope, cause error) {
	if e.Header.Kind.IsCall() {
		s.refused = append(s.refused, Refusal{e.Header.TID, cause})
	}
	s.finish(e)
}

// Refused takes the calls that have been refused.
func (s *Sender) Refused() (refused []Refusal) {
	if s.refused != nil {
		refused, s.refused = s.refused, nil
	}
	return refused
}

// acknowledged lets go of the messages up to seq.
func (s *Sender) acknowledged(seq wire.Seq) error {
	if seq > s.sent {
		return wire.Malformed("the peer acknowledges message %d, and the last sent was %d", seq, s.sent)
	}
	for n := s.unacked.First(); n != nil && n.Item.Header.Seq <= seq; n = s.unacked.First() {
		if s.writer != nil && s.writer.replay == n {
			s.writer.replay = n.Next()
		}
		s.finish(s.unacked.Pop().Item)
	}
	if s.acked = max(s.acked, seq); s.acked >= s.lastOneWay {
		s.oneWays = 0
	}
	return nil
}

// Acked returns the last message that the peer has acknowledged.
func (s *Sender) Acked() wire.Seq { return s.acked }

// Unacked returns how many messages a lossless session has sent since the last that was acknowledged.
func (s *Sender) Unacked() int {
	if s.unacked.Empty() {
		return 0
	}
	return int(s.sent - s.acked)
}

func (s *Sender) inDoubt() int { return min(s.oneWays, int(s.lastOneWay-min(s.acked, s.lastOneWay))) }

// Waiting yields the messages that could not be written at once, and since when.
func (s *Sender) Waiting(now Time) iter.Seq2[*Envelope, Time] {
	return func(yield func(*Envelope, Time) bool) {
		s.sort(now)
		for e := range s.queue.sorted {
			if !yield(e, e.waitingSince) {
				return
			}
		}
	}
}

// queueAgain puts back what the peer has not received. That is safe only once the peer has spoken
// on a new link: so it has left the last one, and its count is final.
func (s *Sender) queueAgain(now Time) {
	s.sent = s.acked
	s.sort(now)
	for _, e := range slices.Backward(s.takeUnacked()) {
		s.Replayed++
		e.Header.Seq, e.replayed = 0, true
		e.restoreLevel()
		if e.Ticket != nil {
			e.Ticket.seq = 0
		}
		s.add(now, e, true)
	}
}

func (s *Sender) takeUnacked() (all []*Envelope) {
	for n := s.unacked.Pop(); n != nil; n = s.unacked.Pop() {
		all = append(all, n.Item)
	}
	return all
}

// surrender empties the queues, and returns their messages. There is no open link.
func (s *Sender) surrender() []*Envelope {
	s.sort(0)
	all := append(s.takeUnacked(), s.queue.drain()...)
	s.answers, s.signals = 0, 0
	for _, e := range all {
		if e.Ticket != nil {
			e.Ticket.finished = true
		}
	}
	return all
}

// renumber starts the numbers of a new session.
func (s *Sender) renumber() { s.sent, s.acked, s.oneWays, s.lastOneWay = 0, 0, 0, 0 }
