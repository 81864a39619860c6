package cephx

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/asyncmsgr/asyncmsgr/msgr"
)

// A keyClient proves that it holds its key, to a Ceph monitor or to one of our own
// servers.
type keyClient struct {
	auth       *Auth
	key        Key
	monitor    bool
	old        *ticketSet // whose global id we ask to keep, if any
	started    time.Time
	challenges challenges

	// One of our own servers states its name. The entry is ours for that name, if any.
	server      entityName
	serverEntry Entry
}

func (a *Auth) newKeyClient(monitor bool) (msgr.ClientAuth, error) {
	entry, err := a.lookup(a.name)
	if err != nil {
		return nil, err
	}
	c := &keyClient{auth: a, key: entry.usableKeys()[0], monitor: monitor}
	if set, _, ok := a.tickets.valid(serviceAuth); ok && monitor {
		c.old = set
	}
	return c, nil
}

func (c *keyClient) Step(_ context.Context, reply []byte) ([]byte, error) {
	globalID, oldTicket := uint64(0), noTicket
	if c.old != nil {
		globalID, oldTicket = c.old.globalID, c.old.tickets[serviceAuth].opaque
	}
	if c.started.IsZero() {
		c.started = time.Now()
		return writer{}.u8(exchangeKey).name(c.auth.name).u64(globalID), nil
	}

	r := reader{rest: reply}
	if c.challenges.client != 0 {
		r.fail(errors.New("it is the second one"))
	}
	r.version()
	c.challenges = challenges{server: r.u64(), client: randomNonce()}
	if !c.monitor {
		c.server = r.name()
	}
	if r.err != nil {
		return nil, badPayload("the server's challenge", r.err)
	}
	request := writer{}.u16(requestSessionKey).u8(3).u64(c.challenges.client).u64(c.challenges.proof(c.key))
	if !c.monitor {
		c.serverEntry, _ = c.auth.lookup(c.server) // Without one, the name stays unproved.
		marks := c.challenges.marks(c.serverEntry.usableKeys())
		return request.u64(marks[0]).u64(marks[1]), nil
	}
	return append(request, oldTicket...).u32(uint32(serviceOSD | serviceMDS | serviceMgr)), nil
}

func (c *keyClient) Finish(_ context.Context, payload []byte, globalID uint64, secure bool) (msgr.AuthResult, error) {
	r := &reader{rest: payload}
	if request, status := r.u16(), int32(r.u32()); request != requestSessionKey || status != 0 || c.challenges.client == 0 {
		r.fail(fmt.Errorf("unexpected answer %#x, with status %d", request, status))
	}
	set := &ticketSet{globalID: globalID, issued: c.started, tickets: map[service]ticket{}}
	r.tickets(set, c.key, c.old)
	session := set.tickets[serviceAuth].session
	if session.IsZero() {
		r.fail(errors.New("it has no session key"))
	}
	r.fail(session.kind.check())
	secret := r.secret(session, secure)
	if others := (reader{rest: r.blob()}); len(others.rest) > 0 {
		others.tickets(set, session, nil)
		r.fail(others.err)
	}
	if r.err != nil {
		return msgr.AuthResult{}, badPayload("the server's answer", r.err)
	}
	if !c.monitor {
		return c.confirm(r, session)
	}

	// A monitor's answer cannot be told from a recording, except by memory.
	fingerprint := sha256.Sum256(session.bytes())
	if !c.auth.seen.add(le.Uint64(fingerprint[:])) {
		return msgr.AuthResult{}, fmt.Errorf("%w: the monitor's session key has been used before", ErrReplayed)
	}
	c.auth.tickets.replace(c.old, set)
	return msgr.AuthResult{Identity: msgr.EntityMon.String() + ".", GlobalID: globalID, SessionKey: session.bytes(), Secret: secret}, nil
}

// confirm checks what one of our own servers adds to a monitor's answer.
func (c *keyClient) confirm(r *reader, session Key) (msgr.AuthResult, error) {
	got := r.blob()
	if r.err != nil {
		return msgr.AuthResult{}, badPayload("the server's confirmation", r.err)
	}
	for _, serverKey := range append(c.serverEntry.usableKeys(), Key{}) {
		want, result := c.challenges.bind(session, serverKey, c.auth.name, c.server)
		if subtle.ConstantTimeCompare(got, want) != 1 {
			continue
		}
		if !serverKey.IsZero() {
			result.Identity, result.Proof = c.server.String(), &proof{c.server, c.serverEntry.Caps}
		}
		return result, nil
	}
	return msgr.AuthResult{}, fmt.Errorf("%w: the server's answer is not to our challenge", ErrReplayed)
}

// Close gives up a global id that the monitor would not let us keep.
func (c *keyClient) Close(cause error) {
	if c.old != nil && errors.Is(cause, syscall.EACCES) {
		c.auth.tickets.forget(c.old)
	}
}

// secret reads the key of the frames, which crc mode may leave out.
func (r *reader) secret(session Key, secure bool) (secret []byte) {
	if outer := (reader{rest: r.blob()}); len(outer.rest) > 0 {
		outer.sealed(session, usageConnectionSecret, func(r *reader) { secret = r.blob() })
		r.fail(outer.err)
	}
	r.checkSecret(secret, secure)
	return secret
}

func (r *reader) checkSecret(secret []byte, secure bool) {
	if secure && len(secret) < leastSecretSize {
		r.fail(fmt.Errorf("its secret has %d bytes, too few for secure mode", len(secret)))
	}
}
