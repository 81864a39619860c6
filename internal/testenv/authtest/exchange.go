// Package authtest has what tests of authentication share: an exchange with no
// messenger around it, and a certificate authority.
package authtest

import (
	"context"
	"errors"

	"github.com/asyncmsgr/asyncmsgr/msgr"
)

// An Outcome is how an exchange went.
type Outcome struct {
	Client, Server       msgr.AuthResult
	ClientErr, ServerErr error
	Requests, Replies    [][]byte
}

// Exchange authenticates client to server in secure mode. Each is given peer.
func Exchange(ctx context.Context, client, server msgr.Auth, peer msgr.AuthPeer) (o Outcome) {
	peer.Secure = true
	c, err := client.Client(ctx, peer)
	if err != nil {
		return Outcome{ClientErr: err}
	}
	defer func() { c.Close(errors.Join(o.ClientErr, o.ServerErr)) }()
	s, err := server.Server(ctx, peer)
	if err != nil {
		return Outcome{ServerErr: err}
	}
	defer func() { s.Close(errors.Join(o.ClientErr, o.ServerErr)) }()

	var request, reply []byte
	var result *msgr.AuthResult
	for result == nil {
		if request, o.ClientErr = c.Step(ctx, reply); o.ClientErr != nil {
			return o
		}
		o.Requests = append(o.Requests, request)
		if reply, result, o.ServerErr = s.Step(ctx, request); o.ServerErr != nil {
			return o
		}
		o.Replies = append(o.Replies, reply)
	}
	o.Server = *result
	o.Client, o.ClientErr = c.Finish(ctx, reply, result.GlobalID, true)
	return o
}

// ErrEndOfRecording is a Recording's error when it has nothing more to say.
var ErrEndOfRecording = errors.New("authtest: end of the recording")

// A Recording is an Auth that sends fixed payloads whatever it is told, as either
// end. As a server it claims success with the last.
type Recording struct {
	Of       msgr.AuthMethod
	Payloads [][]byte
}

// Method implements [msgr.Auth].
func (r Recording) Method() msgr.AuthMethod { return r.Of }

// Client implements [msgr.Auth].
func (r Recording) Client(context.Context, msgr.AuthPeer) (msgr.ClientAuth, error) {
	return &recordedClient{r.Payloads}, nil
}

// Server implements [msgr.Auth].
func (r Recording) Server(context.Context, msgr.AuthPeer) (msgr.ServerAuth, error) {
	return &recordedServer{recordedClient{r.Payloads}}, nil
}

type recordedClient struct{ rest [][]byte }

func (c *recordedClient) Step(context.Context, []byte) ([]byte, error) {
	if len(c.rest) == 0 {
		return nil, ErrEndOfRecording
	}
	next := c.rest[0]
	c.rest = c.rest[1:]
	return next, nil
}

func (*recordedClient) Finish(context.Context, []byte, uint64, bool) (msgr.AuthResult, error) {
	return msgr.AuthResult{}, ErrEndOfRecording
}

func (*recordedClient) Close(error) {}

type recordedServer struct{ recordedClient }

func (s *recordedServer) Step(ctx context.Context, request []byte) ([]byte, *msgr.AuthResult, error) {
	reply, err := s.recordedClient.Step(ctx, request)
	if err != nil || len(s.rest) > 0 {
		return reply, nil, err
	}
	return reply, &msgr.AuthResult{Identity: "recording", SessionKey: make([]byte, 16), Secret: make([]byte, 40)}, nil
}
