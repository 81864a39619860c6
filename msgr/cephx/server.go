package cephx

import (
	"context"
	"crypto/subtle"
	"errors"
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
	caps       map[string]string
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

// refuse adds the number that the client is told. Its text, such as "no such file",
// would mislead, so the precision of zero leaves that out.
func refuse(told syscall.Errno, cause error) error { return fmt.Errorf("%w%.0w", cause, told) }

// challenge ignores the global id that the client asks for: it gets a new one.
func (s *server) challenge(r *reader) ([]byte, error) {
	if r.u8() == exchangeTicket {
		return nil, refuse(syscall.EOPNOTSUPP, errors.New("cephx: the client shows a ticket, which only a Ceph daemon can verify"))
	}
	if s.client = r.name(); r.err != nil {
		return nil, refuse(syscall.EINVAL, badPayload("the client's name", r.err))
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
		return Key{}, refuse(syscall.EINVAL, badPayload("the client's proof", r.err))
	}

	entry, err := s.auth.lookup(s.client)
	switch {
	case errors.Is(err, ErrKeyType):
		return Key{}, refuse(syscall.EACCES, err)
	case err != nil:
		return Key{}, refuse(syscall.ENOENT, err)
	}
	for _, key := range entry.usableKeys() {
		if subtle.ConstantTimeCompare(proof, writer{}.u64(s.challenges.proof(key))) == 1 {
			s.auth.seen.add(s.challenges.client)
			s.caps = entry.Caps
			return key, nil
		}
	}
	// Our challenge has defeated a replay already. This only names it.
	if s.auth.seen.has(s.challenges.client) {
		return Key{}, refuse(syscall.EALREADY, fmt.Errorf("%w of %s", ErrReplayed, s.client))
	}
	return Key{}, refuse(syscall.EACCES, fmt.Errorf("%w for %s", ErrWrongKey, s.client))
}

func (s *server) grant(key Key) ([]byte, msgr.AuthResult) {
	session := generate(key.kind) // The client may know no other type.
	result := msgr.AuthResult{SessionKey: session.bytes(), Secret: randomBytes(secretSize)}
	reply := writer{}.u16(requestSessionKey).u32(0).
		tickets(key, serviceAuth, session, serverTicketValidity).
		blob(writer{}.sealed(session, usageConnectionSecret, writer{}.blob(result.Secret))).
		blob(nil) // no tickets for other services
	if !s.peer.Ceph {
		var confirmation []byte
		confirmation, result = s.challenges.bind(session, s.client, s.auth.name)
		reply = reply.name(s.auth.name).blob(confirmation)
	}
	result.Identity, result.Proof = s.client.String(), &proof{s.caps}
	if s.peer.Ceph {
		result.GlobalID = max(randomNonce()>>1, 1) // It becomes a signed entity id.
	}
	return reply, result
}
