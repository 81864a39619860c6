package msgr

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"syscall"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// An exchange runs one socket's authentication on a goroutine of its own, so
// that a method may block.
type exchange struct {
	config *Config
	steps  chan proto.AuthStep // the link asks for one at a time
	cancel context.CancelCauseFunc

	// The goroutine owns the rest.
	peer   AuthPeer
	client ClientAuth
	server ServerAuth
	proof  Proof
}

var errOtherMethod = fmt.Errorf("the peer asked for another method: %w", syscall.EOPNOTSUPP)

// authenticate hands the link's step to the exchange, and resumes the socket
// with the answer.
func (s *socket) authenticate() {
	s.pause()
	if s.exchange == nil || s.link.Renewing() && s.link.AuthStep().Begin {
		s.exchange = s.startExchange()
	}
	s.exchange.steps <- s.link.AuthStep()
}

func (s *socket) startExchange() *exchange {
	m, loop, peer := s.worker.messenger, s.worker.loop, s.link.Peer()
	ctx, cancel := context.WithCancelCause(context.Background())
	x := &exchange{
		config: &m.config, steps: make(chan proto.AuthStep, 1), cancel: cancel,
		peer: AuthPeer{Self: m.config.Name, Type: EntityType(peer.Type), Addr: s.stream.Info().Remote, Ceph: !peer.Has(wire.ExtSessions)},
	}
	dialled := s.link.Dialled()
	if dialled {
		x.peer.Dialled = s.conn.dialTarget()
	}
	m.running.Go(func() {
		defer cancel(nil)
		x.run(ctx, dialled, func(answer proto.AuthAnswer) {
			proof := x.proof
			loop.Post(func() {
				if answer.Done {
					s.proof = proof
				}
				s.link.AnswerAuth(s.worker.now(), answer)
				s.resume()
			})
		})
	})
	return x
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
	payload, result, err := x.step(ctx, step, dialled)
	if err == nil && result == nil {
		return proto.AuthAnswer{Payload: payload}
	}
	x.close(err)
	if err != nil {
		return proto.AuthAnswer{Err: err}
	}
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
	if err == nil && result != nil {
		x.proof, err = result.Proof, x.authorize(result, step)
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

func (x *exchange) authorize(result *AuthResult, step proto.AuthStep) error {
	if x.config.Authorize == nil {
		return nil
	}
	err := x.config.Authorize(Peer{
		Name: Name{x.peer.Type, -1}, Addr: x.peer.Addr, Identity: result.Identity, Proof: result.Proof,
		Auth: AuthMethod(step.Method), Secure: step.Secure, Ceph: x.peer.Ceph,
	})
	if err != nil {
		return fmt.Errorf("%q is not authorized: %w", result.Identity, errors.Join(err, syscall.EPERM))
	}
	return nil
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
