package proto

import (
	"cmp"
	"crypto/hmac"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"syscall"

	"github.com/asyncmsgr/asyncmsgr/internal/errno"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// An AuthStep is work that a link needs done, perhaps slowly: by the method, unless it is Vet.
type AuthStep struct {
	// Vet asks whether to admit [Link.Peer], which has authenticated and given its name.
	// Only the answer's Err counts.
	Vet bool

	Method wire.AuthMethod
	// Begin starts a new exchange, and abandons any before it.
	Begin bool
	// Finish gives a client the server's last payload, and its GlobalID.
	Finish   bool
	GlobalID uint64
	// Secure is known to a server throughout, and to a client at the finish.
	Secure  bool
	Payload []byte
}

// An AuthAnswer is the outcome of an AuthStep.
type AuthAnswer struct {
	Payload []byte
	// Done says that the exchange has succeeded, with the fields below.
	Done               bool
	Identity           string
	GlobalID           uint64
	SessionKey, Secret []byte
	// Lapse is when the peer's credentials expire, or zero if they do not.
	Lapse Time
	Err   error
}

// Authenticated reports whether the peer has passed a method that verifies something.
func (p *Peer) Authenticated() bool { return p.Method > wire.MethodNone }

// NeedsAuth reports whether the link is waiting for [Link.AnswerAuth].
func (l *Link) NeedsAuth() bool {
	return l.phase != phaseFailed && l.shake != nil && l.shake.authStep != nil
}

// AuthStep returns the step that the link is waiting for.
func (l *Link) AuthStep() AuthStep { return *l.shake.authStep }

// Dialled reports whether we dialled the link's socket.
func (l *Link) Dialled() bool { return l.dialled }

// AnswerAuth answers the link's AuthStep. An open link goes on reading meanwhile, and
// does not say NeedAuth for a step that follows from the answer.
func (l *Link) AnswerAuth(now Time, a AuthAnswer) {
	if l.phase == phaseFailed {
		return
	}
	if err := l.answerAuth(a); err != nil {
		if l.Renewing() {
			l.writeRenewal() // It may have a refusal to tell.
		}
		l.Fail(now, err)
	}
}

func (l *Link) answerAuth(a AuthAnswer) error {
	h := l.shake
	step := h.authStep
	h.authStep = nil
	switch {
	case a.Err != nil:
		if !l.dialled {
			told := syscall.EACCES
			errors.As(a.Err, &told)
			l.refuse(step.Method, told)
		}
		return fmt.Errorf("%w: %w", ErrAuth, a.Err)
	case step.Vet && h.proved == nil:
	case step.Vet:
		return l.finishAuth()
	case a.Done:
		if l.dialled {
			a.GlobalID = step.GlobalID
		}
		return l.takeProof(&a)
	case !l.dialled:
		l.sendAuth(&wire.AuthReplyMore{Payload: a.Payload})
	case step.Begin:
		l.sendAuth(&wire.AuthRequest{Method: step.Method, Modes: h.method.Modes, Payload: a.Payload})
	default:
		l.sendAuth(&wire.AuthRequestMore{Payload: a.Payload})
	}
	return nil
}

// takeProof takes the outcome of a method that has succeeded.
func (l *Link) takeProof(a *AuthAnswer) error {
	p := &l.peer
	if l.Renewing() && a.Identity != p.Identity {
		return fmt.Errorf("%w: the session is with %q, which now authenticates as %q", ErrAuth, p.Identity, a.Identity)
	}
	p.Identity, p.Method, p.GlobalID = a.Identity, l.shake.method.ID, a.GlobalID
	l.shake.proved, l.renewal.lapse = a, cmp.Or(a.Lapse, Never)
	// A client of Ceph's understands a refusal only now, and as a rule has no id yet.
	if l.Renewing() || !l.dialled && p.IsCeph() && p.Type == wire.EntityClient {
		l.vet(p.ID)
		return nil
	}
	return l.finishAuth()
}

// vet asks whether to admit the peer by an id, unless that has been asked already. It
// reports whether the link must wait for the answer. No link opens without it.
func (l *Link) vet(id int64) (asked bool) {
	h := l.shake
	if h.vetted && id == l.peer.ID {
		return false
	}
	h.vetted, l.peer.ID, h.authStep = true, id, &AuthStep{Vet: true, Method: l.peer.Method}
	return true
}

// vetBefore is vet for the handler of a frame, which is given it again after the wait.
func (l *Link) vetBefore(frame wire.Control, id int64) (asked bool) {
	if asked = l.vet(id); asked {
		l.shake.again = frame
	}
	return asked
}

func (l *Link) startAuth(index int) {
	h := l.shake
	h.tried, h.method = index, &l.config.Methods[index]
	h.authStep = &AuthStep{Method: h.method.ID, Begin: true}
}

// handleAuthReply is the dialler's side.
func (l *Link) handleAuthReply(frame wire.Control) error {
	h := l.shake
	switch f := frame.(type) {
	case *wire.AuthReplyMore:
		h.authStep = &AuthStep{Method: h.method.ID, Payload: f.Payload}
	case *wire.AuthDone:
		if !slices.Contains(h.method.Modes, f.Mode) {
			return fmt.Errorf("%w: the peer chose %v mode, and this end allows only %v", ErrAuth, f.Mode, h.method.Modes)
		}
		l.peer.Mode = f.Mode
		h.authStep = &AuthStep{Method: h.method.ID, Finish: true, GlobalID: f.GlobalID, Secure: f.Mode == wire.ModeSecure, Payload: f.Payload}
	case *wire.AuthBadMethod:
		told := errno.Wire(-f.Result).Local()
		if told != syscall.EOPNOTSUPP {
			return refusedBy(f)
		}
		for i := h.tried + 1; i < len(l.config.Methods); i++ {
			if slices.Contains(f.Methods, l.config.Methods[i].ID) {
				l.startAuth(i)
				return nil
			}
		}
		return fmt.Errorf("%w: we offered %v in modes %v, and the peer takes %v in modes %v: %w",
			ErrAuth, h.method.ID, h.method.Modes, f.Methods, f.Modes, told)
	default:
		return l.unexpected(wire.TagOf(frame))
	}
	return nil
}

func refusedBy(f *wire.AuthBadMethod) error {
	told := errno.Wire(-f.Result).Local()
	if told == syscall.EIO { // It says nothing of our credentials, and so is no ErrAuth.
		return fmt.Errorf("the server failed, and could not authenticate itself; its log says why: %w", told)
	}
	return fmt.Errorf("%w: the peer refused our credentials: %w", ErrAuth, refusal{told})
}

// A refusal words a peer's errno for what it means in a handshake.
type refusal struct{ errno syscall.Errno }

var refusalTexts = map[syscall.Errno]string{
	syscall.EACCES:    "our key or name is not valid there",
	syscall.ENOENT:    "it does not know our name",
	syscall.EPERM:     "we are not authorized",
	syscall.EALREADY:  "it takes our handshake for a replay",
	errno.KeyExpired:  "our certificate is out of date",
	errno.KeyRejected: "it does not trust our certificate, whose chain may lack an intermediate, or be for another authority, name or use",
}

func (r refusal) Error() string { return cmp.Or(refusalTexts[r.errno], r.errno.Error()) }
func (r refusal) Unwrap() error { return r.errno }

// handleAuthRequest is the acceptor's side.
func (l *Link) handleAuthRequest(frame wire.Control) error {
	h := l.shake
	if more, ok := frame.(*wire.AuthRequestMore); ok && h.method != nil {
		h.authStep = &AuthStep{Method: h.method.ID, Secure: l.peer.Mode == wire.ModeSecure, Payload: more.Payload}
		return nil
	}
	request, ok := frame.(*wire.AuthRequest)
	if !ok || h.method != nil {
		return l.unexpected(wire.TagOf(frame))
	}
	for i, method := range l.config.Methods {
		for _, mode := range method.Modes {
			if method.ID == request.Method && slices.Contains(request.Modes, mode) {
				h.method, l.peer.Mode = &l.config.Methods[i], mode
				h.authStep = &AuthStep{Method: method.ID, Begin: true, Secure: mode == wire.ModeSecure, Payload: request.Payload}
				return nil
			}
		}
	}
	l.refuse(request.Method, syscall.EOPNOTSUPP) // The client may have another method.
	return nil
}

func (l *Link) refuse(method wire.AuthMethod, told syscall.Errno) {
	answer := &wire.AuthBadMethod{Method: method, Result: -int32(errno.ToWire(told))}
	for _, m := range l.config.Methods {
		answer.Methods = append(answer.Methods, m.ID)
		for _, mode := range m.Modes {
			if !slices.Contains(answer.Modes, mode) {
				answer.Modes = append(answer.Modes, mode)
			}
		}
	}
	l.sendAuth(answer)
}

// finishAuth switches to the agreed mode, and signs what we have received, so
// that the peer can tell that nobody changed it: an offer of modes, for one.
func (l *Link) finishAuth() (err error) {
	h := l.shake
	a := h.proved
	if h.proved = nil; !l.dialled {
		l.sendAuth(&wire.AuthDone{GlobalID: a.GlobalID, Mode: l.peer.Mode, Payload: a.Payload})
	}
	if l.Renewing() {
		return l.signRenewal(a)
	}
	if l.enc.cipher, l.dec.cipher, err = l.ciphers(a.Secret); err != nil {
		return err
	}
	l.dec.preamble = wire.Preamble{} // Its sizes were worked out for crc mode.
	h.signed, h.expected = true, sign(a.SessionKey, h.sent)
	signature := &wire.AuthSignature{Sum: sign(a.SessionKey, h.received)}
	if !l.dialled && !l.peer.IsCeph() {
		signature.ID = &l.config.ID // So the dialler can refuse us before it asks for a session.
	}
	l.send(signature)
	h.sent, h.received, l.phase = nil, nil, phaseSignature
	return nil
}

// ciphers returns those of the agreed mode, for what we send and what we receive.
func (l *Link) ciphers(secret []byte) (sealer, opener *blockCipher, err error) {
	if l.peer.Mode != wire.ModeSecure {
		return nil, nil, nil
	}
	toClient, toServer, err := newCiphers(secret)
	if l.dialled {
		return toServer, toClient, err
	}
	return toClient, toServer, err
}

func sign(key, transcript []byte) (sum [32]byte) {
	if len(key) > 0 {
		mac := hmac.New(sha256.New, key)
		mac.Write(transcript)
		mac.Sum(sum[:0])
	}
	return sum
}

func (l *Link) handleSignature(frame wire.Control) error {
	signature, ok := frame.(*wire.AuthSignature)
	if !ok {
		return l.unexpected(wire.TagOf(frame))
	}
	if !hmac.Equal(signature.Sum[:], l.shake.expected[:]) {
		return fmt.Errorf("%w: the handshake's signature is wrong, so it was altered or replayed", ErrAuth)
	}
	id := signature.ID
	if s := l.session; l.dialled && id == nil && s.id.opened {
		id = &s.id.peer.ID // Ceph gives none here, and is taken to have kept its own.
	}
	if l.dialled && id != nil && l.vetBefore(frame, *id) {
		return nil
	}
	return l.afterSignature()
}

// endIfWeaker ends a session that a link would protect less well than its last one did,
// since what is queued was sent in that trust. It returns the cause.
func (s *Session) endIfWeaker(l *Link) error {
	was, is := &s.id.peer, &l.peer
	rank := func(p *Peer) int {
		return slices.IndexFunc(s.config.Methods, func(m Method) bool { return m.ID == p.Method })
	}
	// When the same process dials back, the method is its choice, and need not be ours.
	fellBack := rank(is) > rank(was) && (l.dialled || !s.id.sameProcess(l))
	weaker := was.Mode == wire.ModeSecure && is.Mode != wire.ModeSecure || was.Authenticated() && (fellBack || !is.Authenticated())
	if !weaker {
		return nil
	}
	err := fmt.Errorf("%w: it had %v in %v mode, and now has only %v in %v mode", ErrPeerRestart, was.Method, was.Mode, is.Method, is.Mode)
	s.End(err)
	return err
}
