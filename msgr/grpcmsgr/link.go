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
	addr string
	peer peerCache
	// failsFast says that a call has other servers to go to, and should not wait for this one to come back.
	failsFast bool
	// maxValue is what the server has said that it takes, or zero.
	maxValue atomic.Int64
	// hasServed says that the fallback has reached a server since this link was made.
	hasServed atomic.Bool
}

func newLink(conn *msgr.Conn, addr string) *link {
	return &link{conn: conn, addr: addr, peer: peerCache{conn: conn}}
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
	return c.complete(reply, err, response)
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
		own, err := s.credentials.fetch(ctx, audienceOf(cmp.Or(s.authority, l.addr), c.method))
		if err != nil {
			return err
		}
		md = metadata.Join(own, md)
	}
	d.address(t, c.method, terms{maxReceive: s.encoder.maxReceive, codecName: s.codecName})
	d.message.Metadata, d.message.Priority, d.message.FailFast = msgr.Metadata(md), s.priority, l.failsFast
	return nil
}

// encode makes v the data of a draft.
func (l *link) encode(c *clientCall, d *draft, v any) error {
	if err := c.settings.encoder.encode(d, v); err != nil {
		return err
	}
	return l.fit(c, d)
}

// fit asks the server for its limit, before a draft is sent that has more than servers take by default.
func (l *link) fit(c *clientCall, d *draft) error {
	if d.size <= max(defaultMaxReceive, int(l.maxValue.Load())) {
		return nil
	}
	reply, err := l.conn.Call(c.ctx, &msgr.Message{Type: typeAskLimit, Priority: c.settings.priority, FailFast: l.failsFast})
	if err != nil {
		return nil // Sending the value meets the same fault, and says what that means for the RPC.
	}
	defer reply.Release()
	limit, _, err := cutSize(reply.Data)
	l.maxValue.Store(int64(limit))
	d.keepWithin(limit)
	return err
}
