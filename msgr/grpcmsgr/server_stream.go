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
}

// serveStream serves every RPC but a plain call of a unary method.
func (c *serverCall) serveStream() error {
	c.Context, c.cancel = context.WithCancel(c.Context)
	defer c.cancel()
	c.stream = c.request.Stream()
	s := &serverStream{call: c, ctx: c.begin(), hasOnlyValue: c.request.Type != typeOpen || c.stream == nil}
	if s.hasOnlyValue {
		c.request.Retain() // A goroutine of the handler's may be reading it as the handler returns.
		s.unread.Store(c.request)
		defer s.dropUnread()
	}

	err := s.run()
	if reply := s.reply.Swap(nil); reply != nil {
		defer reply.free()
		return c.end(&reply.message, err)
	}
	if c.stream == nil && err == nil {
		err = status.Error(codes.Internal, "grpcmsgr: the handler sent no response to a unary call")
	}
	return c.end(&msgr.Message{}, err)
}

func (s *serverStream) dropUnread() {
	if unread := s.unread.Swap(nil); unread != nil {
		unread.Release()
	}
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

func (s *serverStream) Context() context.Context  { return s.ctx }
func (s *serverStream) SetTrailer(md metadata.MD) { _ = s.call.SetTrailer(md) }

func (s *serverStream) SetHeader(md metadata.MD) error {
	if err := checkMetadata(md); err != nil {
		return err
	}
	return s.call.SetHeader(md)
}

func (s *serverStream) SendHeader(md metadata.MD) error {
	if err := checkMetadata(md); err != nil {
		return err
	}
	return s.call.SendHeader(md)
}

// SendMsg ends the RPC if it fails, and so does RecvMsg.
func (s *serverStream) SendMsg(v any) error {
	c := s.call
	if c.stream == nil {
		return s.keepReply(v)
	}
	d := c.newDraft()
	defer d.free()
	if err := c.encode(d, v); err != nil {
		return c.fail(err)
	}
	if err := s.send(d); err != nil {
		return c.fail(localStatus(c, err))
	}
	c.report.sent(v, d.size)
	return nil
}

func (s *serverStream) send(d *draft) error {
	c := s.call
	c.sending.Lock()
	defer c.sending.Unlock()
	if err := c.Err(); err != nil {
		return err
	}
	d.message.Type, d.message.Metadata = typeValue, c.takeHeader()
	return c.stream.Send(&d.message)
}

// keepReply holds the answer to a plain call until the handler has returned its status. One that
// the client would refuse ends the call at once, which is no fault of the send.
func (s *serverStream) keepReply(v any) error {
	c := s.call
	d := c.newDraft()
	err := c.encodeReply(d, v)
	if err == nil && c.Err() != nil {
		err = localStatus(c, c.Err())
	}
	switch {
	case err != nil:
		_ = c.fail(err)
	case d.size > c.maxResponse:
		_ = c.fail(tooLargeToReceive(d.size, c.maxResponse))
	case s.reply.CompareAndSwap(nil, d):
		return nil
	default:
		_ = c.fail(status.Error(codes.Internal, "grpcmsgr: the handler sent two responses to a unary call"))
	}
	d.free()
	return err
}

func (s *serverStream) RecvMsg(v any) error {
	err := s.receive(v)
	if s.call.method.IsClientStream || s.hasReceived {
		return err
	}
	s.hasReceived = true
	if isEOF(err) {
		return s.call.fail(status.Error(codes.Internal, "grpcmsgr: the client sent no request"))
	}
	if err != nil {
		return err
	}
	// The one request counts only if the client's half-close follows it.
	switch err := s.receive(v); {
	case isEOF(err):
		return nil
	case err != nil:
		return err
	}
	return s.call.fail(status.Error(codes.Internal, "grpcmsgr: the client sent two requests, and the method takes one"))
}

func (s *serverStream) receive(v any) error {
	m, err := s.next()
	switch {
	case isEOF(err):
		return err
	case err != nil:
		return s.call.fail(localStatus(s.call, err))
	}
	defer m.Release()
	return s.call.decode(m, v)
}

// next returns the client's next message, which the caller releases.
func (s *serverStream) next() (*msgr.Message, error) {
	if err := s.call.Err(); err != nil {
		return nil, err
	}
	if !s.hasOnlyValue {
		return s.call.stream.Receive()
	}
	if m := s.unread.Swap(nil); m != nil {
		return m, nil
	}
	return nil, io.EOF
}
