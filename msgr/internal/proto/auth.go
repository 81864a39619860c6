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

// An authentication runs a method with the peer, in a handshake or a renewal. The driver does the
// method's own work, a step at a time.
type authentication struct {
	link *Link
	// step is the one that the driver has yet to answer.
	step   *AuthStep
	method *Method
	tried  int // the dialler's index into the methods
	// vetted says that the driver has been asked about the peer, by the id that it has now.
	vetted bool
	// proof is the method's outcome, while that waits for the peer to be vetted.
	proof *AuthAnswer
}

// begin starts the dialler's exchange.
func (x *authentication) begin(method *Method) {
	x.method, x.step = method, &AuthStep{Method: method.ID, Begin: true}
}

func (x *authentication) takeAnswer(a AuthAnswer) error {
	l, step := x.link, x.step
	x.step = nil
	switch {
	case a.Err != nil:
		if !l.dialled {
			told := syscall.EACCES
			errors.As(a.Err, &told)
			l.sendAuth(l.config.badMethod(step.Method, told))
		}
		return fmt.Errorf("%w: %w", ErrAuth, a.Err)
	case step.Vet && x.proof == nil:
	case step.Vet:
		return x.finish()
	case a.Done:
		if l.dialled {
			a.GlobalID = step.GlobalID
		}
		return x.takeProof(&a)
	case !l.dialled:
		l.sendAuth(&wire.AuthReplyMore{Payload: a.Payload})
	case step.Begin:
		l.sendAuth(&wire.AuthRequest{Method: step.Method, Modes: x.method.Modes, Payload: a.Payload})
	default:
		l.sendAuth(&wire.AuthRequestMore{Payload: a.Payload})
	}
	return nil
}

// takeProof takes the outcome of a method that has succeeded.
func (x *authentication) takeProof(a *AuthAnswer) error {
	l, p := x.link, &x.link.peer
	if l.Renewing() && a.Identity != p.Identity {
		return fmt.Errorf("%w: the session is with %q, which now authenticates as %q", ErrAuth, p.Identity, a.Identity)
	}
	p.Identity, p.Method, p.GlobalID = a.Identity, x.method.ID, a.GlobalID
	x.proof, l.renewal.lapse = a, cmp.Or(a.Lapse, Never)
	// A client of Ceph's understands a refusal only now, and as a rule has no id yet.
	if l.Renewing() || !l.dialled && p.IsCeph() && p.Type == wire.EntityClient {
		x.vet(p.ID)
		return nil
	}
	return x.finish()
}

// vet asks whether to admit the peer by an id, unless that has been asked already. It
// reports whether the link must wait for the answer. No link opens without it.
func (x *authentication) vet(id int64) (asked bool) {
	l := x.link
	if x.vetted && id == l.peer.ID {
		return false
	}
	x.vetted, l.peer.ID, x.step = true, id, &AuthStep{Vet: true, Method: l.peer.Method}
	return true
}

// handleReply is the dialler's side.
func (x *authentication) handleReply(frame wire.Control) error {
	l := x.link
	switch f := frame.(type) {
	case *wire.AuthReplyMore:
		x.step = &AuthStep{Method: x.method.ID, Payload: f.Payload}
	case *wire.AuthDone:
		if !slices.Contains(x.method.Modes, f.Mode) {
			return fmt.Errorf("%w: the peer chose %v mode, and this end allows only %v", ErrAuth, f.Mode, x.method.Modes)
		}
		l.peer.Mode = f.Mode
		x.step = &AuthStep{Method: x.method.ID, Finish: true, GlobalID: f.GlobalID, Secure: f.Mode == wire.ModeSecure, Payload: f.Payload}
	case *wire.AuthBadMethod:
		told := errno.Wire(-f.Result).Local()
		if told != syscall.EOPNOTSUPP {
			return refusedBy(f)
		}
		for i := x.tried + 1; i < len(l.config.Methods); i++ {
			if slices.Contains(f.Methods, l.config.Methods[i].ID) {
				x.tried = i
				x.begin(&l.config.Methods[i])
				return nil
			}
		}
		return fmt.Errorf("%w: we offered %v in modes %v, and the peer takes %v in modes %v: %w",
			ErrAuth, x.method.ID, x.method.Modes, f.Methods, f.Modes, told)
	default:
		return l.unexpected(wire.TagOf(frame))
	}
	return nil
}

// handleRequest is the acceptor's side.
func (x *authentication) handleRequest(frame wire.Control) error {
	l := x.link
	if more, ok := frame.(*wire.AuthRequestMore); ok && x.method != nil {
		x.step = &AuthStep{Method: x.method.ID, Secure: l.peer.Mode == wire.ModeSecure, Payload: more.Payload}
		return nil
	}
	request, ok := frame.(*wire.AuthRequest)
	if !ok || x.method != nil {
		return l.unexpected(wire.TagOf(frame))
	}
	for i, method := range l.config.Methods {
		for _, mode := range method.Modes {
			if method.ID == request.Method && slices.Contains(request.Modes, mode) {
				x.method, l.peer.Mode = &l.config.Methods[i], mode
				x.step = &AuthStep{Method: method.ID, Begin: true, Secure: mode == wire.ModeSecure, Payload: request.Payload}
				return nil
			}
		}
	}
	l.sendAuth(l.config.badMethod(request.Method, syscall.EOPNOTSUPP)) // The client may have another method.
	return nil
}

// finish hands the new keys to the handshake or the renewal.
func (x *authentication) finish() (err error) {
	l, proof := x.link, x.proof
	if x.proof = nil; !l.dialled {
		l.sendAuth(&wire.AuthDone{GlobalID: proof.GlobalID, Mode: l.peer.Mode, Payload: proof.Payload})
	}
	var keys ciphers
	if l.peer.Mode == wire.ModeSecure {
		if keys, err = newCiphers(proof.Secret, l.dialled); err != nil {
			return err
		}
	}
	if l.Renewing() {
		l.renewal.sign(proof.SessionKey, keys)
	} else {
		l.handshake.sign(proof.SessionKey, keys)
	}
	return nil
}

func sign(key, transcript []byte) (sum [32]byte) {
	if len(key) > 0 {
		mac := hmac.New(sha256.New, key)
		mac.Write(transcript)
		mac.Sum(sum[:0])
	}
	return sum
}
