package cephx

import (
	"context"
	"crypto/subtle"
	"errors"
	"fmt"
	"slices"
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
	marks      marks
}

func (s *server) Step(_ context.Context, request []byte) ([]byte, *msgr.AuthResult, error) {
	r := &reader{rest: request}
	if s.challenges.server == 0 {
		reply, err := s.challenge(r)
		return reply, nil, err
	}
	key, caps, err := s.verify(r)
	if err != nil {
		return nil, nil, err
	}
	if len(caps) > 0 && !s.peer.Authorizes {
		return nil, nil, refuse(syscall.EPERM, fmt.Errorf(
			"cephx: the key of %s has caps, which nothing here would enforce: check cephx.Caps in Config.Authorize, or remove them", s.client))
	}
	reply, result := s.grant(key)
	result.Identity, result.Proof = s.client.String(), &proof{s.client, caps}
	return reply, &result, nil
}

func (*server) Close(error) {}

// refuse adds the number that the client is told. Its text, such as "no such file",
// would mislead, so the precision of zero leaves that out. It comes first, since the
// cause may wrap a number of its own.
func refuse(told syscall.Errno, cause error) error { return fmt.Errorf("%.0w%w", told, cause) }

// challenge ignores the global id that the client asks for: it gets a new one.
func (s *server) challenge(r *reader) ([]byte, error) {
	if r.u8() == exchangeTicket {
		return nil, refuse(syscall.EOPNOTSUPP, errors.New("cephx: the client shows a ticket, which only a Ceph daemon can verify"))
	}
	if s.client = r.name(); r.err != nil {
		return nil, refuse(syscall.EINVAL, badPayload("the client's name", r.err))
	}
	s.challenges.server = randomNonce()
	reply := writer{}.u8(1).u64(s.challenges.server)
	if !s.peer.Ceph {
		reply = reply.name(s.auth.name)
	}
	return reply, nil
}

// verify returns the key that the client has proved to hold, and its caps.
func (s *server) verify(r *reader) (Key, map[string]string, error) {
	if request := r.u16(); request != requestSessionKey {
		r.fail(fmt.Errorf("unknown request %#x", request))
	}
	r.version()
	s.challenges.client = r.u64()
	proof := r.take(8)
	if !s.peer.Ceph {
		s.marks = marks{r.u64(), r.u64()}
	}
	if r.err != nil {
		return Key{}, nil, refuse(syscall.EINVAL, badPayload("the client's proof", r.err))
	}

	entry, err := s.auth.lookup(s.client)
	for _, key := range entry.usableKeys() {
		if subtle.ConstantTimeCompare(proof, writer{}.u64(s.challenges.proof(key))) == 1 {
			s.auth.seen.add(s.challenges.client)
			return key, entry.Caps, nil
		}
	}
	// The client is not told whether its name is known.
	switch {
	case errors.Is(err, errStale):
		return Key{}, nil, refuse(syscall.EIO, err)
	case s.auth.seen.has(s.challenges.client): // Our challenge has defeated a replay already. This only names it.
		return Key{}, nil, refuse(syscall.EALREADY, fmt.Errorf("%w of %s", ErrReplayed, s.client))
	case err == nil:
		err = fmt.Errorf("%w for %s", ErrWrongKey, s.client)
	}
	return Key{}, nil, refuse(syscall.EACCES, err)
}

// ownKey returns the key of our name that the client has too, or zero.
func (s *server) ownKey() Key {
	entry, _ := s.auth.lookup(s.auth.name) // A server need not have one.
	for _, key := range entry.usableKeys() {
		if slices.Contains(s.marks[:], s.challenges.mark(key)) {
			return key
		}
	}
	return Key{}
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
		confirmation, result = s.challenges.bind(session, s.ownKey(), s.client, s.auth.name)
		reply = reply.blob(confirmation)
	} else {
		result.GlobalID = max(randomNonce()>>1, 1) // It becomes a signed entity id.
	}
	return reply, result
}
