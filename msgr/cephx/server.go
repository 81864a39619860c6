package cephx

import (
	"context"
	"crypto/subtle"
	"fmt"
	"syscall"
	"time"

	"github.com/asyncmsgr/asyncmsgr/msgr"
)

// serverTicketValidity is what a client is told. We never ask for the ticket back.
const serverTicketValidity = 12 * time.Hour

// A server plays the monitor's part in an exchange by key.
type server struct {
	auth       *Auth
	peer       msgr.AuthPeer
	client     entityName
	challenges challenges
}

func (s *server) Step(_ context.Context, request []byte) ([]byte, *msgr.AuthResult, error) {
	r := &reader{rest: request}
	if s.challenges.server == 0 {
		reply, err := s.challenge(r)
		return reply, nil, err
	}
	key, err := s.verify(r)
	if err != nil {
		return nil, nil, err
	}
	reply, result := s.grant(key)
	return reply, &result, nil
}

func (*server) Close(error) {}

// challenge ignores the global id that the client asks for: it gets a new one.
func (s *server) challenge(r *reader) ([]byte, error) {
	if r.u8() == exchangeTicket {
		return nil, fmt.Errorf("cephx: the client shows a ticket, which only a Ceph daemon can verify: %w", syscall.EOPNOTSUPP)
	}
	if s.client = r.name(); r.err != nil {
		return nil, fmt.Errorf("%w: %w", badPayload("the client's name", r.err), syscall.EINVAL)
	}
	s.challenges.server = randomNonce()
	return writer{}.u8(1).u64(s.challenges.server), nil
}

// verify returns the key that the client has proved to hold.
func (s *server) verify(r *reader) (Key, error) {
	if request := r.u16(); request != requestSessionKey {
		r.fail(fmt.Errorf("unknown request %#x", request))
	}
	r.version()
	s.challenges.client = r.u64()
	proof := r.take(8)
	if r.err != nil {
		return Key{}, fmt.Errorf("%w: %w", badPayload("the client's proof", r.err), syscall.EINVAL)
	}

	entry, err := s.auth.lookup(s.client)
	if err != nil {
		return Key{}, fmt.Errorf("%w: %w", err, syscall.ENOENT)
	}
	for _, key := range []Key{entry.Key, entry.PendingKey} {
		if !key.IsZero() && subtle.ConstantTimeCompare(proof, writer{}.u64(s.challenges.proof(key))) == 1 {
			s.auth.seen.add(s.challenges.client)
			return key, nil
		}
	}
	// Our challenge has defeated a replay already. This only names it.
	if s.auth.seen.has(s.challenges.client) {
		return Key{}, fmt.Errorf("%w of %s: %w", ErrReplayed, s.client, syscall.EALREADY)
	}
	return Key{}, fmt.Errorf("%w for %s: %w", ErrWrongKey, s.client, syscall.EACCES)
}

func (s *server) grant(key Key) ([]byte, msgr.AuthResult) {
	session := GenerateKey()
	result := msgr.AuthResult{SessionKey: session.bytes(), Secret: randomBytes(secretSize)}
	reply := writer{}.u16(requestSessionKey).u32(0).
		tickets(key, serviceAuth, session, serverTicketValidity).
		blob(writer{}.sealed(session, writer{}.blob(result.Secret))).
		blob(nil) // no tickets for other services
	if !s.peer.Ceph {
		var confirmation []byte
		confirmation, result = s.challenges.bind(session, s.client, s.auth.name)
		reply = reply.name(s.auth.name).blob(confirmation)
	}
	result.Identity = s.client.String()
	if s.peer.Ceph {
		result.GlobalID = max(randomNonce()>>1, 1) // It becomes a signed entity id.
	}
	return reply, result
}
