package proto

import (
	"crypto/hmac"
	"errors"
	"fmt"
	"slices"
	"syscall"
	"time"

	"github.com/asyncmsgr/asyncmsgr/internal/errno"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// This file makes an open link authenticate again, while its messages flow.
//
//	dialler                      acceptor
//	        ── due ───────────▶            if it is the dialler's age that is up
//	        ◀───────────── due ──
//	        ◀─ the method's frames ─▶      as in the handshake, under the old keys
//	        ◀────────── AUTH_DONE ──
//	        ◀───── AUTH_SIGNATURE ──       the last frame under the old keys,
//	        ── AUTH_SIGNATURE ────▶        each way
//
// The method, the mode and the identity must stay as they were. Meanwhile the link
// has a handshake again, for the method's steps.

// renewalDue is the frame that asks for a renewal.
var renewalDue = wire.AuthBadMethod{Result: -int32(errno.ToWire(syscall.ESTALE))}

// maxUnsent is more frames than a peer that reads can make us queue.
const maxUnsent = 8

var errTooOld = errors.New("the socket has reached its greatest age, and the peer can authenticate only on a new one")

type renewalStep uint8

const (
	renewalIdle       renewalStep = iota
	renewalAsked                  // a dialler waits for the acceptor's due
	renewalExchanging             // the method is at work
	renewalSigned                 // we wait for the peer's signature
)

// A renewal is an open link's progress towards fresh keys.
type renewal struct {
	step renewalStep
	// deadline is when an idle renewal begins, or any other has failed.
	deadline Time
	// unsent are the frames that wait for a gap between messages.
	unsent []wire.Control
	// The ciphers that take over after each signature. They are nil in crc mode.
	sealer, opener *blockCipher
}

// Renewing reports whether the link is open, and authenticating again.
func (l *Link) Renewing() bool { return l.phase == phaseOpen && l.shake != nil }

// scheduleRenewal follows each authentication. A renewal begins at half the
// greatest age, and so has the other half.
func (l *Link) scheduleRenewal(now Time) {
	r, age := &l.renewal, l.config.MaxAuthAge
	switch r.step = renewalIdle; {
	case age == 0 || l.peer.Method == 0: // A link to ourselves has no method.
		r.deadline = Never
	case l.peer.Has(wire.ExtRenewal):
		r.deadline = now + age/2
	default:
		r.deadline = now + age
	}
}

func (l *Link) expireRenewal(now Time) {
	switch {
	case !l.peer.Has(wire.ExtRenewal):
		l.Fail(now, errTooOld)
	case l.renewal.step != renewalIdle:
		l.Fail(now, fmt.Errorf("%w: it did not authenticate again in time", ErrUnresponsive))
	default:
		l.beginRenewal(now)
		l.sendAuth(&renewalDue)
	}
}

func (c *Config) renewalTime() time.Duration { return max(c.MaxAuthAge/2, c.HandshakeTimeout) }

// excuseRenewal gives a renewal in progress back the time of a pause of our own.
func (l *Link) excuseRenewal(now Time, pause time.Duration) {
	if r := &l.renewal; r.step != renewalIdle {
		r.deadline = min(r.deadline+pause, now+l.config.renewalTime())
	}
}

func (l *Link) beginRenewal(now Time) {
	r := &l.renewal
	r.step, r.deadline = renewalExchanging, now+l.config.renewalTime()
	if l.dialled {
		r.step = renewalAsked
	}
	l.shake = &handshake{signed: true}
}

// receiveRenewal handles a frame of authentication on an open link.
func (l *Link) receiveRenewal(now Time) (Step, error) {
	frame, err := wire.ParseControl(l.dec.preamble.Tag, slices.Clone(l.dec.control))
	if err == nil {
		err = l.handleRenewal(now, frame)
	}
	if l.shake != nil && l.shake.authStep != nil {
		return NeedAuth, err
	}
	return carryOn, err
}

func (l *Link) handleRenewal(now Time, frame wire.Control) error {
	r := &l.renewal
	if len(r.unsent) > maxUnsent {
		return wire.Malformed("the peer goes on authenticating, and does not read our answers")
	}
	if f, ok := frame.(*wire.AuthBadMethod); ok && f.Result == renewalDue.Result {
		l.handleDue(now)
		return nil
	}
	if r.step == renewalSigned {
		return l.finishRenewal(now, frame)
	}
	if r.step != renewalExchanging {
		return l.unexpected(wire.TagOf(frame))
	}
	if l.shake.frames++; l.shake.frames > maxHandshakeFrames {
		return wire.Malformed("a renewal has gone on for more than %d frames", maxHandshakeFrames)
	}
	if l.dialled {
		return l.handleAuthReply(frame)
	}
	if f, ok := frame.(*wire.AuthRequest); ok && (f.Method != l.peer.Method || !slices.Equal(f.Modes, []wire.Mode{l.peer.Mode})) {
		return fmt.Errorf("%w: the peer asks to go on with %v in modes %v", ErrAuth, f.Method, f.Modes)
	}
	return l.handleAuthRequest(frame)
}

// handleDue ignores a request that has crossed with the renewal that it asks for.
func (l *Link) handleDue(now Time) {
	r := &l.renewal
	idle := r.step == renewalIdle
	if idle {
		l.beginRenewal(now)
	}
	switch {
	case r.step == renewalAsked:
		r.step = renewalExchanging
		l.shake.tried = len(l.config.Methods) // No other is to be tried.
		l.shake.method = &Method{ID: l.peer.Method, Modes: []wire.Mode{l.peer.Mode}}
		l.shake.authStep = &AuthStep{Method: l.peer.Method, Begin: true}
	case idle:
		l.sendAuth(&renewalDue)
	}
}

// signRenewal is finishAuth for an open link.
func (l *Link) signRenewal(a AuthAnswer) (err error) {
	r := &l.renewal
	if a.Identity != l.peer.Identity {
		return fmt.Errorf("%w: the session is with %q, which now authenticates as %q", ErrAuth, l.peer.Identity, a.Identity)
	}
	if r.sealer, r.opener, err = l.ciphers(a.Secret); err != nil {
		return err
	}
	ours, theirs := "renewed by the acceptor", "renewed by the dialler"
	if l.dialled {
		ours, theirs = theirs, ours
	}
	r.step, l.shake.expected = renewalSigned, sign(a.SessionKey, []byte(theirs))
	l.sendAuth(&wire.AuthSignature{Sum: sign(a.SessionKey, []byte(ours))})
	return nil
}

func (l *Link) finishRenewal(now Time, frame wire.Control) error {
	signature, ok := frame.(*wire.AuthSignature)
	if !ok {
		return l.unexpected(wire.TagOf(frame))
	}
	if !hmac.Equal(signature.Sum[:], l.shake.expected[:]) {
		return fmt.Errorf("%w: the renewal's signature is wrong", ErrAuth)
	}
	l.dec.cipher, l.shake = l.renewal.opener, nil
	l.scheduleRenewal(now)
	return nil
}

// sendAuth sends a frame of authentication: on an open link, at the next gap.
func (l *Link) sendAuth(f wire.Control) {
	if l.phase == phaseOpen {
		l.renewal.unsent = append(l.renewal.unsent, f)
	} else {
		l.send(f)
	}
}

// writeRenewal writes the frames that wait, and reports whether it could. It ends
// the message in progress first, so that a run of long ones cannot starve them.
func (l *Link) writeRenewal() bool {
	r := &l.renewal
	if l.enc.midFrame() && l.enc.size() < outLimit {
		l.enc.continueTail()
	}
	if l.enc.midFrame() {
		return false
	}
	for _, f := range r.unsent {
		if l.session.WroteAll() {
			break
		}
		l.send(f)
		if wire.TagOf(f) == wire.TagAuthSignature {
			l.enc.cipher = r.sealer
		}
	}
	r.unsent = nil
	return true
}
