package grpcmsgr

import (
	"context"
	"io"
	"sync/atomic"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/asyncmsgr/asyncmsgr/msgr"
)

// A serverStream is a handler's grpc.ServerStream.
//
// To gRPC a unary call is a stream of one value each way, and proxies rely on that. So a
// plain call may come here for a streaming method, and a stream for a unary one.
type serverStream struct {
	call *serverCall
	ctx  context.Context
	// hasOnlyValue says that the client's one value came in the request. Until it has been
	// read, unread is that request.
	hasOnlyValue bool
	unread       atomic.Pointer[msgr.Message]
	hasReceived  bool
	// reply holds the value that answers a plain call, once the handler has sent it.
	reply atomic.Pointer[draft]
	// fault is why a value could not be decoded or encoded. As in grpc-go, it is the
	// RPC's status whatever the handler returns.
	fault atomic.Pointer[error]
}

// serveStream serves every RPC but a plain call of a unary method.
func (c *serverCall) serveStream(request *msgr.Message) error {
	c.stream = request.Stream()
	s := &serverStream{call: c, ctx: c.begin(), hasOnlyValue: request.Type != typeOpen || c.stream == nil}
	if s.hasOnlyValue {
		request.Retain() // A goroutine of the handler's may be reading it as the handler returns.
		s.unread.Store(request)
	}

	err := s.run()

	if unread := s.unread.Swap(nil); unread != nil {
		unread.Release()
	}
	if fault := s.fault.Load(); fault != nil {
		err = *fault
	}
	reply := s.reply.Swap(nil)
	if reply == nil {
		if c.stream == nil && err == nil {
			err = status.Error(codes.Internal, "grpcmsgr: the handler sent no response to a unary call")
		}
		return c.end(request, &msgr.Message{}, err)
	}
	defer reply.free()
	return c.end(request, &reply.message, err)
}

func (s *serverStream) run() error {
	m, options := s.call.method, &s.call.server.options
	switch {
	case m.unary != nil:
		response, err := m.unary(m.service, s.ctx, s.RecvMsg, options.unary)
		if err != nil {
			return err
		}
		return s.SendMsg(response)
	case options.stream != nil:
		info := m.StreamServerInfo // An interceptor may change its copy.
		return options.stream(m.service, s, &info, m.stream)
	default:
		return m.stream(m.service, s)
	}
}

func (s *serverStream) Context() context.Context        { return s.ctx }
func (s *serverStream) SetHeader(md metadata.MD) error  { return s.call.SetHeader(md) }
func (s *serverStream) SendHeader(md metadata.MD) error { return s.call.SendHeader(md) }
func (s *serverStream) SetTrailer(md metadata.MD)       { _ = s.call.SetTrailer(md) }

func (s *serverStream) fail(err error) error {
	s.fault.CompareAndSwap(nil, new(err))
	return err
}

func (s *serverStream) SendMsg(v any) error {
	c := s.call
	if c.stream == nil {
		return s.keepReply(v)
	}
	d := c.newDraft()
	defer d.free()
	if err := c.encoder.encode(d, v); err != nil {
		return s.fail(err)
	}
	c.mu.Lock()
	d.message.Type, d.message.Metadata = typeValue, c.takeHeaderLocked()
	c.mu.Unlock()
	if err := c.stream.Send(&d.message); err != nil {
		return s.fail(localStatus(c, err))
	}
	c.report.sent(v, d.size)
	return nil
}

// keepReply holds the answer to a plain call until the handler has returned its status.
func (s *serverStream) keepReply(v any) error {
	d := s.call.newDraft()
	err := s.call.encodeReply(d, v)
	if err == nil {
		err = s.call.Err()
	}
	if err == nil && s.reply.CompareAndSwap(nil, d) {
		return nil
	}
	d.free()
	if err == nil {
		err = status.Error(codes.Internal, "grpcmsgr: the handler sent two responses to a unary call")
	}
	return s.fail(err)
}

func (s *serverStream) RecvMsg(v any) error {
	m, err := s.next()
	switch {
	case isEOF(err) && !s.hasReceived && !s.call.method.IsClientStream:
		return s.fail(status.Error(codes.Internal, "grpcmsgr: the client sent no request"))
	case isEOF(err):
		return err
	case err != nil:
		return localStatus(s.call, err)
	}
	s.hasReceived = true
	err = s.call.decode(m.Data, v)
	m.Release()
	if err != nil {
		return s.fail(err)
	}
	return nil
}

// next returns the client's next message, which the caller releases.
func (s *serverStream) next() (*msgr.Message, error) {
	if !s.hasOnlyValue {
		return s.call.stream.Receive()
	}
	if m := s.unread.Swap(nil); m != nil {
		return m, nil
	}
	return nil, io.EOF
}
