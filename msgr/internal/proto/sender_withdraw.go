package proto

// This file takes back what nobody waits for any more. The link and the other messages are unharmed.

// Withdraw is called on a ticket whose sender has stopped waiting. A message that has not all been
// written never will be. One that has is still replayed if wanted is set, or Ceph needs its number.
// Afterwards nothing refers to the ticket's memory: what is still needed has been copied.
func (s *Session) Withdraw(now Time, t *Ticket, wanted bool) {
	if t.refs == 0 {
		return
	}
	out := &s.Sender
	if e := t.envelope; e != nil && !t.finished {
		out.sort(now)
		switch {
		case t.finished:
		case e.flow != nil:
			out.remove(e)
		case !wanted && !s.id.peer.IsCeph():
			out.unacked.Remove(&e.Node)
			out.finish(e)
		default:
			t.copyOutOf(&e.Tail, s.work)
		}
	}
	if l := s.lastLink; l != nil { // It may have failed, and be about to write its last words.
		t.copyOutOf(&l.enc.out, s.work)
		t.copyOutOf(&l.enc.tail.rest, s.work)
	}
	if e := t.envelope; e != nil {
		if t.finished {
			e.Tail.Reset()
		}
		t.detach()
	}
}

// Keep takes a copy of the memory that an envelope from an [Event] has borrowed, so that it can
// outlast its ticket.
func (s *Session) Keep(e *Envelope) {
	if t := e.Ticket; t != nil {
		t.copyOutOf(&e.Tail, s.work)
		t.detach()
	}
}

// remove drops a message that waits in a flow.
func (s *Sender) remove(e *Envelope) {
	if f := e.flow; f.begun && f.head() == e {
		s.writer.abandon(f)
	}
	s.queue.remove(e)
	s.finish(e)
}

// DropStream drops what waits in a stream's flow, and all that comes to it later.
func (s *Sender) DropStream(now Time, f *Flow) {
	f.dropped = true
	s.sort(now)
	for e := range f.envelopes.All {
		s.remove(e)
	}
}

// DropAnswer drops the answer to one of the peer's calls, and the rest of its stream, as far as
// they have yet to be written.
func (s *Sender) DropAnswer(now Time, tid uint64) {
	s.sort(now)
	switch e := s.queue.answers[tid]; {
	case e == nil:
	case e.Stream != nil:
		s.DropStream(now, e.Stream)
	default:
		s.remove(e)
	}
}

// DropEnded drops the answers whose callers' deadlines have passed, and what a lossless session
// still keeps of streams that have ended.
func (s *Sender) DropEnded(now Time) {
	s.sort(now)
	for tid, e := range s.queue.answers {
		if e.expiredAnswer(now) {
			s.DropAnswer(now, tid)
		}
	}
	s.lastPerishable = 0
	for e := range s.unacked.All {
		if e.Stream != nil && e.expiredAnswer(now) {
			e.Stream.dropped = true
		}
	}
	for e := range s.unacked.All {
		switch {
		case !e.perishable():
		case e.expiredAnswer(now) || e.Stream != nil && e.Stream.dropped:
			s.unacked.Remove(&e.Node)
			s.finish(e)
		default:
			s.lastPerishable = e.Header.Seq
		}
	}
}

// HasPerishables reports whether DropEnded may find something, now or later. While there is no
// link to write them, fresh messages stay unsorted, and any of them may be an answer.
func (s *Sender) HasPerishables() bool {
	return !s.queue.fresh.Empty() || len(s.queue.answers) > 0 || s.lastPerishable > s.acked
}
