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

// This file makes an open link authenticate again and change its keys, before its
// authentication is too old, the peer's credentials expire, or the key is worn.
//
//	dialler                      acceptor
//	        ── due ───────────▶            if it is the dialler that wants it
//	        ◀───────────── due ──
//	        ◀─ the method's frames ─▶      as in the handshake, under the old keys
//	        ◀────────── AUTH_DONE ──       the acceptor has the new keys
//	        ── AUTH_SIGNATURE ────▶        the last frame under the old keys,
//	        ◀───── AUTH_SIGNATURE ──       each way
//
// Neither end uses the new keys until the other has them, so messages flow however
// slow the method is. The method, the mode and the identity must stay as they were.
// Meanwhile the link has a handshake again, for the method's steps.

// renewalDue is the frame that asks for a renewal.
var renewalDue = wire.AuthBadMethod{Result: -int32(errno.ToWire(syscall.ESTALE))}

const (
	// usualAuthAge stands in for a zero Config.MaxAuthAge, if the link can renew.
	usualAuthAge = time.Hour
	// lastRenewal is the least that must be left of the peer's credentials for it to be
	// asked for newer ones.
	lastRenewal = 100 * time.Millisecond

	// A key may seal this many times Config.KeyBytes. The larger is for a lossy session
	// that cannot renew, whose calls fail with its socket.
	keyLimit, lossyKeyLimit = 5, 1024

	// maxUnsent is more frames than a peer that reads can make us queue.
	maxUnsent = 8
)

var (
	errTooOld  = errors.New("the socket has reached its greatest age, and the peer can authenticate only on a new one")
	errKeyWorn = errors.New("the socket's key has encrypted all that it safely can")
	errLapsed  = fmt.Errorf("%w: the peer's certificate or other credentials have expired", ErrAuth)
)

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
	// due is when an idle renewal begins, or any other has failed.
	due Time
	// lapse is when the peer's credentials expire. Nothing but newer ones puts it off.
	lapse Time
	// unsent are the frames that wait for a gap between messages.
	unsent    []wire.Control
	signature *wire.AuthSignature // ours
	// The ciphers that take over after each signature. They are nil in crc mode.
	sealer, opener *blockCipher
}

func (r *renewal) deadline() Time { return min(r.due, r.lapse) }

// Renewing reports whether the link is open, and authenticating again.
func (l *Link) Renewing() bool { return l.phase == phaseOpen && l.shake != nil }

func (l *Link) canRenew() bool { return !l.peer.IsCeph() }

// authAge returns how long the link's authentication holds, or zero for ever.
func (l *Link) authAge() time.Duration {
	if l.config.MaxAuthAge == 0 && l.canRenew() && l.peer.Authenticated() {
		return usualAuthAge
	}
	return l.config.MaxAuthAge
}

// scheduleRenewal follows each authentication. A renewal begins when half of its time
// has passed, and so has the other half.
func (l *Link) scheduleRenewal(now Time) {
	r, age := &l.renewal, l.authAge()
	switch r.step = renewalIdle; {
	case age == 0 || l.peer.Method == 0: // A link to ourselves has no method.
		r.due = Never
	case !l.canRenew():
		r.due = now + age
	default:
		r.due = now + min(age/2, max((r.lapse-now)/2, lastRenewal))
	}
}

func (l *Link) expireRenewal(now Time) {
	switch {
	case now >= l.renewal.lapse:
		if l.canRenew() {
			l.refuse(l.peer.Method, errno.KeyExpired)
			l.writeRenewal()
		}
		l.Fail(now, errLapsed)
	case !l.canRenew():
		l.Fail(now, errTooOld)
	case l.renewal.step != renewalIdle:
		l.Fail(now, fmt.Errorf("%w: it did not authenticate again in time", ErrUnresponsive))
	default:
		l.askForRenewal(now)
	}
}

// watchKey renews a key that has sealed its share, and ends a link whose key has
// reached the limit all the same.
func (l *Link) watchKey(now Time) {
	c, share := l.dec.cipher, l.config.KeyBytes // The decoder's is the last to change.
	if c == nil || c.key.used < share {
		return
	}
	limit := keyLimit * share
	if !l.canRenew() && !l.session.Lossless() {
		limit = lossyKeyLimit * share
	}
	switch {
	case c.key.used >= limit:
		l.Fail(now, errKeyWorn)
	case l.canRenew() && l.renewal.step == renewalIdle:
		l.askForRenewal(now)
	}
}

func (l *Link) renewalTime() time.Duration { return max(l.authAge()/2, l.config.HandshakeTimeout) }

// excuseRenewal gives a renewal in progress back the time of a pause of our own.
func (l *Link) excuseRenewal(now Time, pause time.Duration) {
	if r := &l.renewal; r.step != renewalIdle {
		r.due = min(r.due+pause, now+l.renewalTime())
	}
}

func (l *Link) askForRenewal(now Time) {
	l.beginRenewal(now)
	l.sendAuth(&renewalDue)
}

func (l *Link) beginRenewal(now Time) {
	r := &l.renewal
	r.step, r.due = renewalExchanging, now+l.renewalTime()
	if l.dialled {
		r.step = renewalAsked
	}
	l.shake = &handshake{signed: true}
}

// receiveRenewal handles a frame of authentication on an open link.
func (l *Link) receiveRenewal(now Time) (Step, error) {
	busy := l.NeedsAuth()
	frame, err := wire.ParseControl(l.dec.preamble.Tag, slices.Clone(l.dec.control))
	if err == nil {
		err = l.handleRenewal(now, frame)
	}
	if !busy && l.NeedsAuth() {
		return NeedAuth, err
	}
	return carryOn, err
}

func (l *Link) handleRenewal(now Time, frame wire.Control) error {
	r := &l.renewal
	if len(r.unsent) > maxUnsent {
		return wire.Malformed("the peer goes on authenticating, and does not read our answers")
	}
	if f, ok := frame.(*wire.AuthBadMethod); ok {
		if f.Result != renewalDue.Result {
			return refusedBy(f)
		}
		l.handleDue(now)
		return nil
	}
	if r.step == renewalSigned {
		return l.finishRenewal(now, frame)
	}
	if r.step != renewalExchanging || l.NeedsAuth() {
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
		l.shake.method = &Method{ID: l.peer.Method, Modes: []wire.Mode{l.peer.Mode}}
		l.shake.authStep = &AuthStep{Method: l.peer.Method, Begin: true}
	case idle:
		l.sendAuth(&renewalDue)
	}
}

// signRenewal is finishAuth for an open link.
func (l *Link) signRenewal(a *AuthAnswer) (err error) {
	r := &l.renewal
	if r.sealer, r.opener, err = l.ciphers(a.Secret); err != nil {
		return err
	}
	ours, theirs := "renewed by the acceptor", "renewed by the dialler"
	if l.dialled {
		ours, theirs = theirs, ours
	}
	r.step, l.shake.expected = renewalSigned, sign(a.SessionKey, []byte(theirs))
	r.signature = &wire.AuthSignature{Sum: sign(a.SessionKey, []byte(ours))}
	if l.dialled {
		l.sendAuth(r.signature)
	}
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
	if !l.dialled {
		l.sendAuth(l.renewal.signature)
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
