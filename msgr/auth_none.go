package msgr

import (
	"context"
	"encoding/binary"
	"strconv"
	"sync/atomic"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

const methodNone = AuthMethod(wire.MethodNone)

// AuthNone returns the method that lets anyone in, verifies nothing and cannot
// encrypt. It is what an empty Config.Auth means. List it after others, with
// ModePreferSecure, only while a cluster moves over to them.
func AuthNone() Auth { return authNone{} }

type authNone struct{}

func (authNone) Method() AuthMethod { return methodNone }

func (authNone) Client(_ context.Context, peer AuthPeer) (ClientAuth, error) {
	return noneClient{peer}, nil
}

func (authNone) Server(context.Context, AuthPeer) (ServerAuth, error) { return noneServer{}, nil }

type noneClient struct{ peer AuthPeer }

// Step states our name, in the form that a Ceph daemon of the peer's type reads.
func (c noneClient) Step(context.Context, []byte) ([]byte, error) {
	const toDaemon, toMonitor = 1, 10
	request := []byte{toDaemon}
	if c.peer.Type == EntityMon {
		request[0] = toMonitor
	}
	id := "admin"
	if self := c.peer.Self; self.Type != EntityClient {
		id = strconv.FormatInt(self.ID, 10)
	}
	request = binary.LittleEndian.AppendUint32(request, uint32(c.peer.Self.Type))
	request = append(binary.LittleEndian.AppendUint32(request, uint32(len(id))), id...)
	return binary.LittleEndian.AppendUint64(request, 0), nil // We have no global id yet.
}

func (noneClient) Finish(context.Context, []byte, uint64, bool) (AuthResult, error) {
	return AuthResult{}, nil
}

func (noneClient) Close(error) {}

type noneServer struct{}

var lastGlobalID atomic.Uint64

// Step assigns a global id, since a Ceph client insists on one.
func (noneServer) Step(context.Context, []byte) ([]byte, *AuthResult, error) {
	return nil, &AuthResult{GlobalID: lastGlobalID.Add(1)}, nil
}

func (noneServer) Close(error) {}
