package overload

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"net"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/mem"
)

// grpcSystem leaves gRPC to size its windows: wider ones would only let it queue more
// ahead of a small call. Its codec has no protobuf.
type grpcSystem struct{ dialing []grpc.DialOption }

// A parcel is every message. Of one that is received, only the sizes are kept.
type parcel struct {
	request
	payload []byte
}

const (
	parcelHeader = 4
	maxParcel    = parcelHeader + 64*mib
)

type parcelCodec struct{}

func (parcelCodec) Name() string { return "parcel" }

func (parcelCodec) Marshal(message any) (mem.BufferSlice, error) {
	p := message.(*parcel)
	return mem.BufferSlice{mem.SliceBuffer(binary.LittleEndian.AppendUint32(nil, uint32(p.replySize))), mem.SliceBuffer(p.payload)}, nil
}

func (parcelCodec) Unmarshal(data mem.BufferSlice, message any) error {
	var header [parcelHeader]byte
	data.CopyTo(header[:])
	message.(*parcel).request = request{size: data.Len() - parcelHeader, replySize: int(binary.LittleEndian.Uint32(header[:]))}
	return nil
}

func (g grpcSystem) start(b *testing.B, s service) node {
	return grpcNode{b, g, s, make(chan struct{}, cmp.Or(s.limit, defaultLimit))}
}

type grpcNode struct {
	b *testing.B
	grpcSystem
	service
	slots chan struct{}
}

func (n grpcNode) listen() string {
	server := grpc.NewServer(grpc.ForceServerCodecV2(parcelCodec{}), grpc.MaxRecvMsgSize(maxParcel))
	server.RegisterService(&grpc.ServiceDesc{
		ServiceName: "overload",
		Methods:     []grpc.MethodDesc{{MethodName: "call", Handler: n.answer}},
		Streams: []grpc.StreamDesc{{StreamName: "stream", ClientStreams: true, ServerStreams: true, Handler: func(_ any, s grpc.ServerStream) error {
			return n.stream(s.Context(), grpcStream{s})
		}}},
	}, nil)
	tidy(n.b, "a gRPC server", server.Stop)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(n.b, err)
	go func() { _ = server.Serve(listener) }() // A client reports a server that has stopped.
	return listener.Addr().String()
}

func (n grpcNode) answer(_ any, ctx context.Context, decode func(any) error, _ grpc.UnaryServerInterceptor) (any, error) { //nolint:revive // gRPC sets the order.
	var p parcel
	if err := decode(&p); err != nil {
		return nil, err
	}
	select {
	case n.slots <- struct{}{}:
		defer func() { <-n.slots }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if n.work != nil {
		if err := n.work(ctx, p.request); err != nil {
			return nil, err
		}
	}
	return &parcel{payload: zeros[:p.replySize]}, nil
}

func (n grpcNode) dial(addr string) conn {
	c, err := grpc.NewClient("passthrough:///"+addr, append([]grpc.DialOption{
		grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy(),
		grpc.WithDefaultCallOptions(grpc.ForceCodecV2(parcelCodec{}), grpc.MaxCallRecvMsgSize(maxParcel)),
	}, n.dialing...)...)
	require.NoError(n.b, err)
	tidy(n.b, "a gRPC client", func() { c.Close() })
	return grpcConn{c}
}

type grpcConn struct{ *grpc.ClientConn }

func (c grpcConn) call(ctx context.Context, r request) error {
	return c.Invoke(ctx, "/overload/call", &parcel{r, zeros[:r.size]}, new(parcel))
}

func (c grpcConn) open(ctx context.Context) (stream, error) {
	s, err := c.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, "/overload/stream")
	return grpcStream{s}, err
}

type grpcStream struct {
	ends interface {
		SendMsg(any) error
		RecvMsg(any) error
	}
}

// Write copies p, as marshalling would, since gRPC keeps a message until it is sent.
func (s grpcStream) Write(p []byte) (int, error) {
	if err := s.ends.SendMsg(&parcel{payload: bytes.Clone(p)}); err != nil {
		return 0, err
	}
	return len(p), nil
}

func (s grpcStream) receive() (int, error) {
	var p parcel
	err := s.ends.RecvMsg(&p)
	return p.size, err
}

func (s grpcStream) finish() error {
	return cmp.Or(s.ends.(grpc.ClientStream).CloseSend(), drain(s, new(tally)))
}
