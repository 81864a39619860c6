package grpcmsgr_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/msgr/grpcmsgr"
)

// Each test of this file runs on grpc-go and on us.

func TestPayloadsOfEverySizeComeBackWhole(t *testing.T) {
	onBoth(t, &service{}, func(t *testing.T, cc grpc.ClientConnInterface) {
		for _, size := range []int{0, 1, 1024, 2042, 2043, 2048, 16 << 10, 64 << 10, 3 << 20} {
			got, err := pb.NewTestServiceClient(cc).UnaryCall(patient(t), &request{Payload: payload(size)})
			require.NoError(t, err)
			assert.True(t, proto.Equal(payload(size), got.Payload), size)
			assert.NoError(t, converse(patient(t), cc, size), size)
			assert.NoError(t, download(patient(t), cc, size), size)
		}
	})
}

func TestAHandlersContext(t *testing.T) {
	contexts := make(chan context.Context, 1)
	s := &service{beforeUnary: func(ctx context.Context) error {
		contexts <- ctx
		return nil
	}}
	onBoth(t, s, func(t *testing.T, cc grpc.ClientConnInterface) {
		sent := metadata.AppendToOutgoingContext(patient(t), "Key", "one", "key", "two", "raw-bin", "\x00\xff")
		var server peer.Peer
		require.NoError(t, call(sent, cc, grpc.Peer(&server)))
		ctx := <-contexts

		md, _ := metadata.FromIncomingContext(ctx)
		assert.Equal(t, []string{"one", "two"}, md["key"])
		assert.Equal(t, []string{"\x00\xff"}, md["raw-bin"])
		_, passesOn := metadata.FromOutgoingContext(ctx)
		assert.False(t, passesOn)
		method, _ := grpc.Method(ctx)
		assert.Equal(t, unaryMethod, method)
		client, _ := peer.FromContext(ctx)
		assert.Equal(t, server.LocalAddr.String(), client.Addr.(*net.TCPAddr).String())
		assert.Equal(t, server.Addr.String(), client.LocalAddr.String())
		want, _ := sent.Deadline()
		got, _ := ctx.Deadline()
		assert.WithinDuration(t, want, got, testenv.Patience/2)
		testenv.Receive(t, ctx.Done())

		require.NoError(t, call(t.Context(), cc))
		ctx = <-contexts
		md, hasMetadata := metadata.FromIncomingContext(ctx)
		assert.True(t, hasMetadata)
		md.Set("key", "the map can be written to")
		_, hasDeadline := ctx.Deadline()
		assert.False(t, hasDeadline)
	})
}

func TestACancelReachesTheHandler(t *testing.T) {
	steps := make(chan error)
	wait := func(ctx context.Context) error {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		steps <- nil
		<-ctx.Done()
		steps <- ctx.Err()
		return nil
	}
	s := &service{beforeUnary: wait, duplex: func(stream duplexServer) error { return wait(stream.Context()) }}
	onBoth(t, s, func(t *testing.T, cc grpc.ClientConnInterface) {
		for _, run := range []func(context.Context) error{
			func(ctx context.Context) error { return call(ctx, cc) },
			func(ctx context.Context) error { return converse(ctx, cc, 1) },
		} {
			ctx, cancel := context.WithCancelCause(patient(t))
			result := make(chan error, 1)
			go func() { result <- run(ctx) }()
			_ = testenv.Receive(t, steps)
			cancel(errors.New("a cause of the caller's own"))
			assertCode(t, codes.Canceled, testenv.Receive(t, result))
			assert.ErrorIs(t, testenv.Receive(t, steps), context.Canceled)
		}
	})
}

func TestAHandlersErrorKeepsItsStatusHeaderAndTrailer(t *testing.T) {
	detailed, err := status.New(codes.NotFound, "no such chunk").WithDetails(payload(100))
	require.NoError(t, err)
	for name, c := range map[string]struct {
		err  error
		want *status.Status
	}{
		"details":  {detailed.Err(), detailed},
		"plain":    {errors.New("the disk is on fire"), status.New(codes.Unknown, "the disk is on fire")},
		"EOF":      {io.EOF, status.New(codes.Unknown, "EOF")},
		"context":  {context.DeadlineExceeded, status.New(codes.DeadlineExceeded, "context deadline exceeded")},
		"long":     {status.Error(codes.Aborted, strings.Repeat("é", 3000)), status.New(codes.Aborted, strings.Repeat("é", 3000))},
		"own code": {status.Error(1000, "ours"), status.New(1000, "ours")},
		"no text":  {status.Error(codes.Unavailable, ""), status.New(codes.Unavailable, "")},
		"wrapped":  {fmt.Errorf("a: %w", status.Error(codes.DataLoss, "b")), status.New(codes.DataLoss, "a: rpc error: code = DataLoss desc = b")},
	} {
		fail := func(ctx context.Context) error {
			assert.NoError(t, grpc.SetHeader(ctx, metadata.Pairs("key", "header")))
			assert.NoError(t, grpc.SetTrailer(ctx, metadata.Pairs("key", "trailer")))
			assert.NoError(t, grpc.SetTrailer(ctx, metadata.Pairs("key", "more")))
			return c.err
		}
		s := &service{beforeUnary: fail, duplex: func(stream duplexServer) error { return fail(stream.Context()) }}
		t.Run(name, func(t *testing.T) {
			onBoth(t, s, func(t *testing.T, cc grpc.ClientConnInterface) {
				for _, run := range []func(...grpc.CallOption) error{
					func(options ...grpc.CallOption) error { return call(patient(t), cc, options...) },
					func(options ...grpc.CallOption) error { return converse(patient(t), cc, 1, options...) },
				} {
					var header, trailer metadata.MD
					finished := make(chan error, 2)
					err := run(grpc.Header(&header), grpc.Trailer(&trailer), grpc.OnFinish(func(err error) { finished <- err }))
					assert.True(t, proto.Equal(c.want.Proto(), status.Convert(err).Proto()), "%v", err)
					assert.Equal(t, []string{"header"}, header["key"])
					assert.Equal(t, []string{"trailer", "more"}, trailer["key"])
					assertCode(t, c.want.Code(), testenv.Receive(t, finished))
					assert.Empty(t, finished)
				}
			})
		})
	}
}

func TestAHeaderCanGoAheadOfAnyMessage(t *testing.T) {
	s := &service{duplex: func(stream duplexServer) error {
		assert.NoError(t, stream.SetHeader(metadata.Pairs("key", "one")))
		assert.NoError(t, stream.SendHeader(metadata.Pairs("key", "two")))
		assert.Error(t, stream.SetHeader(metadata.Pairs("key", "too late")))
		assert.Error(t, stream.SendHeader(nil))
		return echo(stream)
	}}
	onBoth(t, s, func(t *testing.T, cc grpc.ClientConnInterface) {
		stream := openDuplex(patient(t), t, cc)
		received := make(chan error)
		go func() { received <- receiveOne(stream, 5) }()
		header, err := stream.Header()
		require.NoError(t, err)
		assert.Equal(t, []string{"one", "two"}, header["key"])
		require.NoError(t, stream.Send(&streamRequest{Payload: payload(5)}))
		require.NoError(t, stream.CloseSend())
		assert.NoError(t, testenv.Receive(t, received))
	})
}

func TestAStreamThatHasEnded(t *testing.T) {
	s := &service{duplex: func(duplexServer) error { return status.Error(codes.PermissionDenied, "no") }}
	onBoth(t, s, func(t *testing.T, cc grpc.ClientConnInterface) {
		stream := openDuplex(patient(t), t, cc)
		header, err := stream.Header()
		assert.NoError(t, err)
		assert.Nil(t, header)
		for range 2 {
			_, err = stream.Recv()
			assertCode(t, codes.PermissionDenied, err)
			assert.Equal(t, io.EOF, stream.Send(&streamRequest{}))
		}
		assert.NoError(t, stream.CloseSend())
		assertCode(t, codes.Internal, stream.Send(&streamRequest{}))
		testenv.Receive(t, stream.Context().Done())
	})
}

func TestAStreamThatIsDroppedEndsWithItsContext(t *testing.T) {
	onBoth(t, &service{}, func(t *testing.T, cc grpc.ClientConnInterface) {
		ctx, cancel := context.WithCancel(patient(t))
		finished := make(chan error, 1)
		stream := openDuplex(ctx, t, cc, grpc.OnFinish(func(err error) { finished <- err }))
		for range 3 {
			require.NoError(t, stream.Send(&streamRequest{Payload: payload(20 << 10)}))
		}
		_, err := stream.Header()
		require.NoError(t, err)
		cancel()
		assertCode(t, codes.Canceled, testenv.Receive(t, finished))
	})
}

func TestSizeLimits(t *testing.T) {
	onBoth(t, &service{}, func(t *testing.T, cc grpc.ClientConnInterface) {
		for _, c := range []struct {
			size   int
			option grpc.CallOption
		}{
			{4 << 20, grpc.MaxCallRecvMsgSize(8 << 20)}, // The server's default.
			{1000, grpc.MaxCallRecvMsgSize(1000)},
			{1000, grpc.MaxCallSendMsgSize(1000)},
		} {
			_, err := pb.NewTestServiceClient(cc).UnaryCall(patient(t), &request{Payload: payload(c.size)}, c.option)
			assertCode(t, codes.ResourceExhausted, err)
			assertCode(t, codes.ResourceExhausted, converse(patient(t), cc, c.size, c.option))
			assertCode(t, codes.ResourceExhausted, download(patient(t), cc, c.size, c.option))
			assert.NoError(t, converse(patient(t), cc, c.size-20, c.option))
		}
	})
}

func TestWhatIsNotThereOrNotAMessage(t *testing.T) {
	onBoth(t, &service{}, func(t *testing.T, cc grpc.ClientConnInterface) {
		for _, method := range []string{"/no.Such/Method", "/grpc.testing.TestService/Nothing", "nonsense"} {
			assertCode(t, codes.Unimplemented, cc.Invoke(patient(t), method, &request{}, &response{}, grpc.WaitForReady(true)))
		}
		assert.NoError(t, cc.Invoke(patient(t), unaryMethod, (*request)(nil), &response{}))
		assertCode(t, codes.Internal, cc.Invoke(patient(t), unaryMethod, "text", &response{}))
		assertCode(t, codes.Internal, cc.Invoke(patient(t), unaryMethod, &request{}, new(string)))
		assertCode(t, codes.Internal, cc.Invoke(patient(t), unaryMethod, []byte{0xff}, new([]byte), grpc.ForceCodec(rawCodec{})))
		assertCode(t, codes.Internal, call(patient(t), cc, grpc.CallContentSubtype("unregistered")))
		expired, cancel := context.WithDeadline(t.Context(), time.Now())
		defer cancel()
		assertCode(t, codes.DeadlineExceeded, call(expired, cc))
		assertCode(t, codes.DeadlineExceeded, converse(expired, cc, 1))
		assertCode(t, codes.DeadlineExceeded, download(expired, cc, 1))
	})
}

// Proxies and dynamic clients treat every method alike.
func TestCallsAndStreamsAreInterchangeable(t *testing.T) {
	onBoth(t, &service{}, func(t *testing.T, cc grpc.ClientConnInterface) {
		var echoed streamResponse
		require.NoError(t, cc.Invoke(patient(t), duplexMethod, &streamRequest{Payload: payload(5000)}, &echoed))
		assert.Len(t, echoed.Payload.GetBody(), 5000)

		stream, err := cc.NewStream(patient(t), &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, unaryMethod)
		require.NoError(t, err)
		require.NoError(t, stream.SendMsg(&request{Payload: payload(7)}))
		require.NoError(t, stream.CloseSend())
		var r response
		require.NoError(t, stream.RecvMsg(&r))
		assert.Len(t, r.Payload.GetBody(), 7)
		assert.Equal(t, io.EOF, stream.RecvMsg(&r))
	})
}

type jsonCodec struct{}

func init() { encoding.RegisterCodec(jsonCodec{}) }

func (jsonCodec) Name() string                  { return "json" }
func (jsonCodec) Marshal(v any) ([]byte, error) { return protojson.Marshal(v.(proto.Message)) }
func (jsonCodec) Unmarshal(data []byte, v any) error {
	return protojson.Unmarshal(data, v.(proto.Message))
}

// A rawCodec passes on protobuf's bytes, and keeps those that it is given.
type rawCodec struct{}

func (rawCodec) Name() string                  { return "proto" }
func (rawCodec) Marshal(v any) ([]byte, error) { return v.([]byte), nil }
func (rawCodec) Unmarshal(data []byte, v any) error {
	*v.(*[]byte) = data
	return nil
}

func TestCodecs(t *testing.T) {
	onBoth(t, &service{}, func(t *testing.T, cc grpc.ClientConnInterface) {
		for _, option := range []grpc.CallOption{
			grpc.CallContentSubtype("JSON"), grpc.ForceCodec(jsonCodec{}), grpc.ForceCodecV2(encoding.GetCodecV2("proto")),
		} {
			assert.NoError(t, converse(patient(t), cc, 5000, option))
			assert.NoError(t, download(patient(t), cc, 5, option))
		}

		kept := make([][]byte, 20)
		for i := range kept {
			data, err := proto.Marshal(&request{Payload: &pb.Payload{Body: []byte(strings.Repeat(fmt.Sprint(i%10), 100<<10))}})
			require.NoError(t, err)
			require.NoError(t, cc.Invoke(patient(t), unaryMethod, data, &kept[i], grpc.ForceCodec(rawCodec{})))
		}
		for i, data := range kept {
			assert.True(t, strings.HasSuffix(string(data), strings.Repeat(fmt.Sprint(i%10), 100<<10)), "reply %d has changed", i)
		}
	})
}

type token struct{ needsSecurity bool }

func (t token) RequireTransportSecurity() bool { return t.needsSecurity }
func (token) GetRequestMetadata(_ context.Context, uri ...string) (map[string]string, error) {
	return map[string]string{"Authorization": uri[0]}, nil
}

func TestPerRPCCredentials(t *testing.T) {
	s := &service{beforeUnary: func(ctx context.Context) error {
		p, _ := peer.FromContext(ctx)
		assert.Equal(t, []string{"https://" + p.LocalAddr.String() + "/grpc.testing.TestService"}, metadata.ValueFromIncomingContext(ctx, "authorization"))
		return nil
	}}
	onBoth(t, s, func(t *testing.T, cc grpc.ClientConnInterface) {
		assert.NoError(t, call(patient(t), cc, grpc.PerRPCCredentials(token{})))
		assertCode(t, codes.Unauthenticated, call(patient(t), cc, grpc.PerRPCCredentials(token{needsSecurity: true})))
	})
}

func TestAStreamEndsAtItsHandlersFirstFault(t *testing.T) {
	for name, fault := range map[string]func(duplexServer) error{
		"sending":   func(stream duplexServer) error { return stream.SendMsg("not a message") },
		"receiving": func(stream duplexServer) error { return stream.RecvMsg(new(string)) },
	} {
		hasSeenEnd := make(chan struct{})
		s := &service{duplex: func(stream duplexServer) error {
			stream.SetTrailer(metadata.Pairs("key", "trailer"))
			assert.NoError(t, stream.Send(&streamResponse{}))
			assertCode(t, codes.Internal, fault(stream))
			assert.Error(t, stream.Send(&streamResponse{}))
			<-stream.Context().Done()
			<-hasSeenEnd
			return nil
		}}
		t.Run(name, func(t *testing.T) {
			onBoth(t, s, func(t *testing.T, cc grpc.ClientConnInterface) {
				stream := openDuplex(patient(t), t, cc)
				_ = stream.Send(&streamRequest{})
				_, err := stream.Recv()
				require.NoError(t, err)
				_, err = stream.Recv()
				assertCode(t, codes.Internal, err)
				assert.Equal(t, []string{"trailer"}, stream.Trailer()["key"])
				hasSeenEnd <- struct{}{}
			})
		})
	}
}

// A fixedToken gives a value, or an error.
type fixedToken struct {
	value string
	err   error
}

func (fixedToken) RequireTransportSecurity() bool { return false }
func (t fixedToken) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	return map[string]string{"authorization": t.value}, t.err
}

func TestAClientsCredentialsComeFirstAndItsContextLast(t *testing.T) {
	s := &service{beforeUnary: func(ctx context.Context) error {
		assert.Equal(t, []string{"client", "call", "context"}, metadata.ValueFromIncomingContext(ctx, "authorization"))
		return nil
	}}
	addr, ctx := serve(t, newServer(s)), metadata.AppendToOutgoingContext(patient(t), "authorization", "context")
	for own, code := range map[fixedToken]codes.Code{
		{value: "client"}: codes.OK,
		{err: io.EOF}:     codes.Unauthenticated,
		{err: status.Error(codes.AlreadyExists, "no")}: codes.Internal,
		{err: status.Error(codes.Unavailable, "no")}:   codes.Unavailable,
	} {
		for _, cc := range []grpc.ClientConnInterface{dialGRPC(t, s, nil, grpc.WithPerRPCCredentials(own)), dial(t, addr, grpcmsgr.WithPerRPCCredentials(own))} {
			assertCode(t, code, call(ctx, cc, grpc.PerRPCCredentials(fixedToken{value: "call"})))
		}
	}
}

// A renamedCodec is protobuf's, by a name that the server does not know.
type renamedCodec struct{ encoding.CodecV2 }

func (renamedCodec) Name() string { return "renamed" }

func TestACodecThatTheServerLacksIsTakenForProtobuf(t *testing.T) {
	onBoth(t, &service{}, func(t *testing.T, cc grpc.ClientConnInterface) {
		assert.NoError(t, converse(patient(t), cc, 10, grpc.ForceCodecV2(renamedCodec{encoding.GetCodecV2("proto")})))
	})
}
