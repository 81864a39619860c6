package proto

import (
	"cmp"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/fairq"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/room"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// This file is the sender's half of a link's flow control. No one-way message or request is sent
// that the receiver has not promised room for, so a socket can always be read.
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

// grants is the room that a link's peer has promised us.
type grants struct {
	levels [wire.Levels]room.Credit
	// awaited is set until the peer's first notes.
	awaited bool
	// returnAt is when to look for room to give back, or zero. returnDue says that it has come.
	returnAt  Time
	returnDue bool
	// asked has the levels at which the peer knows that a message waits, and asks says which.
	// At those in full it has said that it has no room yet.
	asked, full room.LevelSet
	asks        *[wire.Levels]ask
	// reserved has the levels whose room may be for the message that asked, and no other.
	reserved room.LevelSet
}

// An ask is for the first message of a flow.
//
// Other flows go on spending while the answer is on its way, and could leave each grant a
// little short for ever. So once enough has been granted, they wait until it has begun.
type ask struct {
	flow     *Flow
	position position
	// size is the message's, and lacks how much of that has yet to be granted.
	size, lacks int
	// answered says that a grant has come since.
	answered bool
}

// waiting returns the message, or nil if it has begun or gone.
func (a *ask) waiting() *Envelope {
	if e := a.flow.head(); e != nil && e.position == a.position && !a.flow.begun {
		return e
	}
	return nil
}

// reservedFor returns the one message that may spend a level's room, or nil if any may.
func (g *grants) reservedFor(level wire.Level) (e *Envelope) {
	if g.reserved.Has(level) {
		if e = g.asks[level].waiting(); e == nil {
			g.reserved.Remove(level)
		}
	}
	return e
}

func (g *grants) fits(e *Envelope, level wire.Level) bool {
	return g.levels[level].Fits(e.Size()) && (g.reserved == 0 || cmp.Or(g.reservedFor(level), e) == e)
}

func note(op wire.Op, level wire.Level, l room.Load) wire.Note {
	return wire.Note{Op: op, Level: level, Bytes: uint64(l.Bytes), Messages: uint32(l.Messages)}
}

// fullAbove reports whether the peer lacks room for a shallower level, of the same urgency.
func (g *grants) fullAbove(level wire.Level) bool {
	for up := range wire.Level(level.Depth()) {
		if g.full.Has(level - 1 - up) {
			return true
		}
	}
	return false
}

func (g *grants) grant(now Time, level wire.Level, l room.Load) error {
	if !g.levels[level].Grant(l) {
		return wire.Malformed("the peer promises room for %+v", g.levels[level].Left())
	}
	g.full.Remove(level)
	if g.asked.Has(level) {
		a := &g.asks[level]
		// A one-way message that asks at a nested call's level would wait for ever if that call were withdrawn.
		if a.answered, a.lacks = true, a.lacks-l.Bytes; a.lacks <= 0 && a.flow.head() != nil && a.flow.head().Header.Level == level {
			g.reserved.Add(level)
		}
	}
	g.planReturn(now, level)
	return nil
}

func (g *grants) planReturn(now Time, level wire.Level) {
	if g.returnAt == 0 && !g.levels[level].Left().Within(room.Standing) {
		g.returnAt = now + room.ReturnInterval
	}
}

// appendReturns gives back the room that has gone unused. The standing room costs the peer nothing.
func (g *grants) appendReturns(b []byte, now Time) []byte {
	g.returnDue = false
	for level := range wire.Levels {
		if !g.asked.Has(level) && g.reservedFor(level) == nil {
			if spare := g.levels[level].Unused(room.Standing); !spare.IsZero() {
				b = note(wire.OpReturn, level, spare).Append(b)
			}
		}
		g.planReturn(now, level)
	}
	return b
}

// firstsInWant returns, for each level, the flow whose turn comes first among those that have no room there.
func (w *writer) firstsInWant() (firsts [wire.Levels]*Flow, wanted room.LevelSet) {
	var turns [wire.Levels]*fairq.Turn[*Flow]
	for _, waiting := range w.queue.shared {
		if !waiting.needsRoom() || waiting.envelopes.Empty() {
			continue
		}
		f, level := w.mover(waiting)
		if f == nil || !w.lacksRoom(f, level) || cmp.Or(w.grants.reservedFor(level), f.head()) != f.head() {
			continue
		}
		if turns[level] == nil || waiting.turn.Before(turns[level]) {
			firsts[level], turns[level] = f, &waiting.turn
			wanted.Add(level)
		}
	}
	return firsts, wanted
}

// appendAsks tells the peer what has changed of the messages that wait for room.
func (w *writer) appendAsks(b []byte) []byte {
	g := &w.grants
	firsts, wanted := w.firstsInWant()
	if g.asks == nil && wanted != 0 {
		g.asks = new([wire.Levels]ask)
	}
	for level := range (g.asked &^ wanted).All {
		if !g.asks[level].answered || g.full.Has(level) {
			b = note(wire.OpForget, level, room.Load{}).Append(b)
		}
	}
	for level := range wanted.All {
		a, f := &g.asks[level], firsts[level]
		size := f.head().Size()
		if !g.asked.Has(level) || a.answered || a.size != size {
			a.size, a.lacks, a.answered = size, size-g.levels[level].Left().Bytes, false
			b = note(wire.OpAsk, level, room.One(size)).Append(b)
			b = note(wire.OpBacklog, level, w.queue.backlog(level)).Append(b)
		}
		a.flow, a.position = f, f.head().position
	}
	g.asked, g.full = wanted, g.full&wanted
	return b
}

// appendNotes adds what the writer has to say.
func (w *writer) appendNotes(b []byte, now Time) []byte {
	if !w.grants.awaited && (w.grants.asked != 0 || !w.queue.flows.Empty()) {
		b = w.appendAsks(b)
	}
	if w.grants.returnDue {
		b = w.grants.appendReturns(b, now)
	}
	return w.pacer.appendMark(b, now)
}

// full takes the peer's word that it has no room yet.
func (w *writer) full(level wire.Level) {
	if level.Depth() < wire.Deepest {
		if w.grants.asked.Has(level) {
			w.grants.full.Add(level)
		}
		return
	}
	// These are nested too deeply to wait.
	w.grants.asked.Remove(level)
	for _, calls := range w.queue.shared {
		if calls.key.class != requestFlow || calls.key.level != level || calls.envelopes.Empty() || calls.begun {
			continue
		}
		if f, _ := w.mover(calls); f != nil && !w.hasRoom(f.head(), level) {
			e := calls.head()
			w.queue.remove(e)
			w.sender.refuse(e, ErrTooDeep)
		}
	}
}
