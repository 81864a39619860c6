package grpcmsgr

import (
	"bytes"
	"context"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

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
	for _, t := range []msgr.MessageType{typeCall, typeOpen, typeOpenWithValue, typeAskLimit} {
		mux.Handle(t, s)
	}
}

// HandlerFor implements [msgr.Router].
func (s *Server) HandlerFor(t msgr.MessageType) msgr.Dispatcher {
	switch t {
	case typeCall, typeAskLimit:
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
	if m.Type == typeAskLimit && m.IsCall() {
		return m.Reply(ctx, &msgr.Message{Data: appendSize(nil, s.options.encoder.maxReceive)})
	}
	call, err := s.admit(ctx, m)
	switch {
	case err != nil:
		return packStatus(status.Convert(err), msgr.Metadata{notRunKey: {""}})
	case m.Type == typeCall && call.method.unary != nil:
		return call.serveUnary()
	default:
		return call.serveStream()
	}
}

// admit returns the call that a request begins, or else a status error.
func (s *Server) admit(ctx context.Context, m *msgr.Message) (*serverCall, error) {
	// A conn carries calls both ways, but only a peer that dialled us was checked as a client.
	if m.Conn().Peer().Dialled {
		return nil, status.Error(codes.PermissionDenied, "grpcmsgr: a server cannot call the services of a client that has dialled it")
	}
	if !m.IsCall() {
		return nil, status.Error(codes.Internal, "grpcmsgr: the request is a one-way message")
	}
	if err := checkMetadata(metadata.MD(m.Metadata)); err != nil {
		return nil, err
	}
	method, err := s.findMethod(m.Front)
	if err != nil {
		return nil, err
	}
	terms, err := parseTerms(m.Middle)
	if err != nil {
		return nil, err
	}
	return &serverCall{
		Context: ctx, server: s, method: method, encoder: s.findEncoder(terms.codecName), maxResponse: terms.maxReceive,
		conn: m.Conn(), incoming: m.Metadata, request: m,
	}, nil
}

func (s *Server) findMethod(name []byte) (*method, error) {
	if known := s.services.find(name); known != nil {
		return known, nil
	}
	// Without its slash, a name would slip past an interceptor that forbids it.
	path, isRooted := bytes.CutPrefix(name, []byte("/"))
	slash := bytes.LastIndexByte(path, '/')
	if !isRooted || slash < 0 {
		return nil, status.Errorf(codes.Unimplemented, "malformed method name: %q", name)
	}
	if s.options.unknown != nil {
		info := grpc.StreamServerInfo{FullMethod: string(name), IsClientStream: true, IsServerStream: true}
		return &method{StreamServerInfo: info, stream: s.options.unknown}, nil
	}
	// Clients look for these words, which are grpc-go's.
	if s.services.has(string(path[:slash])) {
		return nil, status.Errorf(codes.Unimplemented, "unknown method %s for service %s", path[slash+1:], path[:slash])
	}
	return nil, status.Errorf(codes.Unimplemented, "unknown service %s", path[:slash])
}

// findEncoder takes a codec that is not registered for another name of protobuf's, as grpc-go does.
func (s *Server) findEncoder(codecName string) *encoder {
	if codecName == "" || s.options.isCodecForced {
		return &s.options.encoder
	}
	e := s.options.encoder
	if named, found := registeredCodec(codecName); found {
		e.codec = named
	}
	return &e
}
