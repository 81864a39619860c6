package grpcmsgr

import (
	"bytes"
	"context"

	"google.golang.org/grpc"

	"github.com/asyncmsgr/asyncmsgr/msgr"
)

// A Server is a grpc.ServiceRegistrar and a [msgr.Dispatcher]. It holds nothing that needs
// stopping: [msgr.Messenger.Shutdown] is its GracefulStop, and Close its Stop. Several
// messengers may share one.
type Server struct {
	options        serverOptions
	services       registry
	callers        callers
	calls, streams msgr.Dispatcher
}

var (
	_ grpc.ServiceRegistrar = (*Server)(nil)
	_ msgr.Router           = (*Server)(nil)
)

// NewServer returns a server with no services.
func NewServer(options ...ServerOption) *Server {
	s := &Server{options: serverOptions{encoder: defaultEncoder(), maxCalls: 4096, maxStreams: 65536}}
	for _, option := range options {
		option(&s.options)
	}
	s.callers.stats = s.options.stats
	s.calls = msgr.Concurrent(s.options.maxCalls, msgr.DispatcherFunc(s.serve))
	s.streams = msgr.Concurrent(s.options.maxStreams, msgr.DispatcherFunc(s.serve))
	return s
}

// RegisterService is what generated code calls, at any time. It panics if the service is
// registered already, or if the implementation is not one of it.
func (s *Server) RegisterService(desc *grpc.ServiceDesc, implementation any) {
	s.services.add(desc, implementation)
}

// GetServiceInfo describes the services, by name, for package reflection and the like.
func (s *Server) GetServiceInfo() map[string]grpc.ServiceInfo { return s.services.describe() }

// Mount puts the server in a mux, beside the application's own handlers. Those must leave
// it the message types from 0xff00 to 0xff0f.
func (s *Server) Mount(mux *msgr.Mux) {
	for _, t := range []msgr.MessageType{typeCall, typeOpen, typeOpenWithValue} {
		mux.Handle(t, s)
	}
}

// HandlerFor implements [msgr.Router].
func (s *Server) HandlerFor(t msgr.MessageType) msgr.Dispatcher {
	switch t {
	case typeCall:
		return s.calls
	case typeOpen, typeOpenWithValue:
		return s.streams
	default:
		return nil
	}
}

// Dispatch implements [msgr.Dispatcher].
func (s *Server) Dispatch(ctx context.Context, m *msgr.Message) error {
	handler := s.HandlerFor(m.Type)
	if handler == nil {
		return msgr.ErrUnhandled
	}
	return handler.Dispatch(ctx, m)
}

// serve runs one RPC to its end.
func (s *Server) serve(ctx context.Context, m *msgr.Message) error {
	if m.Conn().Peer().Dialled {
		return msgr.Errorf(msgr.CodePermissionDenied, "grpcmsgr: a server cannot call the services of a client that has dialled it")
	}
	method, err := s.findMethod(m.Front)
	if err != nil {
		return err
	}
	encoder, err := s.findEncoder(m.Middle)
	if err != nil {
		return err
	}
	call := &serverCall{Context: ctx, server: s, method: method, encoder: encoder, conn: m.Conn(), incoming: m.Metadata, request: m}
	if m.Type == typeCall && method.unary != nil {
		return call.serveUnary()
	}
	return call.serveStream()
}

func (s *Server) findMethod(name []byte) (*method, error) {
	if known := s.services.find(name); known != nil {
		return known, nil
	}
	// Without its slash, a name would slip past an interceptor that forbids it.
	if s.options.unknown == nil || !bytes.HasPrefix(name, []byte("/")) {
		return nil, msgr.Errorf(msgr.CodeUnimplemented, "grpcmsgr: unknown method %q", name)
	}
	info := grpc.StreamServerInfo{FullMethod: string(name), IsClientStream: true, IsServerStream: true}
	return &method{StreamServerInfo: info, stream: s.options.unknown}, nil
}

func (s *Server) findEncoder(codecName []byte) (*encoder, error) {
	if len(codecName) == 0 || s.options.isCodecForced {
		return &s.options.encoder, nil
	}
	named, found := registeredCodec(string(codecName))
	if !found {
		return nil, msgr.Errorf(msgr.CodeInternal, "grpcmsgr: the server has no codec %q", codecName)
	}
	e := s.options.encoder
	e.codec = named
	return &e, nil
}
