package grpcmsgr

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/peers"
)

// setTarget is what a client of a set has in place of an address.
const setTarget = "peers"

// A balancer is a client's way to a set of servers. The set chooses, dials and retries.
type balancer struct {
	set   *peers.Set
	links *setLinks
}

// invoke makes a unary call.
func (b *balancer) invoke(c *clientCall, request, response any) error {
	value := c.newDraft()
	defer value.free()
	if err := c.settings.encoder.encode(value, request); err != nil {
		return err
	}
	u := &unaryAttempts{call: *c, value: value}
	err := b.persist(c, func(ids []string) (err error) {
		if !c.client.options.idempotent[c.method] {
			u.reply, err = b.set.AnyFunc(c.ctx, ids, u.attempt)
			return err
		}
		if u.value == value { // A probe may outlast the call.
			u.value = &draft{message: msgr.Message{Data: bytes.Clone(value.data())}, size: value.size}
		}
		u.reply, err = b.set.Hedge(c.ctx, ids, c.method, u.attempt)
		return err
	})

	last := u.last.Load()
	if last == nil {
		return b.explain(c, err)
	}
	if u.reply != nil && u.reply.Conn() != last.conn {
		last = newLink(u.reply.Conn(), last.addr)
	}
	c.useLink(last)
	c.tellRequest(request, value.size)
	c.mayHaveRun = !errors.Is(err, msgr.ErrNotRun)
	if _, isRemote := errors.AsType[*msgr.RemoteError](err); err != nil && !isRemote {
		return b.explain(c, err)
	}
	return c.complete(u.reply, err, response)
}

// unaryAttempts is what the attempts at one call share. They may run side by side.
type unaryAttempts struct {
	// call is a copy, of which each takes its own.
	call  clientCall
	value *draft
	// last is the link of the last that has ended, of those that were not cancelled first.
	last  atomic.Pointer[link]
	reply *msgr.Message
}

func (u *unaryAttempts) attempt(ctx context.Context, to peers.Peer, conn *msgr.Conn) (*msgr.Message, error) {
	c := u.call
	links := c.client.balancer.links
	l, err := links.find(ctx, to, conn)
	if err != nil {
		return nil, err
	}
	c.ctx, c.report = ctx, nil
	c.useLink(l)
	d := c.newDraft()
	defer d.free()
	d.share(u.value)
	if err := l.address(&c, d, typeCall); err != nil {
		return nil, err
	}
	if err := l.fit(&c, d); err != nil {
		return nil, err
	}
	reply, err := l.conn.Call(ctx, &d.message)
	if !u.last.CompareAndSwap(nil, l) && ctx.Err() == nil {
		u.last.Store(l)
	}
	return reply, links.note(to, l, err)
}

// open returns a stream that a server has accepted, or that has failed there.
func (b *balancer) open(c *clientCall, opening *openingValue) (attempt, error) {
	var opened *linkStream
	err := b.persist(c, func(ids []string) error {
		_, err := b.set.AnyFunc(c.ctx, ids, func(ctx context.Context, to peers.Peer, conn *msgr.Conn) (*msgr.Message, error) {
			l, err := b.links.find(ctx, to, conn)
			if err != nil {
				return nil, err
			}
			c.useLink(l)
			s, err := l.openStream(c, opening)
			if err == nil {
				if err = s.stream.Accepted(); errors.Is(err, msgr.ErrNotRun) {
					s.close()
				} else {
					opened = s
				}
			}
			return nil, b.links.note(to, l, err)
		})
		return err
	})
	if c.mayHaveRun = opened != nil; opened == nil {
		return nil, b.explain(c, err)
	}
	return opened, nil
}

// persist asks the set, and again for as long as the call should wait for a server.
func (b *balancer) persist(c *clientCall, ask func(ids []string) error) error {
	for pause := minPause; ; pause = min(2*pause, maxPause) {
		if c.client.ctx.Err() != nil {
			return clientClosed.Err()
		}
		ids, err := c.settings.among, errNoMembers
		if ids == nil {
			ids = b.set.IDs()
		}
		if len(ids) > 0 {
			err = ask(ids)
		}
		switch {
		case errors.Is(err, peers.ErrUnknownPeer) && c.settings.among == nil: // The members have just changed.
			continue
		case !c.settings.waitForReady || !wantsServer(err) || errors.Is(err, msgr.ErrClosed):
			return err
		}
		select {
		case <-time.After(pause):
		case <-c.ctx.Done():
			return err
		}
	}
}

var errNoMembers = fmt.Errorf("grpcmsgr: there is no server to call: %w: %w", msgr.CodeUnavailable, msgr.ErrNotRun)

// wantsServer is true of a call that did not run, since no server could be reached.
func wantsServer(err error) bool {
	code := msgr.CodeOf(err)
	return errors.Is(err, msgr.ErrNotRun) && (code == msgr.CodeUnavailable || code == msgr.CodeUnauthenticated || errors.Is(err, msgr.ErrReset))
}

// explain gives a status to an error that is no handler's.
func (b *balancer) explain(c *clientCall, err error) error {
	type statusError interface {
		error
		GRPCStatus() *status.Status
	}
	if own, is := errors.AsType[statusError](err); is {
		return own
	}
	if wantsServer(err) && c.ctx.Err() == nil {
		return withCode(codes.Unavailable, err)
	}
	return localStatus(c.ctx, err)
}
