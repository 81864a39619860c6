package grpcmsgr

import (
	"context"

	"google.golang.org/grpc"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/stats"
)

// A ServerOption configures [NewServer]. One that has a namesake in package grpc means
// the same.
type ServerOption func(*serverOptions)

type serverOptions struct {
	encoder              encoder
	isCodecForced        bool
	maxCalls, maxStreams int
	unary                grpc.UnaryServerInterceptor
	stream               grpc.StreamServerInterceptor
	stats                statsHandlers
	unknown              grpc.StreamHandler
}

// MaxHandlers bounds the handlers that run at once, over all conns, as [msgr.Concurrent]
// does. The rest wait. Streams have a bound of their own, so that long ones cannot shut
// out unary calls. The defaults are 4,096 calls and 65,536 streams.
func MaxHandlers(calls, streams int) ServerOption {
	return func(o *serverOptions) { o.maxCalls, o.maxStreams = calls, streams }
}

// MaxRecvMsgSize bounds each message that the server receives. The default is 4 MiB.
func MaxRecvMsgSize(bytes int) ServerOption {
	return func(o *serverOptions) { o.encoder.maxReceive = bytes }
}

// MaxSendMsgSize bounds each message that the server sends. By default only
// [msgr.Config.MaxMessageSize] does.
func MaxSendMsgSize(bytes int) ServerOption {
	return func(o *serverOptions) { o.encoder.maxSend = bytes }
}

// ForceServerCodec uses one codec for every call, whichever the client names.
func ForceServerCodec(c encoding.Codec) ServerOption { return ForceServerCodecV2(oldCodec{c}) }

// ForceServerCodecV2 is [ForceServerCodec] for the newer kind of codec.
func ForceServerCodecV2(c encoding.CodecV2) ServerOption {
	return func(o *serverOptions) { o.encoder.codec, o.isCodecForced = newCodec(c), true }
}

// StatsHandler adds a handler that hears of each RPC, and of each conn from its first RPC on.
func StatsHandler(h stats.Handler) ServerOption {
	return func(o *serverOptions) { o.stats = append(o.stats, h) }
}

// UnknownServiceHandler serves each method that is not registered, as a stream.
func UnknownServiceHandler(h grpc.StreamHandler) ServerOption {
	return func(o *serverOptions) { o.unknown = h }
}

// UnaryInterceptor adds an interceptor of unary calls, outside all that there are so far.
func UnaryInterceptor(i grpc.UnaryServerInterceptor) ServerOption {
	return func(o *serverOptions) { o.unary = nestUnary(i, o.unary) }
}

// ChainUnaryInterceptor adds interceptors of unary calls. The first is the outermost.
func ChainUnaryInterceptor(interceptors ...grpc.UnaryServerInterceptor) ServerOption {
	return func(o *serverOptions) {
		for _, i := range interceptors {
			o.unary = nestUnary(o.unary, i)
		}
	}
}

// StreamInterceptor adds an interceptor of streams, outside all that there are so far.
func StreamInterceptor(i grpc.StreamServerInterceptor) ServerOption {
	return func(o *serverOptions) { o.stream = nestStream(i, o.stream) }
}

// ChainStreamInterceptor adds interceptors of streams. The first is the outermost.
func ChainStreamInterceptor(interceptors ...grpc.StreamServerInterceptor) ServerOption {
	return func(o *serverOptions) {
		for _, i := range interceptors {
			o.stream = nestStream(o.stream, i)
		}
	}
}

// nestUnary makes one interceptor of two, either of which may be nil.
func nestUnary(outer, inner grpc.UnaryServerInterceptor) grpc.UnaryServerInterceptor {
	switch {
	case outer == nil:
		return inner
	case inner == nil:
		return outer
	}
	return func(ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
		return outer(ctx, request, info, func(ctx context.Context, request any) (any, error) {
			return inner(ctx, request, info, handler)
		})
	}
}

// nestStream is nestUnary for streams.
func nestStream(outer, inner grpc.StreamServerInterceptor) grpc.StreamServerInterceptor {
	switch {
	case outer == nil:
		return inner
	case inner == nil:
		return outer
	}
	return func(service any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
		return outer(service, stream, info, func(service any, stream grpc.ServerStream) error {
			return inner(service, stream, info, handler)
		})
	}
}
