package grpcmsgr_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"testing"

	"github.com/rs/zerolog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/status"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/grpcmsgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/mtls"
	"github.com/asyncmsgr/asyncmsgr/msgr/peers"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp"
)

const (
	anyPort = "127.0.0.1:0"

	// typeCall is the message type of a unary call, for tests that play a peer of their own.
	typeCall msgr.MessageType = 0xff00

	unaryMethod  = pb.TestService_UnaryCall_FullMethodName
	duplexMethod = pb.TestService_FullDuplexCall_FullMethodName
)

type (
	request        = pb.SimpleRequest
	response       = pb.SimpleResponse
	streamRequest  = pb.StreamingOutputCallRequest
	streamResponse = pb.StreamingOutputCallResponse
	duplexServer   = pb.TestService_FullDuplexCallServer
)

// A service echoes each payload. A test can put something else before that, or in its place.
type service struct {
	pb.UnimplementedTestServiceServer
	beforeUnary func(context.Context) error
	duplex      func(duplexServer) error
}

func (s *service) UnaryCall(ctx context.Context, r *request) (*response, error) {
	if s.beforeUnary != nil {
		if err := s.beforeUnary(ctx); err != nil {
			return nil, err
		}
	}
	return &response{Payload: r.Payload}, nil
}

func (s *service) StreamingOutputCall(r *streamRequest, stream pb.TestService_StreamingOutputCallServer) error {
	return stream.Send(&streamResponse{Payload: r.Payload})
}

func (s *service) FullDuplexCall(stream duplexServer) error {
	if s.duplex != nil {
		return s.duplex(stream)
	}
	return echo(stream)
}

func echo(stream duplexServer) error {
	for {
		r, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			err = stream.Send(&streamResponse{Payload: r.Payload})
		}
		if err != nil {
			return err
		}
	}
}

var pattern = bytes.Repeat([]byte("a prime number of bytes"), 200_000)

func payload(size int) *pb.Payload { return &pb.Payload{Body: pattern[:size]} }

// start starts a messenger on TCP, whose pool must be empty when the test ends.
func start(tb testing.TB, config msgr.Config) *msgr.Messenger {
	return startOn(tb, tcp.Stack{}, config)
}

func startOn(tb testing.TB, stack msgr.Stack, config msgr.Config) *msgr.Messenger {
	pool, err := chunkpool.New(chunkpool.Config{})
	require.NoError(tb, err)
	config.Pool, config.Logger = pool, zerolog.Nop()
	m, err := msgr.New(stack, config)
	require.NoError(tb, err)
	tb.Cleanup(func() {
		assert.NoError(tb, m.Close())
		assert.NoError(tb, pool.Close())
	})
	return m
}

func mutualTLS(tb testing.TB, config *tls.Config) []msgr.Auth {
	auth, err := mtls.New(config)
	require.NoError(tb, err)
	return []msgr.Auth{auth}
}

func listen(tb testing.TB, m *msgr.Messenger, addr string) string {
	bound, err := m.Listen(addr)
	require.NoError(tb, err)
	return bound.String()
}

func newServer(s *service, options ...grpcmsgr.ServerOption) *grpcmsgr.Server {
	server := grpcmsgr.NewServer(options...)
	pb.RegisterTestServiceServer(server, s)
	return server
}

// serve returns the address of a new messenger with the dispatcher.
func serve(tb testing.TB, d msgr.Dispatcher) string {
	return listen(tb, start(tb, msgr.Config{Dispatcher: d}), anyPort)
}

func dial(tb testing.TB, addr string, options ...grpcmsgr.ClientOption) *grpcmsgr.Client {
	return dialFrom(tb, start(tb, msgr.Config{}), addr, options...)
}

func dialFrom(tb testing.TB, m *msgr.Messenger, addr string, options ...grpcmsgr.ClientOption) *grpcmsgr.Client {
	cc, err := grpcmsgr.NewClient(m, addr, options...)
	require.NoError(tb, err)
	tb.Cleanup(func() { assert.NoError(tb, cc.Close()) })
	return cc
}

// onBoth runs a test on grpc-go too, which shows that what it expects is what gRPC does.
func onBoth(t *testing.T, s *service, test func(*testing.T, grpc.ClientConnInterface)) {
	t.Run("grpc-go", func(t *testing.T) { test(t, dialGRPC(t, s, nil)) })
	t.Run("grpcmsgr", func(t *testing.T) { test(t, dial(t, serve(t, newServer(s)))) })
	t.Run("set", func(t *testing.T) {
		cc, _ := dialSet(t, start(t, msgr.Config{}), map[string]peers.Peer{"only": {Addr: serve(t, newServer(s))}}, grpcmsgr.WithIdempotent(unaryMethod))
		test(t, cc)
	})
}

func dialGRPC(t *testing.T, s *service, serverOptions []grpc.ServerOption, options ...grpc.DialOption) *grpc.ClientConn {
	_, addr := serveOld(t, anyPort, s, serverOptions...)
	return dialOld(t, addr, insecure.NewCredentials(), options...)
}

func patient(tb testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(tb.Context(), testenv.Patience)
	tb.Cleanup(cancel)
	return ctx
}

func call(ctx context.Context, cc grpc.ClientConnInterface, options ...grpc.CallOption) error {
	_, err := pb.NewTestServiceClient(cc).UnaryCall(ctx, &request{}, options...)
	return err
}

func openDuplex(ctx context.Context, tb testing.TB, cc grpc.ClientConnInterface, options ...grpc.CallOption) pb.TestService_FullDuplexCallClient {
	stream, err := pb.NewTestServiceClient(cc).FullDuplexCall(ctx, options...)
	require.NoError(tb, err)
	return stream
}

// converse runs a whole stream, of one message each way.
func converse(ctx context.Context, cc grpc.ClientConnInterface, size int, options ...grpc.CallOption) error {
	stream, err := pb.NewTestServiceClient(cc).FullDuplexCall(ctx, options...)
	if err != nil {
		return err
	}
	if err := stream.Send(&streamRequest{Payload: payload(size)}); err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	_ = stream.CloseSend()
	return receiveOne(stream, size)
}

// download is converse for a method whose client sends just one message.
func download(ctx context.Context, cc grpc.ClientConnInterface, size int, options ...grpc.CallOption) error {
	stream, err := pb.NewTestServiceClient(cc).StreamingOutputCall(ctx, &streamRequest{Payload: payload(size)}, options...)
	if err != nil {
		return err
	}
	return receiveOne(stream, size)
}

func receiveOne(stream pb.TestService_StreamingOutputCallClient, size int) error {
	r, err := stream.Recv()
	if err != nil {
		return err
	}
	if !bytes.Equal(pattern[:size], r.Payload.GetBody()) {
		return status.Error(codes.DataLoss, "the payload came back changed")
	}
	switch _, err = stream.Recv(); {
	case errors.Is(err, io.EOF):
		return nil
	case err == nil:
		return status.Error(codes.DataLoss, "the payload came back twice")
	}
	return err
}

func assertCode(tb testing.TB, want codes.Code, err error) {
	tb.Helper()
	assert.Equal(tb, want, status.Code(err), "%v", err)
}
