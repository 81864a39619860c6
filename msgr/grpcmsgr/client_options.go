package grpcmsgr

import (
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/stats"

	"github.com/asyncmsgr/asyncmsgr/msgr"
)

// A ClientOption configures [NewClient] or [NewSetClient]. One that has a namesake in package grpc means
// the same.
type ClientOption func(*clientOptions)

type clientOptions struct {
	defaults    []grpc.CallOption
	priorities  map[string]msgr.Priority
	idempotent  map[string]bool
	credentials []credentials.PerRPCCredentials
	restartWait time.Duration
	fallback    grpc.ClientConnInterface
	unary       []grpc.UnaryClientInterceptor
	stream      []grpc.StreamClientInterceptor
	stats       statsHandlers
}

// WithDefaultCallOptions adds options that every call starts from.
func WithDefaultCallOptions(options ...grpc.CallOption) ClientOption {
	return func(o *clientOptions) { o.defaults = append(o.defaults, options...) }
}

// WithFallback has old, as a rule a *grpc.ClientConn for the same address, carry the client's
// calls for as long as the server does not speak our protocol. Meanwhile the client dials again
// now and then, at most 10 s apart, and it moves over when that succeeds.
//
// The client's interceptors, credentials and stats handlers apply to every call, so old needs
// only transport credentials. If the messenger must authenticate its peers, a call goes by old
// only over TLS, and to a server that the messenger's own Auth and Authorize accept. The caller
// closes old, after the client.
func WithFallback(old grpc.ClientConnInterface) ClientOption {
	return func(o *clientOptions) { o.fallback = old }
}

// WithIdempotent names unary methods, such as pb.Store_Get_FullMethodName, that may safely run twice.
// A client of a set hedges those, as [peers.Set.Hedge] does.
func WithIdempotent(fullMethods ...string) ClientOption {
	return func(o *clientOptions) {
		for _, method := range fullMethods {
			o.idempotent[method] = true
		}
	}
}

// WithMethodPriority gives a priority to each call of a method, such as
// pb.Store_Heartbeat_FullMethodName, that has no [Priority] option.
func WithMethodPriority(fullMethod string, priority msgr.Priority) ClientOption {
	return func(o *clientOptions) { o.priorities[fullMethod] = priority }
}

// WithPerRPCCredentials adds credentials that go in the metadata of every call.
func WithPerRPCCredentials(c credentials.PerRPCCredentials) ClientOption {
	return func(o *clientOptions) { o.credentials = append(o.credentials, c) }
}

// WithRestartWait sets how long a server that has shut down in good order is expected to
// be away. Until then even calls without grpc.WaitForReady wait for it. The default is 5 s.
// A client of a set goes to another server instead.
func WithRestartWait(wait time.Duration) ClientOption {
	return func(o *clientOptions) { o.restartWait = wait }
}

// WithStatsHandler adds a handler that hears of each conn and each RPC.
func WithStatsHandler(h stats.Handler) ClientOption {
	return func(o *clientOptions) { o.stats = append(o.stats, h) }
}

// WithUnaryInterceptor adds an interceptor of unary calls, outside all that there are so far.
func WithUnaryInterceptor(i grpc.UnaryClientInterceptor) ClientOption {
	return func(o *clientOptions) { o.unary = append([]grpc.UnaryClientInterceptor{i}, o.unary...) }
}

// WithChainUnaryInterceptor adds interceptors of unary calls. The first is the outermost.
//
// The *grpc.ClientConn that each is given is [Client.ClientConn].
func WithChainUnaryInterceptor(interceptors ...grpc.UnaryClientInterceptor) ClientOption {
	return func(o *clientOptions) { o.unary = append(o.unary, interceptors...) }
}

// WithStreamInterceptor adds an interceptor of streams, outside all that there are so far.
func WithStreamInterceptor(i grpc.StreamClientInterceptor) ClientOption {
	return func(o *clientOptions) { o.stream = append([]grpc.StreamClientInterceptor{i}, o.stream...) }
}

// WithChainStreamInterceptor is [WithChainUnaryInterceptor] for streams.
func WithChainStreamInterceptor(interceptors ...grpc.StreamClientInterceptor) ClientOption {
	return func(o *clientOptions) { o.stream = append(o.stream, interceptors...) }
}
