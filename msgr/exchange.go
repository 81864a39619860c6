package msgr

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"syscall"
	"time"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// An exchange runs a method, or Authorize, for one socket. It has a goroutine of its
// own, so that they may block.
type exchange struct {
	config *Config
	steps  chan proto.AuthStep // the link asks for one at a time
	cancel context.CancelCauseFunc

	// The goroutine owns the rest, until it has given its last answer.
	known  Peer // as of the start
	peer   AuthPeer
	client ClientAuth
	server ServerAuth
	result *AuthResult // once the method has succeeded
}

var errOtherMethod = fmt.Errorf("the peer asked for another method: %w", syscall.EOPNOTSUPP)

// authenticate sees to the link's AuthStep. A handshake waits for the answer, and an
// open socket carries on.
func (s *socket) authenticate() {
	step := s.link.AuthStep()
	if config := &s.worker.messenger.config; step.Vet && config.Authorize == nil {
		s.answerAuth(proto.AuthAnswer{Err: config.vet(s.knownPeer())})
		return
	}
	if !s.link.Renewing() {
		s.pause()
	}
	if s.exchange == nil {
		s.exchange = s.startExchange()
	}
	s.exchange.steps <- step
}

func (s *socket) knownPeer() Peer {
	p := s.link.Peer()
	return Peer{
		Name: Name{EntityType(p.Type), p.ID}, Addr: s.stream.Info().Remote, Identity: p.Identity, Proof: s.proof,
		Auth: AuthMethod(p.Method), Secure: p.Mode == wire.ModeSecure, Ceph: p.IsCeph(),
	}
}

func (s *socket) startExchange() *exchange {
	m, loop, known := s.worker.messenger, s.worker.loop, s.knownPeer()
	ctx, cancel := context.WithCancelCause(context.Background())
	x := &exchange{
		config: &m.config, steps: make(chan proto.AuthStep, 1), cancel: cancel, known: known,
		peer: AuthPeer{Self: m.config.Name, Type: known.Name.Type, Addr: known.Addr, Ceph: known.Ceph, Authorizes: m.config.Authorize != nil},
	}
	dialled := s.link.Dialled()
	if dialled {
		x.peer.Dialled, _ = s.dialled()
	}
	m.running.Go(func() {
		defer cancel(nil)
		x.run(ctx, dialled, func(answer proto.AuthAnswer) {
			result := x.result
			loop.Post(func() { s.exchanged(answer, result) })
		})
	})
	return x
}

// exchanged goes on with an answer from the exchange.
func (s *socket) exchanged(answer proto.AuthAnswer, result *AuthResult) {
	if answer.Done {
		s.exchange = nil
	}
	if result != nil {
		s.proof = result.Proof
		if !result.Expires.IsZero() {
			answer.Lapse = s.worker.now() + min(max(time.Until(result.Expires), 1), maxDuration)
		}
	}
	renewing := s.link.Renewing()
	s.answerAuth(answer)
	if !renewing {
		s.resume()
		return
	}
	if s.link.NeedsAuth() {
		s.authenticate()
	}
	s.settle()
}

// answerAuth answers the link, and publishes a renewal's proof once it has been vetted.
func (s *socket) answerAuth(answer proto.AuthAnswer) {
	if s.link.Renewing() && s.link.AuthStep().Vet && answer.Err == nil {
		s.conn.mu.Lock()
		s.conn.status.peer.Proof = s.proof
		s.conn.mu.Unlock()
	}
	if errors.Is(answer.Err, ErrNotRun) || errors.Is(answer.Err, ErrPeerClosed) {
		answer.Err = &secondHand{answer.Err}
	}
	s.link.AnswerAuth(s.worker.now(), answer)
}

// run answers each step. caller looks for it on the stack.
func (x *exchange) run(ctx context.Context, dialled bool, reply func(proto.AuthAnswer)) {
	answering := false
	defer func() {
		if answering { // A method or Authorize has called runtime.Goexit.
			reply(proto.AuthAnswer{Err: errCallbackExited})
			x.close(errCallbackExited)
		}
	}()
	for {
		select {
		case step := <-x.steps:
			answering = true
			answer := x.answer(ctx, step, dialled)
			answering = false
			reply(answer)
			if answer.Done || answer.Err != nil {
				return
			}
		case <-ctx.Done():
			x.close(context.Cause(ctx))
			return
		}
	}
}

func (x *exchange) answer(ctx context.Context, step proto.AuthStep, dialled bool) proto.AuthAnswer {
	if step.Vet {
		return proto.AuthAnswer{Done: true, Err: x.config.vet(x.known)}
	}
	payload, result, err := x.step(ctx, step, dialled)
	if err == nil && result == nil {
		return proto.AuthAnswer{Payload: payload}
	}
	x.close(err)
	if err != nil {
		return proto.AuthAnswer{Err: err}
	}
	x.result = result
	return proto.AuthAnswer{
		Payload: payload, Done: true,
		Identity: result.Identity, GlobalID: result.GlobalID, SessionKey: result.SessionKey, Secret: result.Secret,
	}
}

func (x *exchange) step(ctx context.Context, step proto.AuthStep, dialled bool) (payload []byte, result *AuthResult, err error) {
	if step.Begin {
		if err := x.begin(ctx, step, dialled); err != nil {
			return nil, nil, err
		}
	}
	switch {
	case !dialled:
		payload, result, err = x.server.Step(ctx, step.Payload)
	case step.Finish:
		result = &AuthResult{}
		*result, err = x.client.Finish(ctx, step.Payload, step.GlobalID, step.Secure)
	default:
		payload, err = x.client.Step(ctx, step.Payload)
	}
	return payload, result, err
}

func (x *exchange) begin(ctx context.Context, step proto.AuthStep, dialled bool) error {
	x.close(errOtherMethod)
	methods := x.config.authMethods()
	auth := methods[slices.IndexFunc(methods, func(a Auth) bool { return a.Method() == AuthMethod(step.Method) })]
	x.peer.Secure = step.Secure
	if dialled {
		client, err := auth.Client(ctx, x.peer)
		if err == nil {
			x.client = client
		}
		return err
	}
	server, err := auth.Server(ctx, x.peer)
	if err == nil {
		x.server = server
	}
	return err
}

func (x *exchange) close(cause error) {
	if x.client != nil {
		x.client.Close(cause)
	}
	if x.server != nil {
		x.server.Close(cause)
	}
	x.client, x.server = nil, nil
}

// vet decides whether to admit a peer that has authenticated and given its name.
func (c *Config) vet(peer Peer) (err error) {
	if peer.Proof != nil {
		err = peer.Proof.CheckName(peer.Name)
	}
	if err == nil && c.Authorize != nil {
		err = c.Authorize(peer)
	}
	switch {
	case err == nil:
		return nil
	case peer.Identity == "":
		return fmt.Errorf("%v, which has proved no identity by %v, is not authorized: %w", peer.Name, peer.Auth, errors.Join(err, syscall.EPERM))
	default:
		return fmt.Errorf("%q is not authorized: %w", peer.Identity, errors.Join(err, syscall.EPERM))
	}
}
