package proto

import (
	"math"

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
	// asked has the levels at which the peer knows that a message waits, and askedFor its size.
	// At those in full it has said that it has no room yet.
	asked, full room.LevelSet
	askedFor    [wire.Levels]uint32
}

// askAgain is no message's size.
const askAgain = math.MaxUint32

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
	g.askedFor[level] = askAgain // If this is not enough.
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
		if !g.asked.Has(level) {
			if spare := g.levels[level].Unused(room.Standing); !spare.IsZero() {
				b = note(wire.OpReturn, level, spare).Append(b)
			}
		}
		g.planReturn(now, level)
	}
	return b
}

// appendAsks tells the peer, for each level, of the message whose turn comes first among those
// that have no room there.
func (w *writer) appendAsks(b []byte) []byte {
	g := &w.grants
	var wanted room.LevelSet
	var firsts [wire.Levels]struct {
		turn *fairq.Turn[*Flow]
		size uint32
	}
	for _, waiting := range w.queue.shared {
		if !waiting.needsRoom() || waiting.envelopes.Empty() {
			continue
		}
		f, level := w.mover(waiting)
		if first := &firsts[level]; f != nil && !f.begun && !w.hasRoom(f.head(), level) && f.head().Size() <= w.maxMessage &&
			(first.turn == nil || waiting.turn.Before(first.turn)) {
			first.turn, first.size = &waiting.turn, uint32(f.head().Size())
			wanted.Add(level)
		}
	}
	for level := range (wanted | g.asked).All {
		switch size := firsts[level].size; {
		case !wanted.Has(level) && g.askedFor[level] == askAgain: // It has been met.
		case !wanted.Has(level):
			g.full.Remove(level)
			b = note(wire.OpForget, level, room.Load{}).Append(b)
		case !g.asked.Has(level) || g.askedFor[level] != size:
			g.askedFor[level] = size
			b = note(wire.OpAsk, level, room.One(int(size))).Append(b)
			b = note(wire.OpBacklog, level, w.queue.backlog(level)).Append(b)
		}
	}
	g.asked = wanted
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
