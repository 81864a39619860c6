package grpcmsgr

import (
	"context"
	"errors"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/stats"
	"google.golang.org/grpc/status"

	"github.com/asyncmsgr/asyncmsgr/msgr"
)

var (
	errHeaderSent = status.Error(codes.Internal, "grpcmsgr: the header has been sent already")
	errEnded      = status.Error(codes.Internal, "grpcmsgr: the RPC has ended")
)

// A serverCall is the server's end of one RPC. It is also the handler's context and its
// grpc.ServerTransportStream, so that a unary call allocates nothing else.
type serverCall struct {
	context.Context
	server   *Server
	method   *method
	encoder  *encoder
	conn     *msgr.Conn
	incoming msgr.Metadata
	// maxResponse is the size of the largest value that the client takes.
	maxResponse int
	stream      *msgr.Stream // nil for a plain call
	report      *reporter
	// cancel ends the context. It is nil for a plain call of a unary method.
	cancel context.CancelFunc

	// The request is answered once, with result: when the RPC fails, or its handler returns.
	answering sync.Once
	request   *msgr.Message
	result    *status.Status

	// sending keeps the header ahead of the values.
	sending sync.Mutex

	mu              sync.Mutex
	header, trailer metadata.MD
	// isHeaderFinal says that the header can change no more. Once it has left, it is nil.
	isHeaderFinal bool
}

// Value answers grpc-go's own functions for contexts.
func (c *serverCall) Value(key any) any {
	switch key {
	case metadataKey:
		return metadata.MD(c.incoming)
	case transportKey:
		return c
	case peerKey:
		return c.server.callers.peerOf(c.conn)
	case connKey{}:
		return c.conn
	}
	switch value := c.Context.Value(key); {
	case value != nil:
		return value
	case isConnectionKey(key):
		return socketEnds{peer: c.server.callers.peerOf(c.conn)}
	case len(c.server.options.stats) > 0:
		return c.server.callers.of(c.conn).tags.Value(key)
	}
	return nil
}

func (c *serverCall) Method() string { return c.method.FullMethod }

func (c *serverCall) SetHeader(md metadata.MD) error {
	if len(md) == 0 {
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.isHeaderFinal:
		return errHeaderSent
	case c.Err() != nil:
		return errEnded
	}
	c.header = metadata.Join(c.header, md)
	return nil
}

// SendHeader sends a stream's header at once. A plain call's goes with its reply, since
// the client could not see it any sooner.
func (c *serverCall) SendHeader(md metadata.MD) error {
	c.sending.Lock()
	defer c.sending.Unlock()
	if err := c.finishHeader(md); err != nil || c.stream == nil {
		return err
	}
	if err := c.stream.Send(&msgr.Message{Type: typeHeader, Metadata: c.takeHeader()}); err != nil {
		return c.fail(localStatus(c, err))
	}
	return nil
}

func (c *serverCall) SetTrailer(md metadata.MD) error {
	if len(md) == 0 {
		return nil
	}
	if c.Err() != nil {
		return errEnded
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.trailer = metadata.Join(c.trailer, md)
	return nil
}

// finishHeader makes the last addition to the header.
func (c *serverCall) finishHeader(md metadata.MD) error {
	if err := c.Err(); err != nil {
		return localStatus(c, err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.isHeaderFinal {
		return errHeaderSent
	}
	c.header = metadata.Join(c.header, md)
	c.finishHeaderLocked()
	return nil
}

func (c *serverCall) finishHeaderLocked() {
	if !c.isHeaderFinal && c.report != nil {
		c.report.tell(&stats.OutHeader{Header: c.header.Copy()})
	}
	c.isHeaderFinal = true
}

// takeHeader returns the header for a stream's next message, unless it has left.
func (c *serverCall) takeHeader() msgr.Metadata {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.finishHeaderLocked()
	header := c.header
	c.header = nil
	return packMetadata(header, nil)
}

// takeLastMetadata returns what goes with the answer: the trailer, and the header unless it has left.
func (c *serverCall) takeLastMetadata() msgr.Metadata {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.header) > 0 {
		c.finishHeaderLocked()
	}
	c.isHeaderFinal = true
	if c.report != nil {
		c.report.tell(&stats.OutTrailer{Trailer: c.trailer.Copy()})
	}
	packed := packMetadata(c.header, c.trailer)
	if len(c.header) > 0 {
		packed[hasHeaderKey] = []string{""}
	}
	return packed
}

// begin returns the context for the handler.
func (c *serverCall) begin() context.Context {
	handlers := c.server.options.stats
	if len(handlers) == 0 {
		return c
	}
	p := c.server.callers.peerOf(c.conn)
	c.report = handlers.tag(c, stats.RPCTagInfo{FullMethodName: c.Method()}, false)
	c.report.tell(&stats.InHeader{
		FullMethod: c.Method(), Header: metadata.MD(c.incoming).Copy(), RemoteAddr: p.Addr, LocalAddr: p.LocalAddr,
	})
	c.report.tell(&stats.Begin{BeginTime: c.report.began, IsClientStream: c.method.IsClientStream, IsServerStream: c.method.IsServerStream})
	return c.report.ctx
}

func (c *serverCall) decode(m *msgr.Message, v any) error {
	if err := c.encoder.decode(m, v); err != nil {
		return c.fail(err)
	}
	c.report.received(v, len(m.Data))
	return nil
}

func (c *serverCall) newDraft() *draft { return newDraft(c.conn.Messenger().Pool()) }

// A requestDecoder is the function that a unary handler calls for its request. They are
// reused, since making one allocates.
type requestDecoder struct {
	call   *serverCall
	decode func(any) error
}

var requestDecoders = sync.Pool{New: func() any {
	d := new(requestDecoder)
	d.decode = func(v any) error { return d.call.decode(d.call.request, v) }
	return d
}}

// serveUnary serves a plain call of a unary method.
func (c *serverCall) serveUnary() error {
	decoder := requestDecoders.Get().(*requestDecoder)
	decoder.call = c
	response, err := c.method.unary(c.method.service, c.begin(), decoder.decode, c.server.options.unary)
	decoder.call = nil
	requestDecoders.Put(decoder)

	reply := c.newDraft()
	defer reply.free()
	if err == nil {
		err = c.encodeReply(reply, response)
	}
	return c.end(&reply.message, err)
}

func (c *serverCall) encode(d *draft, v any) error {
	err := c.encoder.encode(d, v)
	d.keepWithin(c.maxResponse)
	return err
}

// encodeReply makes v the one value that a plain call's reply carries.
func (c *serverCall) encodeReply(reply *draft, v any) error {
	if err := c.encode(reply, v); err != nil {
		return err
	}
	c.mu.Lock()
	c.finishHeaderLocked()
	c.mu.Unlock()
	c.report.sent(v, reply.size)
	return nil
}

// fail ends the RPC while its handler still runs, and returns err. Otherwise a handler that
// went on would leave a gap in the stream, and one that waited for its context would hang.
func (c *serverCall) fail(err error) error {
	c.answering.Do(func() {
		c.result = statusOfHandler(err)
		if c.cancel != nil {
			c.cancel()
		}
		c.request.Fail(packStatus(c.result, c.takeLastMetadata()))
	})
	return err
}

// end follows the handler's return. Unless the RPC has failed already, it sends the reply,
// or else returns the error that answers the call in its place.
func (c *serverCall) end(reply *msgr.Message, outcome error) (answer error) {
	c.answering.Do(func() {
		c.result, reply.Metadata = statusOfHandler(outcome), c.takeLastMetadata()
		if outcome == nil {
			err := c.request.Reply(c.Context, reply)
			if err == nil {
				return
			}
			c.result = status.Convert(localStatus(c, err))
			if errors.Is(err, msgr.ErrTooLarge) {
				reply.Metadata = nil // It may be what was too large.
			}
		}
		answer = packStatus(c.result, reply.Metadata)
	})
	if c.report != nil {
		c.report.end(nil, c.result.Err())
	}
	return answer
}
