package clustersim

import (
	"context"
	"crypto/rand"
	"crypto/sha512"

	"github.com/asyncmsgr/asyncmsgr/msgr"
)

// trustingAuth believes each end's name, and agrees on keys in the clear. It is the
// cheapest way into secure mode.
type trustingAuth struct{}

const saltSize = 16

func (trustingAuth) Method() msgr.AuthMethod { return 1000 }

func (trustingAuth) Client(_ context.Context, peer msgr.AuthPeer) (msgr.ClientAuth, error) {
	return &trustingClient{self: peer.Self}, nil
}

func (trustingAuth) Server(_ context.Context, peer msgr.AuthPeer) (msgr.ServerAuth, error) {
	return trustingServer{self: peer.Self}, nil
}

type trustingClient struct {
	self msgr.Name
	salt [saltSize]byte
}

func (c *trustingClient) Step(context.Context, []byte) ([]byte, error) {
	_, _ = rand.Read(c.salt[:]) // It never fails.
	return append(c.salt[:], c.self.String()...), nil
}

func (c *trustingClient) Finish(_ context.Context, name []byte, _ uint64, _ bool) (msgr.AuthResult, error) {
	return *authResult(c.salt[:], name), nil
}

func (*trustingClient) Close(error) {}

type trustingServer struct{ self msgr.Name }

func (s trustingServer) Step(_ context.Context, request []byte) ([]byte, *msgr.AuthResult, error) {
	return []byte(s.self.String()), authResult(request[:saltSize], request[saltSize:]), nil
}

func (trustingServer) Close(error) {}

func authResult(salt, peer []byte) *msgr.AuthResult {
	keys := sha512.Sum512(salt)
	return &msgr.AuthResult{Identity: string(peer), SessionKey: keys[:16], Secret: keys[16:]}
}
