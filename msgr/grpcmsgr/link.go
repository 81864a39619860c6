package grpcmsgr

import (
	"cmp"
	"context"
	"sync/atomic"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"

	"github.com/asyncmsgr/asyncmsgr/msgr"
)

// A link is a way to the server: a conn that has opened or, if conn is nil, the fallback.
type link struct {
	conn *msgr.Conn
	peer peerCache
	// maxValue is what the server has said that it takes, or zero.
	maxValue atomic.Int64
	// hasServed says that the fallback has reached a server since this link was made.
	hasServed atomic.Bool
}

// invoke makes one attempt at a unary call, as a plain call on the conn.
func (l *link) invoke(c *clientCall, request, response any) error {
	d := c.newDraft()
	defer d.free()
	if err := l.address(c, d, typeCall); err != nil {
		return err
	}
	if err := l.encode(c, d, request); err != nil {
		return err
	}
	c.tellRequest(request, d.size)
	c.mayHaveRun = true
	reply, err := l.conn.Call(c.ctx, &d.message)
	if err != nil {
		md, err := c.failure(err)
		if hasHeader(md) {
			err = cmp.Or(c.noteHeader(md), err)
		}
		return c.noteTrailer(md, err)
	}
	defer reply.Release()
	if err := c.noteHeader(reply.Metadata); err != nil {
		return err
	}
	if err := c.settings.encoder.decode(reply, response); err != nil {
		return err
	}
	c.report.received(response, len(reply.Data))
	return c.noteTrailer(reply.Metadata, nil)
}

// address makes a draft the first message of an RPC.
func (l *link) address(c *clientCall, d *draft, t msgr.MessageType) error {
	s, md := &c.settings, c.metadata
	if s.authority != "" {
		if err := checkAuthority(c.server.AuthInfo, s.authority); err != nil {
			return err
		}
		md = metadata.Join(md, metadata.Pairs(authorityKey, s.authority))
	}
	if !s.credentials.isEmpty() {
		ctx := context.WithValue(c.ctx, requestInfoKey, credentials.RequestInfo{Method: c.method, AuthInfo: c.server.AuthInfo})
		own, err := s.credentials.fetch(ctx, audienceOf(cmp.Or(s.authority, c.client.dialler.addr), c.method))
		if err != nil {
			return err
		}
		md = metadata.Join(own, md)
	}
	d.address(t, c.method, terms{maxReceive: s.encoder.maxReceive, codecName: s.codecName})
	d.message.Metadata, d.message.Priority = msgr.Metadata(md), s.priority
	return nil
}

// encode makes v the data of a draft. Before it sends more than servers take by default, it
// asks this one for its limit.
func (l *link) encode(c *clientCall, d *draft, v any) error {
	if err := c.settings.encoder.encode(d, v); err != nil || d.size <= max(defaultMaxReceive, int(l.maxValue.Load())) {
		return err
	}
	reply, err := l.conn.Call(c.ctx, &msgr.Message{Type: typeAskLimit, Priority: c.settings.priority})
	if err != nil {
		return nil // Sending the value meets the same fault, and says what that means for the RPC.
	}
	defer reply.Release()
	limit, _, err := cutSize(reply.Data)
	l.maxValue.Store(int64(limit))
	d.keepWithin(limit)
	return err
}
