package grpcmsgr

import (
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
)

// NewGRPCServer returns a grpc.Server with the same services as s, for clients that speak HTTP/2.
// Serve it on [msgr.Messenger.OtherProtocols], and stop it yourself. It has the interceptors, stats
// handlers, limits on size and codec of s, and then the given options.
//
// The messenger's Auth does not cover it, so credentials come first: credentials.NewTLS, or
// insecure.NewCredentials for a server that anyone may call. A service that is registered with s
// later goes to both, and grpc-go allows that only before Serve.
func (s *Server) NewGRPCServer(creds credentials.TransportCredentials, options ...grpc.ServerOption) *grpc.Server {
	if creds == nil {
		panic("grpcmsgr: NewGRPCServer needs credentials, if only insecure.NewCredentials()")
	}
	o := &s.options
	same := []grpc.ServerOption{grpc.Creds(creds), grpc.MaxRecvMsgSize(o.encoder.maxReceive), grpc.MaxSendMsgSize(o.encoder.maxSend)}
	if o.isCodecForced {
		same = append(same, grpc.ForceServerCodecV2(o.encoder.codec))
	}
	if o.unary != nil {
		same = append(same, grpc.ChainUnaryInterceptor(o.unary))
	}
	if o.stream != nil {
		same = append(same, grpc.ChainStreamInterceptor(o.stream))
	}
	if o.unknown != nil {
		same = append(same, grpc.UnknownServiceHandler(o.unknown))
	}
	for _, h := range o.stats {
		same = append(same, grpc.StatsHandler(h))
	}
	twin := grpc.NewServer(append(same, options...)...)
	s.services.share(twin)
	return twin
}
