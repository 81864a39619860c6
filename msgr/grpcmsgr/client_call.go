package grpcmsgr

import (
	"cmp"
	"context"
	"errors"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/stats"
	"google.golang.org/grpc/status"

	"github.com/asyncmsgr/asyncmsgr/msgr"
)

// A clientCall is the client's end of one RPC, over all of its attempts. Each attempt goes
// by a link: one of the messenger's conns, or the fallback.
type clientCall struct {
	client   *Client
	ctx      context.Context
	method   string
	options  []grpc.CallOption
	settings callSettings
	metadata metadata.MD
	report   *reporter

	// link is that of the last attempt. hasDialled says that the call has waited for a dial,
	// and firstRetry is when its first attempt was refused.
	link       *link
	hasDialled bool
	firstRetry time.Time
	// mayHaveRun is set as an attempt leaves, and cleared if that is refused.
	mayHaveRun     bool
	hasToldRequest bool

	// server is nil until one has been reached. header and trailer are still packed, since
	// few callers ask for them.
	server          *peer.Peer
	header, trailer msgr.Metadata
}

// begin must be followed by end, even if it fails.
func (c *clientCall) begin(desc *grpc.StreamDesc, options []grpc.CallOption) (err error) {
	own := &c.client.options
	c.options = options
	c.settings = callSettings{encoder: c.client.encoder, priority: own.priorities[c.method], credentials: callCredentials{ofClient: own.credentials}}
	if err := c.settings.apply(options); err != nil {
		return err
	}
	if c.settings.among != nil && c.client.balancer == nil {
		return status.Error(codes.Internal, "grpcmsgr: the option Among needs a client from NewSetClient")
	}
	if len(own.stats) > 0 {
		failFast := !c.settings.waitForReady
		c.report = own.stats.tag(c.ctx, stats.RPCTagInfo{FullMethodName: c.method, FailFast: failFast}, true)
		c.ctx = c.report.ctx
		c.report.tell(&stats.Begin{
			Client: true, BeginTime: c.report.began, FailFast: failFast, IsClientStream: desc.ClientStreams, IsServerStream: desc.ServerStreams,
		})
	}
	c.metadata, err = outgoingMetadata(c.ctx)
	return err
}

func (c *clientCall) newDraft() *draft { return newDraft(c.client.messenger.Pool()) }

// checkValue says what would be wrong with sending v.
func (c *clientCall) checkValue(v any) error {
	d := c.newDraft()
	defer d.free()
	return c.settings.encoder.encode(d, v)
}

// invoke makes a unary call.
func (c *clientCall) invoke(request, response any) error {
	if b := c.client.balancer; b != nil {
		return b.invoke(c, request, response)
	}
	var refusal error
	for {
		if err := c.findLink(refusal); err != nil {
			return err
		}
		var err error
		if c.link.conn != nil {
			err = c.link.invoke(c, request, response)
		} else {
			err = c.client.dialler.fallback.invoke(c, request, response)
		}
		if !isRefusal(err) {
			return err
		}
		refusal = err
	}
}

// A refusal is the error of an attempt that did not run for want of a server, and deserves
// another. One that was turned away for another reason, such as overload, would only be again.
type refusal struct{ error }

func isRefusal(err error) bool {
	_, is := err.(refusal) //nolint:errorlint // It is never wrapped.
	return is
}

// failure says what an error of the messenger's makes of an attempt: a refusal, or a status
// error, which may come with metadata.
func (c *clientCall) failure(err error) (msgr.Metadata, error) {
	if errors.Is(err, msgr.ErrNotRun) && (errors.Is(err, msgr.ErrReset) || msgr.CodeOf(err) == msgr.CodeUnavailable) {
		return nil, refusal{localStatus(c.ctx, err)}
	}
	md, statusErr := unpackStatus(c.ctx, err)
	if local, isLocal := statusErr.(*localError); isLocal && c.client.ctx.Err() != nil { //nolint:errorlint // It is never wrapped.
		local.status = clientClosed
	}
	return md, statusErr
}

// findLink waits for the link of the next attempt, unless the one that was refused is to be the last.
func (c *clientCall) findLink(refused error) (err error) {
	if last, is := refused.(refusal); is && !c.deservesRetry(last.error) { //nolint:errorlint // It is never wrapped.
		return last.error
	}
	l := c.client.dialler.ready()
	if l == nil {
		if l, err = c.client.dialler.await(c.ctx, c.settings.waitForReady); err != nil {
			return err
		}
		c.hasDialled = true
	}
	c.useLink(l)
	return nil
}

func (c *clientCall) useLink(l *link) {
	isFirst := c.link == nil
	c.link, c.server = l, nil
	if l.conn != nil && (c.report != nil || c.settings.needsPeer()) {
		c.server = l.peer.get()
	}
	if isFirst && c.report != nil {
		header := &stats.OutHeader{Client: true, FullMethod: c.method, Header: c.metadata.Copy(), RemoteAddr: targetAddr(l.addr)}
		if c.server != nil {
			header.RemoteAddr, header.LocalAddr = c.server.Addr, c.server.LocalAddr
		}
		c.report.tell(header)
	}
}

func (c *clientCall) deservesRetry(cause error) bool {
	c.mayHaveRun = false
	isExpectedBack := c.client.dialler.noteRefusal(c.link, cause)
	switch {
	case c.settings.waitForReady:
		return true
	case c.link.conn == nil: // The server may speak only our protocol by now.
		return isExpectedBack || !c.hasDialled
	case c.firstRetry.IsZero():
		c.firstRetry = time.Now()
		return true
	}
	return time.Since(c.firstRetry) <= c.client.options.restartWait
}

// tellRequest tells stats handlers of a unary call's request, once for all attempts.
func (c *clientCall) tellRequest(request any, size int) {
	if !c.hasToldRequest {
		c.hasToldRequest = true
		c.report.sent(request, size)
	}
}

// complete takes the outcome of a unary call on a conn.
func (c *clientCall) complete(reply *msgr.Message, err error, response any) error {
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

func (c *clientCall) noteHeader(md msgr.Metadata) error {
	if err := checkPacked(md, headerPrefix); err != nil {
		return err
	}
	c.header = md
	if c.report != nil {
		c.report.tell(&stats.InHeader{Client: true, Header: unpackMetadata(md, headerPrefix)})
	}
	return nil
}

// noteTrailer returns the RPC's outcome, which is the server's unless the trailer is malformed.
func (c *clientCall) noteTrailer(md msgr.Metadata, outcome error) error {
	if err := checkPacked(md, trailerPrefix); err != nil {
		return err
	}
	c.trailer = md
	return outcome
}

// end gives the RPC's outcome to the options and the stats handlers that want it, and
// returns it for the caller.
func (c *clientCall) end(err error) error {
	if err != nil && !c.mayHaveRun {
		err = notRun(err)
	}
	if c.settings.wantsOutcome {
		c.fillInOptions(err)
	}
	if c.report != nil {
		trailer := unpackMetadata(c.trailer, trailerPrefix)
		if c.link != nil {
			c.report.tell(&stats.InTrailer{Client: true, Trailer: trailer.Copy()})
		}
		c.report.end(trailer, err)
	}
	return err
}

func (c *clientCall) fillInOptions(err error) {
	for _, option := range c.options {
		switch o := option.(type) {
		case grpc.HeaderCallOption:
			*o.HeaderAddr = unpackMetadata(c.header, headerPrefix)
		case grpc.TrailerCallOption:
			*o.TrailerAddr = unpackMetadata(c.trailer, trailerPrefix)
		case grpc.PeerCallOption:
			if c.server != nil {
				*o.PeerAddr = *c.server
			}
		}
	}
	for _, option := range c.options {
		if o, is := option.(grpc.OnFinishCallOption); is {
			o.OnFinish(err)
		}
	}
}
