package cephx

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/asyncmsgr/asyncmsgr/msgr"
)

// Method is cephx's number on the wire.
const Method msgr.AuthMethod = 2

var (
	// ErrUnknownName means that the keyring has no entry for a name. A server's
	// client is told EACCES, as for a wrong key.
	ErrUnknownName = errors.New("cephx: unknown name")
	// ErrWrongKey means that the peer does not hold the key that we do. A
	// server's client is told EACCES.
	ErrWrongKey = errors.New("cephx: wrong key")
	// ErrKeyType means that a key is of a type that this version does not have.
	// A server's client is told EACCES.
	ErrKeyType = errors.New("cephx: unknown type of key")
	// ErrReplayed means that the peer repeated part of another handshake. A
	// server's client is told EALREADY.
	ErrReplayed = errors.New("cephx: replayed handshake")
	// ErrNoTicket means that a Ceph daemon other than a monitor was dialled
	// with no valid ticket. See [Auth.KeepTickets].
	ErrNoTicket = errors.New("cephx: no ticket")
	// ErrMalformed means that the peer's bytes are not cephx.
	ErrMalformed = errors.New("cephx: malformed payload")
)

// An Auth authenticates as one name, and verifies clients against the same keys.
// It is safe for concurrent use, and several messengers may share it. It holds the
// tickets of one Ceph cluster: use another for each further cluster.
type Auth struct {
	name    entityName
	keys    Keys
	tickets ticketStore
	seen    recentValues
	// asking holds the addresses from which KeepTickets is fetching, or nil.
	asking atomic.Pointer[[]string]
}

// New returns an Auth for a name such as "client.admin". A messenger that only
// accepts needs its clients' keys, and its own only to prove its name.
func New(name string, keys Keys) (*Auth, error) {
	parsed, err := parseName(name)
	if err != nil {
		return nil, fmt.Errorf("cephx: name %q: %w", name, err)
	}
	if keys == nil {
		return nil, errors.New("cephx: keys are required")
	}
	return &Auth{name: parsed, keys: keys}, nil
}

// Method implements [msgr.Auth].
func (*Auth) Method() msgr.AuthMethod { return Method }

// Client implements [msgr.Auth].
func (a *Auth) Client(ctx context.Context, peer msgr.AuthPeer) (msgr.ClientAuth, error) {
	if err := a.name.checkClaim(peer.Self); err != nil && !peer.Ceph {
		return nil, err // The server would refuse us, and could not say why.
	}
	switch {
	case !peer.Ceph || peer.Type == msgr.EntityMon:
		return a.newKeyClient(peer.Ceph)
	case a.isAsking(peer.Dialled):
		// It would wait for the very tickets that it was dialled for.
		return nil, fmt.Errorf("cephx: it is listed as a monitor, and its type is %v", peer.Type)
	default:
		return a.newTicketClient(ctx, peer.Type)
	}
}

// Server implements [msgr.Auth].
func (a *Auth) Server(_ context.Context, peer msgr.AuthPeer) (msgr.ServerAuth, error) {
	return &server{auth: a, peer: peer}, nil
}

// lookup returns a name's entry, which has a key that we can use.
func (a *Auth) lookup(name entityName) (Entry, error) {
	entry, ok := a.keys.Lookup(name.String())
	if file, followed := a.keys.(*KeyringFile); followed && !ok {
		if err := file.fault(); err != nil {
			return Entry{}, err
		}
	}
	switch {
	case !ok || entry.Key.IsZero():
		return Entry{}, fmt.Errorf("%w: the keyring has no %s", ErrUnknownName, name)
	case len(entry.usableKeys()) == 0:
		return Entry{}, fmt.Errorf("the key of %s: %w", name, entry.Key.kind.check())
	default:
		return entry, nil
	}
}

// badPayload describes a parser's error.
func badPayload(what string, err error) error {
	kind := ErrMalformed
	if errors.Is(err, errSeal) {
		kind = ErrWrongKey
	}
	return fmt.Errorf("%w: %s: %w", kind, what, err)
}

// recentValues remembers a random value from each of the last few thousand
// successful handshakes, in order to recognise a recording of one.
type recentValues struct {
	mu         sync.Mutex
	young, old map[uint64]struct{}
}

const recentGeneration = 4096

func (r *recentValues) has(v uint64) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.holds(v)
}

// add reports whether v is new.
func (r *recentValues) add(v uint64) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.holds(v) {
		return false
	}
	if r.young == nil || len(r.young) == recentGeneration {
		r.young, r.old = map[uint64]struct{}{}, r.young
	}
	r.young[v] = struct{}{}
	return true
}

func (r *recentValues) holds(v uint64) bool {
	_, young := r.young[v]
	_, old := r.old[v]
	return young || old
}
