package suites

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/auth"
	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/logging"
	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/recovery"
	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/retry"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/contrib/instrumentation/google.golang.org/grpc/otelgrpc"
	"go.opentelemetry.io/otel/propagation"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"
	"google.golang.org/grpc"
	channelzpb "google.golang.org/grpc/channelz/grpc_channelz_v1"
	channelz "google.golang.org/grpc/channelz/service"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/interop"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/reflection"
	reflectionpb "google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/status"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/msgr/grpcmsgr"
)

// A funcServer answers EmptyCall with a function.
type funcServer struct {
	echoServer
	handle func(context.Context) error
}

func (s funcServer) EmptyCall(ctx context.Context, _ *pb.Empty) (*pb.Empty, error) {
	return &pb.Empty{}, s.handle(ctx)
}

func TestOneTraceSpansClientPrimaryAndReplica(t *testing.T) {
	recorder := tracetest.NewSpanRecorder()
	options := []otelgrpc.Option{
		otelgrpc.WithTracerProvider(sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(recorder))),
		otelgrpc.WithPropagators(propagation.TraceContext{}),
	}
	traced := func(service pb.TestServiceServer) pb.TestServiceClient {
		server := grpcmsgr.NewServer(grpcmsgr.StatsHandler(otelgrpc.NewServerHandler(options...)))
		pb.RegisterTestServiceServer(server, service)
		return pb.NewTestServiceClient(connect(t, server, grpcmsgr.WithStatsHandler(otelgrpc.NewClientHandler(options...))))
	}
	replica := traced(interop.NewTestServer())
	primary := traced(funcServer{handle: func(ctx context.Context) error {
		stream, err := replica.StreamingInputCall(ctx)
		if err == nil {
			_, err = stream.CloseAndRecv()
		}
		return err
	}})
	_, err := primary.EmptyCall(patient(t), &pb.Empty{})
	require.NoError(t, err)

	require.Eventually(t, func() bool { return len(recorder.Ended()) == 4 }, testenv.Patience, time.Millisecond)
	spans := recorder.Started()
	assert.False(t, spans[0].Parent().IsValid())
	for i, span := range spans {
		assert.Equal(t, "grpc.testing.TestService/"+[]string{"EmptyCall", "StreamingInputCall"}[i/2], span.Name())
		assert.Equal(t, []trace.SpanKind{trace.SpanKindClient, trace.SpanKindServer}[i%2], span.SpanKind())
		assert.Equal(t, spans[0].SpanContext().TraceID(), span.SpanContext().TraceID())
		if i > 0 {
			assert.Equal(t, spans[i-1].SpanContext().SpanID(), span.Parent().SpanID())
		}
	}
}

func TestGoGRPCMiddleware(t *testing.T) {
	finished := make(chan map[string]any, 100)
	logger := logging.LoggerFunc(func(_ context.Context, _ logging.Level, _ string, fields ...any) {
		line := map[string]any{}
		for i := logging.Fields(fields).Iterator(); i.Next(); {
			key, value := i.At()
			line[key] = value
		}
		finished <- line
	})
	atFinish := logging.WithLogOnEvents(logging.FinishCall)
	authenticate := func(ctx context.Context) (context.Context, error) {
		_, err := auth.AuthFromMD(ctx, "bearer")
		return ctx, err
	}
	recoverAsUnavailable := recovery.WithRecoveryHandler(func(any) error { return status.Error(codes.Unavailable, "try again") })
	server := grpcmsgr.NewServer(
		grpcmsgr.ChainUnaryInterceptor(auth.UnaryServerInterceptor(authenticate), recovery.UnaryServerInterceptor(recoverAsUnavailable)),
		grpcmsgr.ChainStreamInterceptor(logging.StreamServerInterceptor(logger, atFinish), auth.StreamServerInterceptor(authenticate)))
	var attempts atomic.Int32
	pb.RegisterTestServiceServer(server, funcServer{handle: func(context.Context) error {
		if attempts.Add(1) < 3 {
			panic("not yet")
		}
		return nil
	}})
	client := pb.NewTestServiceClient(connect(t, server, grpcmsgr.WithChainUnaryInterceptor(
		logging.UnaryClientInterceptor(logger, atFinish), retry.UnaryClientInterceptor(retry.WithBackoff(retry.BackoffLinear(0))))))

	_, err := client.EmptyCall(patient(t), &pb.Empty{})
	assert.Equal(t, codes.Unauthenticated, status.Code(err))
	assert.Equal(t, "Unauthenticated", testenv.Receive(t, finished)["grpc.code"])

	ctx := metadata.AppendToOutgoingContext(patient(t), "authorization", "bearer token")
	_, err = client.EmptyCall(ctx, &pb.Empty{}, retry.WithMax(5))
	require.NoError(t, err)
	assert.EqualValues(t, 3, attempts.Load())
	assert.Equal(t, "OK", testenv.Receive(t, finished)["grpc.code"])

	interop.DoEmptyStream(ctx, client)
	line := testenv.Receive(t, finished)
	assert.Equal(t, "bidi_stream", line["grpc.method_type"])
	assert.Contains(t, line["peer.address"], "127.0.0.1:")
}

func TestServicesThatShipWithGRPC(t *testing.T) {
	server, healthServer := grpcmsgr.NewServer(), health.NewServer()
	healthpb.RegisterHealthServer(server, healthServer)
	reflection.Register(server)
	channelz.RegisterChannelzServiceToServer(server)
	var cc grpc.ClientConnInterface = connect(t, server)

	watch, err := healthpb.NewHealthClient(cc).Watch(patient(t), &healthpb.HealthCheckRequest{})
	require.NoError(t, err)
	for _, want := range []string{"SERVING", "NOT_SERVING"} {
		r, err := watch.Recv()
		require.NoError(t, err)
		assert.Equal(t, want, r.Status.String())
		healthServer.Shutdown()
	}

	mirror, err := reflectionpb.NewServerReflectionClient(cc).ServerReflectionInfo(patient(t))
	require.NoError(t, err)
	require.NoError(t, mirror.Send(&reflectionpb.ServerReflectionRequest{MessageRequest: &reflectionpb.ServerReflectionRequest_ListServices{}}))
	listed, err := mirror.Recv()
	require.NoError(t, err)
	assert.Len(t, listed.GetListServicesResponse().GetService(), 4, "reflection has two versions")
	assert.Contains(t, listed.String(), "grpc.health.v1.Health")

	_, err = channelzpb.NewChannelzClient(cc).GetServers(patient(t), &channelzpb.GetServersRequest{})
	assert.NoError(t, err)
}
