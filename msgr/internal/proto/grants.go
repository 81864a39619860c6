package proto

import (
	"math"
	"time"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/fairq"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/room"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// This file is the flow control of ExtLevels: nothing is sent that the receiver has not
// promised room for, so a socket can always be read.
//
//	sender                              receiver
//	       ◀── grant, at each level ──           as the link opens
//	       ── messages ──────────────▶
//	       ◀───────────────── grant ──           as they are released
//	       ── ask, backlog ──────────▶           if the next one does not fit
//	       ◀──── full, and then grant ──         or at once, a grant
//	       ── return ────────────────▶           what went unused for a while
//
// Promises end with their link. So what the next link must repeat is queued again, and
// takes new room and new numbers.

// returnInterval is how long a sender keeps room that it does not use.
const returnInterval = time.Second

// grants is the room that a link's peer has promised us.
type grants struct {
	levels [wire.Levels]grant
	// standing is what the peer gives each level for nothing. More than that is leased
	// from its budget, so we return it if we do not use it.
	standing room.Load
	// returnAt is when to look for room to give back, or Never. returnDue says that it has come.
	returnAt  Time
	returnDue bool
	// awaited is set until the peer's first Room frame.
	awaited bool
	// wanted has the levels at which a message waits, and asked those of which the peer knows.
	// At those in full it has said that it has no room yet.
	wanted, asked, full room.LevelSet
}

type grant struct {
	// left is what may still be sent, and used what has been since the last return.
	left, used room.Load
	// want is the size of the waiting message whose turn comes first, and asked the size
	// that the peer knows.
	want, asked uint32
}

const notAsked = math.MaxUint32

// offers is what we have yet to tell a link's peer about our own room.
type offers struct {
	grants [wire.Levels]room.Load
	// granted has the levels with a grant, and full those that have none to give.
	granted, full room.LevelSet
}

func (g *grants) spend(level wire.Level, l room.Load) {
	at := &g.levels[level]
	at.left, at.used = at.left.Minus(l), at.used.Plus(l)
}

// want notes a message that has no room. Turns has those of the others that have been noted.
func (g *grants) want(level wire.Level, size int, turn fairq.Stamp, turns *[wire.Levels]fairq.Stamp) {
	if !g.wanted.Has(level) || turn.Before(turns[level]) {
		g.levels[level].want, turns[level] = uint32(size), turn
		g.wanted.Add(level)
	}
}

// Review brings the intake up to date with what has been released and asked for. Call it
// before [Link.Fill], and also when there is no link, or it cannot write.
func (s *Session) Review(now Time) {
	if s.intake.Due() != 0 {
		s.review(now)
	}
}

func (s *Session) review(now Time) {
	if s.state != Open || !s.peer.Has(wire.ExtLevels) {
		s.intake.TrimChanged()
		return
	}
	o := &s.link.offers
	for due := s.intake.Due(); due != 0; {
		level := due.Pop()
		grant, full := s.intake.Review(level, now)
		if full {
			o.full.Add(level)
			s.HeldBack++
		} else if !grant.IsZero() {
			o.grants[level] = o.grants[level].Plus(grant)
			o.granted.Add(level)
			o.full.Remove(level)
		}
	}
}

func (l *Link) roomNotesDue() bool {
	return l.offers.granted|l.offers.full|l.grants.wanted|l.grants.asked != 0 || l.grants.returnDue || l.pacer.notesDue()
}

func note(op wire.Op, level wire.Level, l room.Load) wire.Note {
	return wire.Note{Op: op, Level: level, Bytes: uint64(l.Bytes), Messages: uint32(l.Messages)}
}

func (s *Session) writeRoom(now Time, l *Link) {
	notes := l.offers.appendNotes(s.work.notes[:0])
	notes = l.grants.appendAsks(notes, &s.queue)
	if l.grants.returnDue {
		notes = l.grants.appendReturns(notes, now)
	}
	s.work.notes = l.pacer.appendNotes(notes, now)
	if len(s.work.notes) > 0 {
		l.enc.control(wire.TagRoom, s.work.notes)
	}
}

func (o *offers) appendNotes(b []byte) []byte {
	for o.granted != 0 {
		level := o.granted.Pop()
		b = note(wire.OpGrant, level, o.grants[level]).Append(b)
		o.grants[level] = room.Load{}
	}
	for o.full != 0 {
		b = note(wire.OpFull, o.full.Pop(), room.Load{}).Append(b)
	}
	return b
}

func (g *grants) appendAsks(b []byte, q *sendQueue) []byte {
	for levels := g.wanted | g.asked; levels != 0; {
		level := levels.Pop()
		switch at := &g.levels[level]; {
		case !g.wanted.Has(level):
			b = note(wire.OpForget, level, room.Load{}).Append(b)
		case !g.asked.Has(level) || at.asked != at.want:
			at.asked = at.want
			b = note(wire.OpAsk, level, room.One(int(at.want))).Append(b)
			b = note(wire.OpBacklog, level, q.backlog(level)).Append(b)
		}
	}
	g.asked = g.wanted
	return b
}

// appendReturns gives back the room that is more than twice what was used of late.
func (g *grants) appendReturns(b []byte, now Time) []byte {
	g.returnDue = false
	for level := range wire.Level(wire.Levels) {
		at := &g.levels[level]
		spare := at.left.Minus(g.standing.Max(at.used.Plus(at.used))).Max(room.Load{})
		if !spare.IsZero() && !g.wanted.Has(level) {
			at.left = at.left.Minus(spare)
			b = note(wire.OpReturn, level, spare).Append(b)
		}
		at.used = room.Load{}
		g.planReturn(at, now)
	}
	return b
}

func (g *grants) planReturn(at *grant, now Time) {
	if g.returnAt == Never && !at.left.Within(g.standing) {
		g.returnAt = now + returnInterval
	}
}

func (s *Session) receiveRoom(now Time, l *Link, notes []byte) (err error) {
	if l.grants.awaited {
		l.grants.awaited = false
		s.queueAgain(now)
	}
	for len(notes) > 0 && err == nil {
		var n wire.Note
		if n, notes, err = wire.ParseNote(notes); err == nil {
			err = s.receiveNote(now, l, n)
		}
	}
	return err
}

func (s *Session) receiveNote(now Time, l *Link, n wire.Note) error {
	load, g := room.Load{Bytes: int(n.Bytes), Messages: int(n.Messages)}, &l.grants
	switch at := &g.levels[n.Level]; n.Op {
	case wire.OpGrant:
		at.left = at.left.Plus(load)
		g.full.Remove(n.Level)
		if at.left.Bytes > 2*room.MaxBytes || at.left.Messages > 2*room.MaxMessages {
			return wire.Malformed("the peer promises room for %d messages of %d bytes", at.left.Messages, at.left.Bytes)
		}
		at.asked = notAsked // If this is not enough, ask again.
		g.wanted.Remove(n.Level)
		g.planReturn(at, now)
	case wire.OpFull:
		if n.Level == wire.LevelReserve {
			s.refuseReserve(l)
		} else {
			g.full.Add(n.Level)
		}
	case wire.OpAsk:
		if load.Bytes > s.config.MaxMessage {
			return l.dec.tooLarge(load.Bytes)
		}
		s.intake.Ask(n.Level, load.Bytes)
	case wire.OpBacklog:
		s.intake.Hint(n.Level, load)
	case wire.OpForget:
		s.intake.Forget(n.Level)
	case wire.OpReturn:
		if !load.Within(s.intake.Promised(n.Level)) {
			return wire.Malformed("the peer returns room that it was never promised")
		}
		s.intake.Return(n.Level, load)
	case wire.OpMark:
		l.pacer.echo = n.Bytes
	case wire.OpEcho:
		return l.pacer.echoed(now, n.Bytes)
	}
	return nil
}

// refuseReserve gives up the calls that are nested too deeply to wait for the room that
// the peer lacks.
func (s *Session) refuseReserve(l *Link) {
	l.grants.asked.Remove(wire.LevelReserve)
	l.grants.wanted.Remove(wire.LevelReserve)
	var refused []*Envelope
	for i := len(s.queue.lanes) - 1; i >= 0; i-- {
		ln := &s.queue.lanes[i]
		if ln.key.level != wire.LevelReserve || ln.transfer.begun {
			continue
		}
		if first, _ := s.candidate(l, ln); first != nil && !s.hasRoom(l, first.head(), wire.LevelReserve) {
			refused = append(refused, s.queue.pop(ln).Messages()...)
		}
	}
	if len(refused) > 0 {
		s.emit(Event{Kind: Overloaded, Unacked: refused})
	}
}

// queueAgain puts back what the peer has not received. That is safe only now that the peer
// has spoken on this link: so it has left the last one, and its count is final.
func (s *Session) queueAgain(now Time) {
	again := s.takeUnacked()
	s.Replayed += uint64(len(again))
	s.outSeq, s.askedAck = s.acked, 0
	s.queue.sort(now)
	for i := len(again) - 1; i >= 0; i-- {
		again[i].Header.Seq = 0
		s.queue.putBack(now, again[i])
	}
}
