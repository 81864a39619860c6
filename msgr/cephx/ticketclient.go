package cephx

import (
	"context"
	"errors"
	"fmt"
	"syscall"

	"github.com/asyncmsgr/asyncmsgr/msgr"
)

// A ticketClient shows a monitor's ticket to another Ceph daemon.
type ticketClient struct {
	auth     *Auth
	service  service
	globalID uint64
	ticket   ticket
	nonce    uint64 // of the latest request
}

func (a *Auth) newTicketClient(ctx context.Context, daemon msgr.EntityType) (msgr.ClientAuth, error) {
	set, ticket, err := a.tickets.await(ctx, service(daemon))
	if err != nil {
		return nil, fmt.Errorf("%w for %s daemons: %w", ErrNoTicket, daemon, err)
	}
	if err := ticket.session.kind.check(); err != nil {
		return nil, fmt.Errorf("the ticket for %s daemons: %w", daemon, err)
	}
	return &ticketClient{auth: a, service: service(daemon), globalID: set.globalID, ticket: ticket}, nil
}

func (c *ticketClient) Step(_ context.Context, reply []byte) ([]byte, error) {
	answer := writer{}.u8(0).u64(0) // There is no challenge yet.
	if c.nonce != 0 {
		var r reader
		r.open(c.ticket.session, usageChallenge, reply, func(r *reader) {
			r.version()
			answer = writer{}.u8(1).u64(r.u64() + 1)
		})
		if r.err != nil {
			return nil, badPayload("the daemon's challenge", r.err)
		}
	}
	c.nonce = randomNonce()
	request := append(writer{}.u8(exchangeTicket).u64(c.globalID).u32(uint32(c.service)), c.ticket.opaque...)
	return request.sealed(c.ticket.session, usageAuthorizer, append(writer{}.u8(2).u64(c.nonce), answer...)), nil
}

func (c *ticketClient) Finish(_ context.Context, payload []byte, _ uint64, secure bool) (msgr.AuthResult, error) {
	var answer uint64
	var secret []byte
	r := reader{rest: payload}
	r.sealed(c.ticket.session, usageAuthorizerReply, func(r *reader) {
		version := r.u8()
		if answer = r.u64(); version >= 2 {
			secret = r.blob()
		}
	})
	if r.checkSecret(secret, secure); r.err != nil {
		return msgr.AuthResult{}, badPayload("the daemon's answer", r.err)
	}
	if answer != c.nonce+1 {
		return msgr.AuthResult{}, fmt.Errorf("%w: the daemon's answer is not to our nonce", ErrReplayed)
	}
	// Every daemon of a service can read its tickets, so no more than that is verified.
	identity := entityName{service: c.service}.String()
	return msgr.AuthResult{Identity: identity, GlobalID: c.globalID, SessionKey: c.ticket.session.bytes(), Secret: secret}, nil
}

// Close asks for new tickets if the daemon refused this one.
func (c *ticketClient) Close(cause error) {
	if errors.Is(cause, syscall.EACCES) {
		c.auth.tickets.askForRenewal()
	}
}
