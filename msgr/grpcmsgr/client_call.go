package grpcmsgr

import (
	"context"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/stats"
	"google.golang.org/grpc/status"

	"github.com/asyncmsgr/asyncmsgr/msgr"
)

// A clientCall is the client's end of one RPC, over all of its attempts.
type clientCall struct {
	client   *Client
	ctx      context.Context
	method   string
	options  []grpc.CallOption
	settings callSettings
	report   *reporter

	// link is that of the last attempt, and firstRetry is when the first was refused.
	link       *link
	firstRetry time.Time
	// header and trailer are still packed, since few callers ask for them.
	header, trailer msgr.Metadata
}

// begin must be followed by end, even if it fails.
func (c *clientCall) begin(desc *grpc.StreamDesc, options []grpc.CallOption) error {
	c.options = options
	c.settings.encoder, c.settings.priority = c.client.encoder, c.client.options.priorities[c.method]
	if err := c.settings.apply(options); err != nil {
		return err
	}
	if handlers := c.client.options.stats; len(handlers) > 0 {
		failFast := !c.settings.waitForReady
		c.report = handlers.tag(c.ctx, stats.RPCTagInfo{FullMethodName: c.method, FailFast: failFast}, true)
		c.ctx = c.report.ctx
		c.report.tell(&stats.Begin{
			Client: true, BeginTime: c.report.began, FailFast: failFast, IsClientStream: desc.ClientStreams, IsServerStream: desc.ServerStreams,
		})
	}
	return nil
}

func (c *clientCall) newDraft() *draft { return newDraft(c.client.dialler.messenger.Pool()) }

// exchange makes a plain call.
func (c *clientCall) exchange(request, response any) error {
	d := c.newDraft()
	defer d.free()
	if err := c.settings.encoder.encode(d, request); err != nil {
		return err
	}
	for {
		isFirst := c.link == nil
		if err := c.prepareAttempt(d, typeCall); err != nil {
			return err
		}
		if isFirst {
			c.report.sent(request, d.size)
		}
		reply, err := c.link.conn.Call(c.ctx, &d.message)
		if err == nil {
			c.noteHeader(reply.Metadata)
			c.trailer = reply.Metadata
			err = c.decode(reply.Data, response)
			reply.Release()
			return err
		}
		if !deservesRetry(err) {
			c.trailer, err = c.unpackStatus(err)
			if len(c.trailer) > 0 {
				c.noteHeader(c.trailer)
			}
			return err
		}
		if err := c.prepareRetry(err); err != nil {
			return err
		}
	}
}

// prepareAttempt waits for a link, and makes a draft the first message to go by it.
func (c *clientCall) prepareAttempt(d *draft, t msgr.MessageType) error {
	l, err := c.client.dialler.await(c.ctx, c.settings.waitForReady)
	if err != nil {
		return err
	}
	isFirst := c.link == nil
	c.link = l
	md, _ := metadata.FromOutgoingContext(c.ctx)
	if isFirst && c.report != nil {
		c.report.tell(&stats.OutHeader{
			Client: true, FullMethod: c.method, Header: md.Copy(), RemoteAddr: l.peer.Addr, LocalAddr: l.peer.LocalAddr,
		})
	}
	if c.settings.credentials != nil || len(c.client.options.credentials) > 0 {
		if md, err = c.addCredentials(md); err != nil {
			return err
		}
	}
	d.address(t, c.method, c.settings.codecName)
	d.message.Metadata, d.message.Priority = msgr.Metadata(md), c.settings.priority
	return nil
}

// prepareRetry follows an attempt that did not run. It returns an error if that was the last.
func (c *clientCall) prepareRetry(cause error) error {
	c.client.dialler.noteRefusal(c.link, cause)
	switch {
	case c.firstRetry.IsZero():
		c.firstRetry = time.Now()
	case !c.settings.waitForReady && time.Since(c.firstRetry) > c.client.options.restartWait:
		return localStatus(c.ctx, cause)
	}
	return nil
}

func (c *clientCall) addCredentials(md metadata.MD) (metadata.MD, error) {
	info := c.link.peer.AuthInfo.(AuthInfo)
	ctx := context.WithValue(c.ctx, requestInfoKey, credentials.RequestInfo{Method: c.method, AuthInfo: info})
	// Tokens such as JWTs are made out to this, which is how grpc-go names a service.
	audience := "https://" + strings.TrimSuffix(c.client.dialler.addr, ":443") + c.method[:max(0, strings.LastIndexByte(c.method, '/'))]
	for _, source := range append([]credentials.PerRPCCredentials{c.settings.credentials}, c.client.options.credentials...) {
		if source == nil {
			continue
		}
		if source.RequireTransportSecurity() && !info.Secure {
			return nil, status.Error(codes.Unauthenticated, "grpcmsgr: these credentials need an encrypted conn: set msgr.Config.Auth")
		}
		pairs, err := source.GetRequestMetadata(ctx, audience)
		if _, hasStatus := status.FromError(err); !hasStatus {
			err = status.Errorf(codes.Unauthenticated, "grpcmsgr: getting the call's credentials: %v", err)
		}
		if err != nil {
			return nil, err
		}
		md = metadata.Join(md, metadata.New(pairs))
	}
	return md, nil
}

func (c *clientCall) unpackStatus(err error) (msgr.Metadata, error) {
	md, statusErr := unpackStatus(c.ctx, err)
	if _, isLocal := statusErr.(*localError); isLocal && c.client.dialler.ctx.Err() != nil { //nolint:errorlint // It is never wrapped.
		return nil, errClientClosed
	}
	return md, statusErr
}

func (c *clientCall) noteHeader(md msgr.Metadata) {
	c.header = md
	if c.report != nil {
		c.report.tell(&stats.InHeader{Client: true, Header: unpackMetadata(md, headerPrefix)})
	}
}

func (c *clientCall) decode(data []byte, v any) error {
	if err := c.settings.encoder.decode(data, v); err != nil {
		return err
	}
	c.report.received(v, len(data))
	return nil
}

// end gives the RPC's outcome to the options and the stats handlers that want it.
func (c *clientCall) end(err error) {
	if c.settings.wantsOutcome {
		for _, option := range c.options {
			switch o := option.(type) {
			case grpc.HeaderCallOption:
				*o.HeaderAddr = unpackMetadata(c.header, headerPrefix)
			case grpc.TrailerCallOption:
				*o.TrailerAddr = unpackMetadata(c.trailer, trailerPrefix)
			case grpc.PeerCallOption:
				if c.link != nil {
					*o.PeerAddr = *c.link.peer
				}
			case grpc.OnFinishCallOption:
				o.OnFinish(err)
			}
		}
	}
	if c.report != nil {
		trailer := unpackMetadata(c.trailer, trailerPrefix)
		if c.link != nil {
			c.report.tell(&stats.InTrailer{Client: true, Trailer: trailer.Copy()})
		}
		c.report.end(trailer, err)
	}
}
