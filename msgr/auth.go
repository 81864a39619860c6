package msgr

import (
	"context"
	"net/netip"
	"time"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// An AuthMethod numbers an authentication method on the wire. Ceph uses 1 for
// none and 2 for cephx.
type AuthMethod uint32

// String returns the method's name, such as "cephx".
func (m AuthMethod) String() string { return wire.AuthMethod(m).String() }

// An Auth is one way to authenticate, for both ends of a socket. Packages cephx
// and mtls have ready ones. Every socket has an exchange of its own, and another
// for each renewal.
//
// All methods here run off the loops and may block until their context ends,
// which it does at the handshake's deadline. Calls on one exchange never overlap.
type Auth interface {
	Method() AuthMethod
	// Client begins an exchange on a socket that we dialled.
	Client(ctx context.Context, peer AuthPeer) (ClientAuth, error)
	// Server begins an exchange on a socket that we accepted.
	Server(ctx context.Context, peer AuthPeer) (ServerAuth, error)
}

// AuthPeer is what is known about a socket before authentication. Nothing that
// the peer has said is verified yet.
type AuthPeer struct {
	// Self is our own name.
	Self Name
	// Type is what the peer says that it is.
	Type EntityType
	// Addr is the socket's far end.
	Addr netip.AddrPort
	// Dialled is the "host:port" that we dialled. It is empty on a server.
	Dialled string
	// Ceph is true unless the peer is an asyncmsgr messenger.
	Ceph bool
	// Secure tells a server whether frames will be encrypted.
	Secure bool
	// Authorizes says that Config.Authorize is set, and will be shown the result.
	Authorizes bool
}

// A ClientAuth is the dialling side of one exchange. A payload is at most 64 KiB.
type ClientAuth interface {
	// Step returns the next request. The first call has a nil reply.
	Step(ctx context.Context, reply []byte) (request []byte, err error)
	// Finish takes the server's last payload, the global id that it assigned,
	// and whether it chose encryption.
	Finish(ctx context.Context, payload []byte, globalID uint64, secure bool) (AuthResult, error)
	// Close is called once, however the exchange ended. The cause is nil if
	// Finish succeeded.
	Close(cause error)
}

// A ServerAuth is the accepting side of one exchange.
type ServerAuth interface {
	// Step answers one request. The result is nil until the exchange has
	// succeeded, and then the reply is the last payload. An error refuses the
	// client, who is told the syscall.Errno that it wraps, or else EACCES.
	// EIO says that the fault is the server's, so that the client may try again.
	Step(ctx context.Context, request []byte) (reply []byte, result *AuthResult, err error)
	// Close is called once, however the exchange ended. The cause is nil if
	// Step gave a result.
	Close(cause error)
}

// AuthResult is the outcome of a successful exchange.
type AuthResult struct {
	// Identity is the peer's verified name, such as "client.admin". It must
	// be the same on each reconnect: only the same identity resumes a session.
	Identity string
	// Proof is what else was verified, or nil. It becomes [Peer.Proof].
	Proof Proof
	// Expires is when the peer's credentials do, or zero. The socket is renewed
	// before then, and ends then unless the peer has shown newer ones.
	Expires time.Time
	// GlobalID is the id that a server assigns to its client, or zero.
	GlobalID uint64
	// SessionKey signs the handshake, so that it cannot have been altered.
	SessionKey []byte
	// Secret keys the frames in secure mode. It has at least 40 bytes, and is
	// never the same for two sockets.
	Secret []byte
}

// A Proof is what a method verified about a peer, beyond its identity. The method's
// package reads it: see mtls.ConnectionState and cephx.Caps. It is a pointer, so
// that Peers can be compared, and what it points to never changes.
type Proof interface {
	// CheckName returns an error if the credentials rule out that their holder
	// goes by the name. It must not block.
	CheckName(Name) error
}
