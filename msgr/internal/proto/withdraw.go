package proto

import (
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/fairq"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// This file takes back what nobody waits for any more: a request, or its answer.
// The link and the other messages are unharmed.

// A withdrawal is a request that was written with a number of at most upTo.
type withdrawal struct {
	tid  uint64
	upTo wire.Seq
}

// WithdrawRequest sees that a call's request is never written, or never again, as far as the
// peer allows. It reports whether the peer certainly has not received it. The loan is
// the call's, or nil.
func (s *Session) WithdrawRequest(now Time, tid uint64, loan *Loan) (unsent bool) {
	s.queue.sort(now)
	for i := range s.queue.lanes {
		if ln := &s.queue.lanes[i]; !ln.key.oneWay && ln.key.level != wire.LevelAnswer && s.removeRequest(ln, tid) {
			return true
		}
	}
	// Any other peer needs every number to be replayed.
	if s.peer.Has(wire.ExtLevels) && !s.unacked.Empty() {
		for len(s.withdrawn) > 0 && s.withdrawn[0].upTo <= s.acked {
			s.withdrawn = s.withdrawn[1:]
		}
		s.withdrawn = append(s.withdrawn, withdrawal{tid, s.outSeq})
		if loan != nil && loan.request != nil {
			loan.request.spent = true
		}
	}
	return false
}

func (f *flow) takeWithdrawn() map[uint64]bool {
	tids := make(map[uint64]bool, len(f.withdrawn))
	for _, w := range f.withdrawn {
		tids[w.tid] = true
	}
	f.withdrawn = nil
	return tids
}

// removeRequest looks in a lane of calls. Their TIDs rise along it, so a call that has been
// written, or is the oldest, is dealt with at its head.
func (s *Session) removeRequest(ln *lane, tid uint64) (found bool) {
	var prev *fairq.Node[*Envelope]
	n := ln.envelopes.Peek()
	for n.Next() != nil && n.Next().Item.firstTID() <= tid {
		prev, n = n, n.Next()
	}
	switch e := n.Item; {
	case e.firstTID() > tid:
	case e.bundled > 1:
		if one := e.cutOut(tid); one != nil {
			ln.load = ln.load.Minus(one.Load())
			s.finish(one)
			return true
		}
	case e.firstTID() == tid:
		s.remove(ln, prev, e)
		return true
	}
	return false
}

// WithdrawAnswer drops the reply to one of the peer's calls, and the messages of its stream,
// as far as they have yet to be written. It leaves those that are small enough to be bundled.
func (s *Session) WithdrawAnswer(now Time, tid uint64, priority uint8) {
	s.queue.sort(now)
	key := laneKey{priority: priority, level: wire.LevelAnswer}
	var prev *fairq.Node[*Envelope]
	for ln := s.queue.find(key); ln != nil; {
		n := ln.envelopes.Peek()
		if prev != nil {
			n = prev.Next()
		}
		if n == nil {
			return
		}
		e := n.Item
		kind := e.Header.Kind.Base()
		if e.bundled > 0 || e.Header.TID != tid || kind != wire.KindReply && kind != wire.KindHandlerData {
			prev = n
			continue
		}
		s.remove(ln, prev, e)
		if kind == wire.KindReply {
			return
		}
		ln = s.queue.find(key)
	}
}

// remove takes out the envelope that follows prev, or else the lane's first.
func (s *Session) remove(ln *lane, prev *fairq.Node[*Envelope], e *Envelope) {
	if prev != nil {
		ln.envelopes.RemoveAfter(prev)
		ln.load = ln.load.Minus(e.Load())
	} else {
		if ln.transfer.begun && s.state == Open {
			s.link.abandoned = append(s.link.abandoned, ln.transfer.id)
		}
		s.queue.pop(ln)
	}
	s.finish(e)
}
