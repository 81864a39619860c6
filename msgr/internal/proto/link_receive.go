package proto

import (
	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// This file is a link's way in: bytes go to it, and it says what it needs next.

// A Step is what a link needs from its driver next.
type Step uint8

const (
	// NeedInput asks for more bytes: into [Link.Bulk] if that is not empty,
	// and otherwise through Receive.
	NeedInput Step = iota
	// NeedAuth asks for [Link.AuthStep] to be run, and given to [Link.AnswerAuth].
	NeedAuth
	// NeedSession asks for an accepted link to be given to [Session.Accept],
	// or for [SessionRequest.NoSession].
	NeedSession
	// NeedMemory asks for [Receiver.Need] to be met, at once.
	NeedMemory
	// NeedRoom says that the socket must not be read until the intake has changed. It
	// comes only with Ceph.
	NeedRoom
	// GotMessage says that there is a [Link.Message].
	GotMessage
	// Changed says that the session may have events.
	Changed
	// Failed says that the link is over, for the reason in [Link.Err].
	Failed

	carryOn // never returned
)

// Receive takes bytes from the socket, up to the first thing that needs the
// driver, and returns how many it used. Call it again with the rest, even if
// that is nothing, until it says NeedInput.
func (l *Link) Receive(now Time, b []byte) (n int, step Step) {
	var err error
	switch d := &l.dec; {
	case l.phase != phaseOpen:
		return l.receiveAny(now, b)
	case d.bundle.Left() > 0:
		d.nextBundled()
		step, err = l.session.receiveMessage(now)
	case len(b) == 0 && d.between():
		return 0, NeedInput
	default:
		if n = d.takeWhole(b); n == 0 {
			return l.receiveAny(now, b)
		}
		l.liveness.heard(now, n)
		step, err = l.session.receive(now, l)
	}
	if err != nil {
		l.Fail(now, err)
		return n, Failed
	}
	if step == carryOn {
		step = Changed
	}
	return n, step
}

// Unread returns how many bytes the link has taken whose messages it has yet to deliver.
func (l *Link) Unread() int { return l.dec.bundle.Left() }

// Drained reports whether the link is open and between frames, so that without more bytes
// Receive would only ask for some.
func (l *Link) Drained() bool { return l.phase == phaseOpen && l.Unread() == 0 && l.dec.between() }

func (l *Link) receiveAny(now Time, b []byte) (n int, step Step) {
	l.dec.input.in = b
	for step = carryOn; step == carryOn; {
		switch l.phase {
		case phaseOpen:
			step = l.stepOpen(now)
		case phaseFailed:
			step = Failed
		default:
			step = l.handshake.step(now)
		}
	}
	if n = len(b) - len(l.dec.input.in); n > 0 {
		l.liveness.heard(now, n)
	}
	l.dec.input.in = nil
	return n, step
}

func (l *Link) stepOpen(now Time) (step Step) {
	result, err := decodedFrame, error(nil)
	if l.Unread() == 0 {
		result, err = l.dec.next()
	}
	switch {
	case err != nil:
	case l.Unread() > 0:
		l.dec.nextBundled()
		step, err = l.session.receiveMessage(now)
	case result == decodedNothing:
		step = NeedInput
	case result == decodedAborted:
		step = carryOn
		l.session.Receiver.pauses.cancel()
	case result == decodedNeed:
		l.liveness.expectPayload(now)
		step, err = l.session.Receiver.needMemory()
	case l.dec.preamble.Tag.IsAuth() && l.renewal.possible():
		step, err = l.renewal.receive(now)
	default:
		if l.dec.preamble.Tag == wire.TagBegin {
			l.liveness.expectPayload(now)
		}
		step, err = l.session.receive(now, l)
	}
	if err != nil {
		l.Fail(now, err)
		return Failed
	}
	return step
}

// Message returns the message that Receive has just announced. The driver takes over its Body
// and Landed, or else releases it.
func (l *Link) Message() *Incoming { return &l.dec.message }

// Bulk returns the buffer that the next bytes belong in, if there is one. It is
// borrowed. Report what is put there with [Link.Filled].
func (l *Link) Bulk() chunkpool.Buf {
	if l.dec.stage != stageBody {
		return chunkpool.Buf{}
	}
	return l.dec.body.Slice(l.dec.filled, l.dec.bodySize)
}

// Filled says that the first n bytes of [Link.Bulk] have been filled.
func (l *Link) Filled(now Time, n int) {
	if n > 0 {
		l.dec.advance(n)
		l.liveness.heard(now, n)
	}
}
