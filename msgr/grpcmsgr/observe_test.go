package grpcmsgr_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/stats"
	"google.golang.org/grpc/status"

	"github.com/asyncmsgr/asyncmsgr/msgr/grpcmsgr"
)

// A journal notes what interceptors and stats handlers see.
type journal struct {
	mu    sync.Mutex
	lines []string
}

func (j *journal) note(words ...any) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.lines = append(j.lines, fmt.Sprint(words...))
}

func (j *journal) read() []string {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Clone(j.lines)
}

func TestInterceptorsRunInOrder(t *testing.T) {
	var j journal
	serverUnary := func(name string) grpc.UnaryServerInterceptor {
		return func(ctx context.Context, r any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
			j.note(name, info.FullMethod)
			return handler(ctx, r)
		}
	}
	serverStream := func(name string) grpc.StreamServerInterceptor {
		return func(s any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
			assert.True(t, info.IsClientStream && info.IsServerStream)
			j.note(name, info.FullMethod)
			return handler(s, stream)
		}
	}
	clientUnary := func(name string) grpc.UnaryClientInterceptor {
		return func(ctx context.Context, method string, r, reply any, cc *grpc.ClientConn, next grpc.UnaryInvoker, options ...grpc.CallOption) error {
			j.note(name, method)
			return next(ctx, method, r, reply, cc, options...)
		}
	}
	clientStream := func(name string) grpc.StreamClientInterceptor {
		return func(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, method string, next grpc.Streamer, options ...grpc.CallOption) (grpc.ClientStream, error) {
			j.note(name, method)
			return next(ctx, desc, cc, method, options...)
		}
	}
	addr := serve(t, newServer(&service{},
		grpcmsgr.ChainUnaryInterceptor(serverUnary("5"), serverUnary("6")), grpcmsgr.UnaryInterceptor(serverUnary("4")),
		grpcmsgr.ChainStreamInterceptor(serverStream("5"), serverStream("6")), grpcmsgr.StreamInterceptor(serverStream("4"))))
	cc := dial(t, addr,
		grpcmsgr.WithChainUnaryInterceptor(clientUnary("2"), clientUnary("3")), grpcmsgr.WithUnaryInterceptor(clientUnary("1")),
		grpcmsgr.WithChainStreamInterceptor(clientStream("2"), clientStream("3")), grpcmsgr.WithStreamInterceptor(clientStream("1")))
	require.NoError(t, call(patient(t), cc))
	require.NoError(t, converse(patient(t), cc, 1))
	var want []string
	for _, method := range []string{unaryMethod, duplexMethod} {
		for i := range 6 {
			want = append(want, fmt.Sprint(i+1, method))
		}
	}
	assert.Equal(t, want, j.read())
}

func TestAnInterceptorsClientConnStandsInForTheClient(t *testing.T) {
	var standIn *grpc.ClientConn
	addr := serve(t, newServer(&service{}))
	cc := dial(t, addr, grpcmsgr.WithUnaryInterceptor(
		func(ctx context.Context, method string, r, reply any, cc *grpc.ClientConn, next grpc.UnaryInvoker, options ...grpc.CallOption) error {
			standIn = cc
			return next(ctx, method, r, reply, cc, options...)
		}))
	require.NoError(t, call(patient(t), cc))
	assert.Equal(t, addr, standIn.Target())
	assert.NoError(t, call(patient(t), standIn))
	assert.NoError(t, converse(patient(t), standIn, 1))
}

type (
	rpcTag  struct{}
	connTag struct{}
)

func (*journal) TagConn(ctx context.Context, _ *stats.ConnTagInfo) context.Context {
	return context.WithValue(ctx, connTag{}, "tagged")
}

func (*journal) TagRPC(ctx context.Context, info *stats.RPCTagInfo) context.Context {
	return context.WithValue(ctx, rpcTag{}, info.FullMethodName)
}

func (j *journal) HandleConn(ctx context.Context, event stats.ConnStats) {
	j.note(fmt.Sprintf("%T client=%t %v", event, event.IsClient(), ctx.Value(connTag{})))
}

func (j *journal) HandleRPC(ctx context.Context, event stats.RPCStats) {
	var facts any
	switch e := event.(type) {
	case *stats.Begin:
		facts = []bool{e.FailFast, e.IsClientStream, e.IsServerStream}
	case *stats.InHeader:
		facts = []any{e.FullMethod, e.Header["key"], e.RemoteAddr != nil}
	case *stats.OutHeader:
		facts = []any{e.FullMethod, e.Header["key"], e.RemoteAddr != nil}
	case *stats.InPayload:
		facts = []any{e.Length, fmt.Sprintf("%T", e.Payload)}
	case *stats.OutPayload:
		facts = []any{e.Length, fmt.Sprintf("%T", e.Payload)}
	case *stats.InTrailer:
		facts = e.Trailer["key"]
	case *stats.OutTrailer:
		facts = e.Trailer["key"]
	case *stats.End:
		facts = status.Code(e.Error)
	default:
		return // It is about balancers.
	}
	j.note(fmt.Sprintf("%T client=%t %v %v %v", event, event.IsClient(), ctx.Value(rpcTag{}), ctx.Value(connTag{}), facts))
}

func TestStatsHandlersHearWhatTheyWouldFromGRPC(t *testing.T) {
	annotate := func(ctx context.Context) error {
		assert.NotNil(t, ctx.Value(rpcTag{}))
		assert.NoError(t, grpc.SetHeader(ctx, metadata.Pairs("key", "header")))
		return grpc.SetTrailer(ctx, metadata.Pairs("key", "trailer"))
	}
	s := &service{beforeUnary: annotate, duplex: func(stream duplexServer) error {
		_ = annotate(stream.Context())
		_ = echo(stream)
		return status.Error(codes.Aborted, "stop")
	}}
	// grpc-go tells of some events from other goroutines, so their order is not compared.
	hear := func(connect func(t *testing.T, client, server *journal) grpc.ClientConnInterface) (heard []string) {
		var client, server journal
		t.Run("run", func(t *testing.T) {
			cc, ctx := connect(t, &client, &server), metadata.AppendToOutgoingContext(patient(t), "key", "request")
			_, err := pb.NewTestServiceClient(cc).UnaryCall(ctx, &request{Payload: payload(10)})
			require.NoError(t, err)
			require.NoError(t, download(ctx, cc, 20))
			assertCode(t, codes.Aborted, converse(ctx, cc, 30))
		})
		const events = 2 * (2 + 3*7) // At each end: two for the conn, and seven for each RPC.
		eventually(t, "all is heard", func() bool { return len(client.read())+len(server.read()) >= events })
		return append(client.read(), server.read()...)
	}
	want := hear(func(t *testing.T, client, server *journal) grpc.ClientConnInterface {
		return dialGRPC(t, s, []grpc.ServerOption{grpc.StatsHandler(server)}, grpc.WithStatsHandler(client))
	})
	got := hear(func(t *testing.T, client, server *journal) grpc.ClientConnInterface {
		return dial(t, serve(t, newServer(s, grpcmsgr.StatsHandler(server))), grpcmsgr.WithStatsHandler(client))
	})
	assert.ElementsMatch(t, want, got)
}
