package proto

import (
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/room"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// This file counts each arriving message in the intake. A peer with ExtLevels has been
// promised its room. Any other sends as it likes, and is held back by not reading.

var errNoRoom = wire.Malformed("the peer sent a message that it had no credit for")

// admit checks a message's kind and level, and takes its room.
func (s *Session) admit(l *Link, h *wire.Header, size int) error {
	if !l.peer.Has(wire.ExtLevels) {
		return s.admitUnpromised(l, h, size)
	}
	if !h.Kind.Known() || h.Level >= wire.Levels || h.Kind.InCall() != (h.Level == wire.LevelAnswer) {
		return wire.Malformed("a message has the unknown kind %d, at level %d", h.Kind, uint8(h.Level))
	}
	if !room.One(size).Within(s.intake.Promised(h.Level)) {
		return errNoRoom
	}
	s.intake.Take(h.Level, room.One(size))
	return nil
}

func (s *Session) admitUnpromised(l *Link, h *wire.Header, size int) error {
	if !l.peer.Has(wire.ExtCalls) {
		h.Kind = wire.KindPlain
	} else if h.Kind.NeedsLevels() {
		return wire.Malformed("a message has the unknown kind %d", h.Kind)
	}
	if l.peer.Has(wire.ExtCredits) && !h.Kind.IsAnswer() {
		if !loadOf(s.config.Window).Admits(s.credit.held(), size) {
			return errNoRoom
		}
		s.credit.received = s.credit.received.Plus(room.One(size))
	}
	if !l.admitted {
		l.moveAdmission(s.intake, s.levelFor(l, h))
	}
	h.Level = l.admittedAt
	s.intake.Take(h.Level, room.One(size))
	l.cancelAdmission(s.intake)
	return nil
}

// cancelAdmission gives back what is left of the room that was set aside for a payload.
func (l *Link) cancelAdmission(intake *room.Intake) {
	if l.admitted {
		l.admitted = false
		intake.Return(l.admittedAt, intake.Promised(l.admittedAt))
	}
}

// levelFor picks the room for a message that names none.
func (s *Session) levelFor(l *Link, h *wire.Header) wire.Level {
	marked := l.peer.Has(wire.ExtCalls)
	if marked && h.Kind.IsAnswer() || !marked && h.TID > wire.FirstCallTID && s.calling() {
		return wire.LevelAnswer
	}
	return s.unpromisedLevel()
}

// unpromisedLevel is the room for such a peer's requests. The replies to our calls may lie
// behind them, so then they must not wait for the room that those calls are to free.
func (s *Session) unpromisedLevel() wire.Level {
	if s.calling() {
		return wire.LevelReserve
	}
	return wire.LevelOrdinary
}

// needMemory deals with a decoder that asks for a payload's memory.
func (s *Session) needMemory(l *Link) (Step, error) {
	d := &l.dec
	h, size := &d.message.Header, d.neededFor()
	switch {
	case !l.peer.Has(wire.ExtLevels):
		return s.needUnpromised(l, size), nil
	case h.Kind == wire.KindFragment:
		placed, err := l.placeFragment(size)
		if placed {
			return carryOn, nil
		}
		return NeedMemory, err
	case h.Level >= wire.Levels || size > s.intake.Promised(h.Level).Bytes:
		return Failed, errNoRoom
	}
	return NeedMemory, nil
}

func (s *Session) needUnpromised(l *Link, size int) Step {
	if !l.admitted {
		l.moveAdmission(s.intake, s.levelFor(l, &l.dec.message.Header))
	}
	if !s.intake.Admit(l.admittedAt, size) {
		return NeedRoom
	}
	l.admitted = true
	return NeedMemory
}

// moveAdmission stops waiting at one level, to try another.
func (l *Link) moveAdmission(intake *room.Intake, to wire.Level) {
	if l.admittedAt != to {
		intake.Forget(l.admittedAt)
		l.admittedAt = to
	}
}

// Full reports whether the driver should stop reading until the intake changes, because a
// peer that is promised nothing has sent too many small messages.
func (s *Session) Full() bool { return !s.peer.Has(wire.ExtLevels) && s.full() }

func (s *Session) full() bool {
	if s.state != Open {
		return false
	}
	l := s.link
	if l.dec.waitsForMemory() || l.admitted {
		return false // That payload asks for its own room.
	}
	if l.admittedAt != wire.LevelAnswer {
		l.moveAdmission(s.intake, s.unpromisedLevel())
	}
	return !s.intake.Covers(l.admittedAt, !l.peer.Has(wire.ExtCredits))
}

// clearBundle reports whether admit would have no objection to any message of a bundle,
// and picks their level.
func (s *Session) clearBundle(l *Link, b *wire.Bundle) bool {
	load := loadOf(b.Load)
	if l.peer.Has(wire.ExtLevels) {
		return b.Level < wire.Levels && b.Level != wire.LevelAnswer && load.Within(s.intake.Promised(b.Level))
	}
	b.Level = s.unpromisedLevel()
	return l.peer.Has(wire.ExtCalls) && s.credit.held().Plus(load).Within(loadOf(s.config.Window))
}
