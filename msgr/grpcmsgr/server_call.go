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

var errHeaderSent = status.Error(codes.Internal, "grpcmsgr: the header has been sent already")

// A serverCall is the server's end of one RPC. It is also the handler's context and its
// grpc.ServerTransportStream, so that a unary call allocates nothing else.
type serverCall struct {
	context.Context
	server   *Server
	method   *method
	encoder  *encoder
	conn     *msgr.Conn
	incoming msgr.Metadata
	stream   *msgr.Stream // nil for a plain call
	report   *reporter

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
	}
	value := c.Context.Value(key)
	if value == nil && len(c.server.options.stats) > 0 {
		return c.server.callers.of(c.conn).tags.Value(key)
	}
	return value
}

func (c *serverCall) Method() string { return c.method.FullMethod }

func (c *serverCall) SetHeader(md metadata.MD) error {
	if len(md) == 0 {
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.isHeaderFinal {
		return errHeaderSent
	}
	c.header = metadata.Join(c.header, md)
	return nil
}

// SendHeader sends a stream's header at once. A plain call's goes with its reply, since
// the client could not see it any sooner.
func (c *serverCall) SendHeader(md metadata.MD) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.isHeaderFinal {
		return errHeaderSent
	}
	c.header = metadata.Join(c.header, md)
	c.finishHeaderLocked()
	if c.stream == nil {
		return nil
	}
	if err := c.stream.Send(&msgr.Message{Type: typeHeader, Metadata: c.takeHeaderLocked()}); err != nil {
		return localStatus(c, err)
	}
	return nil
}

func (c *serverCall) SetTrailer(md metadata.MD) error {
	if len(md) > 0 {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.trailer = metadata.Join(c.trailer, md)
	}
	return nil
}

func (c *serverCall) finishHeaderLocked() {
	if !c.isHeaderFinal && c.report != nil {
		c.report.tell(&stats.OutHeader{Header: c.header.Copy()})
	}
	c.isHeaderFinal = true
}

// takeHeaderLocked returns the header for a stream's next message, unless it has left.
func (c *serverCall) takeHeaderLocked() msgr.Metadata {
	c.finishHeaderLocked()
	header := c.header
	c.header = nil
	return packMetadata(header, nil)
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

func (c *serverCall) decode(data []byte, v any) error {
	if err := c.encoder.decode(data, v); err != nil {
		return err
	}
	c.report.received(v, len(data))
	return nil
}

func (c *serverCall) newDraft() *draft { return newDraft(c.conn.Messenger().Pool()) }

// A requestDecoder is the function that a unary handler calls for its request. They are
// reused, since making one allocates.
type requestDecoder struct {
	call   *serverCall
	data   []byte
	decode func(any) error
}

var requestDecoders = sync.Pool{New: func() any {
	d := new(requestDecoder)
	d.decode = func(v any) error { return d.call.decode(d.data, v) }
	return d
}}

// serveUnary serves a plain call of a unary method.
func (c *serverCall) serveUnary(request *msgr.Message) error {
	decoder := requestDecoders.Get().(*requestDecoder)
	decoder.call, decoder.data = c, request.Data
	response, err := c.method.unary(c.method.service, c.begin(), decoder.decode, c.server.options.unary)
	decoder.call, decoder.data = nil, nil
	requestDecoders.Put(decoder)

	reply := c.newDraft()
	defer reply.free()
	if err == nil {
		err = c.encodeReply(reply, response)
	}
	return c.end(request, &reply.message, err)
}

// encodeReply makes v the one value that a plain call's reply carries.
func (c *serverCall) encodeReply(reply *draft, v any) error {
	if err := c.encoder.encode(reply, v); err != nil {
		return err
	}
	if c.report != nil {
		c.mu.Lock()
		c.finishHeaderLocked()
		c.mu.Unlock()
		c.report.sent(v, reply.size)
	}
	return nil
}

// end sends the reply, or else returns the error that answers the call in its place.
func (c *serverCall) end(request, reply *msgr.Message, outcome error) (answer error) {
	c.mu.Lock()
	if len(c.header) > 0 {
		c.finishHeaderLocked()
	}
	c.isHeaderFinal = true
	trailer, md := c.trailer, packMetadata(c.header, c.trailer)
	c.mu.Unlock()

	var result *status.Status
	if outcome != nil {
		result = statusOfHandler(outcome)
	}
	if result.Code() == codes.OK {
		reply.Metadata = md
		if err := request.Reply(c.Context, reply); err != nil {
			result = status.Convert(localStatus(c, err))
			if errors.Is(err, msgr.ErrTooLarge) {
				md = nil // It may be what was too large.
			}
		}
	}
	if c.report != nil {
		c.report.tell(&stats.OutTrailer{Trailer: trailer.Copy()})
		c.report.end(nil, result.Err())
	}
	if result.Code() == codes.OK {
		return nil
	}
	return packStatus(result, md)
}
