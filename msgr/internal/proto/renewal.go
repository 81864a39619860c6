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
	renewalRequested              // a dialler waits for the acceptor's due
	renewalExchanging             // the method is at work
	renewalSigned                 // we wait for the peer's signature
)

// A renewal is an open link's progress towards fresh keys.
type renewal struct {
	link *Link
	step renewalStep
	// due is when an idle renewal begins, or any other has failed.
	due Time
	// lapse is when the peer's credentials expire. Nothing but newer ones puts it off.
	lapse Time
	// frames counts the peer's, and unsent has ours that wait for a gap between messages.
	frames int
	unsent []wire.Control
	// Each end's signature is followed by frames under the new keys.
	ours, theirs *wire.AuthSignature
	keys         ciphers
}

func (r *renewal) deadline() Time { return min(r.due, r.lapse) }

func (r *renewal) possible() bool { return !r.link.peer.IsCeph() }

// authAge returns how long the link's authentication holds, or zero for ever.
func (r *renewal) authAge() time.Duration {
	l := r.link
	if l.config.MaxAuthAge == 0 && r.possible() && l.peer.Authenticated() {
		return usualAuthAge
	}
	return l.config.MaxAuthAge
}

// schedule follows each authentication. A renewal begins when half of its time
// has passed, and so has the other half.
func (r *renewal) schedule(now Time) {
	age := r.authAge()
	switch r.step = renewalIdle; {
	case age == 0 || r.link.peer.Method == 0: // A link to ourselves has no method.
		r.due = Never
	case !r.possible():
		r.due = now + age
	default:
		r.due = now + min(age/2, max((r.lapse-now)/2, lastRenewal))
	}
}

func (r *renewal) expire(now Time) error {
	l := r.link
	switch {
	case now >= r.lapse:
		if r.possible() {
			l.sendAuth(l.config.badMethod(l.peer.Method, errno.KeyExpired))
			r.write()
		}
		return errLapsed
	case !r.possible():
		return errTooOld
	case r.step != renewalIdle:
		return fmt.Errorf("%w: it did not authenticate again in time", ErrUnresponsive)
	}
	r.request(now)
	return nil
}

// watchKey renews a key that has sealed its share, and ends a link whose key has
// reached the limit all the same.
func (r *renewal) watchKey(now Time) {
	l := r.link
	c, share := l.dec.cipher, l.config.KeyBytes // The decoder's is the last to change.
	if c == nil || c.key.used < share {
		return
	}
	limit := keyLimit * share
	if !r.possible() && !l.session.Lossless() {
		limit = lossyKeyLimit * share
	}
	switch {
	case c.key.used >= limit:
		l.Fail(now, errKeyWorn)
	case r.possible() && r.step == renewalIdle:
		r.request(now)
	}
}

func (r *renewal) timeAllowed() time.Duration {
	return max(r.authAge()/2, r.link.config.HandshakeTimeout)
}

// excuse gives a renewal in progress back the time of a pause of our own.
func (r *renewal) excuse(now Time, pause time.Duration) {
	if r.step != renewalIdle {
		r.due = min(r.due+pause, now+r.timeAllowed())
	}
}

func (r *renewal) request(now Time) {
	r.begin(now)
	r.link.sendAuth(&renewalDue)
}

func (r *renewal) begin(now Time) {
	l := r.link
	r.step, r.due = renewalExchanging, now+r.timeAllowed()
	if l.dialled {
		r.step = renewalRequested
	}
	r.frames, l.auth = 0, &authentication{link: l}
}

// receive handles a frame of authentication on an open link.
func (r *renewal) receive(now Time) (Step, error) {
	l := r.link
	busy := l.NeedsAuth()
	frame, err := wire.ParseControl(l.dec.preamble.Tag, slices.Clone(l.dec.control))
	if err == nil {
		err = r.handle(now, frame)
	}
	if !busy && l.NeedsAuth() {
		return NeedAuth, err
	}
	return carryOn, err
}

func (r *renewal) handle(now Time, frame wire.Control) error {
	l := r.link
	if len(r.unsent) > maxUnsent {
		return wire.Malformed("the peer goes on authenticating, and does not read our answers")
	}
	if f, ok := frame.(*wire.AuthBadMethod); ok {
		if f.Result != renewalDue.Result {
			return refusedBy(f)
		}
		r.handleDue(now)
		return nil
	}
	if r.step == renewalSigned {
		return r.finish(now, frame)
	}
	if r.step != renewalExchanging || l.NeedsAuth() {
		return l.unexpected(wire.TagOf(frame))
	}
	if r.frames++; r.frames > maxHandshakeFrames {
		return wire.Malformed("a renewal has gone on for more than %d frames", maxHandshakeFrames)
	}
	if l.dialled {
		return l.auth.handleReply(frame)
	}
	if f, ok := frame.(*wire.AuthRequest); ok && (f.Method != l.peer.Method || !slices.Equal(f.Modes, []wire.Mode{l.peer.Mode})) {
		return fmt.Errorf("%w: the peer asks to go on with %v in modes %v", ErrAuth, f.Method, f.Modes)
	}
	return l.auth.handleRequest(frame)
}

// handleDue ignores a request that has crossed with the renewal that it asks for.
func (r *renewal) handleDue(now Time) {
	l := r.link
	idle := r.step == renewalIdle
	if idle {
		r.begin(now)
	}
	switch {
	case r.step == renewalRequested:
		r.step = renewalExchanging
		l.auth.begin(&Method{ID: l.peer.Method, Modes: []wire.Mode{l.peer.Mode}})
	case idle:
		l.sendAuth(&renewalDue)
	}
}

// sign follows the method's success.
func (r *renewal) sign(sessionKey []byte, keys ciphers) {
	l := r.link
	ours, theirs := "renewed by the acceptor", "renewed by the dialler"
	if l.dialled {
		ours, theirs = theirs, ours
	}
	r.step, r.keys = renewalSigned, keys
	r.ours, r.theirs = &wire.AuthSignature{Sum: sign(sessionKey, []byte(ours))}, &wire.AuthSignature{Sum: sign(sessionKey, []byte(theirs))}
	if l.dialled {
		l.sendAuth(r.ours)
	}
}

func (r *renewal) finish(now Time, frame wire.Control) error {
	l := r.link
	signature, ok := frame.(*wire.AuthSignature)
	if !ok {
		return l.unexpected(wire.TagOf(frame))
	}
	if !hmac.Equal(signature.Sum[:], r.theirs.Sum[:]) {
		return fmt.Errorf("%w: the renewal's signature is wrong", ErrAuth)
	}
	if !l.dialled {
		l.sendAuth(r.ours)
	}
	l.dec.cipher, l.auth = r.keys.opener, nil
	r.schedule(now)
	return nil
}

// write writes the frames that wait, and reports whether it could. It ends
// the message in progress first, so that a run of long ones cannot starve them.
func (r *renewal) write() bool {
	l := r.link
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
			l.enc.cipher = r.keys.sealer
		}
	}
	r.unsent = nil
	return true
}
