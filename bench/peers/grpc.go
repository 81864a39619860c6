package main

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"runtime"
	"slices"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/mem"
	grpcpeer "google.golang.org/grpc/peer"

	"github.com/asyncmsgr/asyncmsgr/internal/bench"
	"github.com/asyncmsgr/asyncmsgr/internal/bench/frame"
	"github.com/asyncmsgr/asyncmsgr/internal/bench/group"
)

// The windows are fixed, which also stops gRPC's pings to size them, and are too
// wide to hold anything up.
const (
	grpcWindow     = 1 << 30
	grpcBuffer     = 256 << 10
	grpcMaxMessage = frame.HeaderLen + frame.MaxPayload
)

// grpcSystem streams in both directions, or makes unary calls. Its codec has no
// protobuf, and neither copies nor joins a payload.
type grpcSystem struct{ peer }

// A grpcRequest is answered as it is decoded, while its buffers are at hand.
type grpcRequest struct {
	header  [frame.HeaderLen]byte
	payload []byte

	responder *bench.Responder
	pieces    [][]byte
	reply     grpcReply
}

type grpcReply uint64

type grpcCodec struct{}

func (grpcCodec) Name() string { return "raw" }

func (grpcCodec) Marshal(message any) (mem.BufferSlice, error) {
	switch m := message.(type) {
	case *grpcRequest:
		return mem.BufferSlice{mem.SliceBuffer(m.header[:]), mem.SliceBuffer(m.payload)}, nil
	case *grpcReply:
		return mem.BufferSlice{mem.SliceBuffer(frame.AppendReply(nil, uint64(*m)))}, nil
	}
	return nil, fmt.Errorf("cannot encode a %T", message)
}

func (grpcCodec) Unmarshal(data mem.BufferSlice, message any) error {
	switch m := message.(type) {
	case *grpcRequest:
		return m.decode(data)
	case *grpcReply:
		var b [frame.ReplyLen]byte
		if data.Len() != len(b) {
			return fmt.Errorf("a reply has %d bytes", data.Len())
		}
		data.CopyTo(b[:])
		*m = grpcReply(frame.Reply(b[:]))
		return nil
	}
	return fmt.Errorf("cannot decode a %T", message)
}

func (m *grpcRequest) decode(data mem.BufferSlice) error {
	header, err := frame.ParseHeader(m.header[:data.CopyTo(m.header[:])])
	if err != nil {
		return err
	}
	m.pieces = m.pieces[:0]
	skip := frame.HeaderLen
	for _, buffer := range data {
		n := min(skip, buffer.Len())
		m.pieces, skip = append(m.pieces, buffer.ReadOnlyData()[n:]), skip-n
	}
	reply, err := answer(m.responder, header, m.pieces...)
	m.reply = grpcReply(reply)
	return err
}

var grpcService = grpc.ServiceDesc{
	ServiceName: "b",
	Streams:     []grpc.StreamDesc{{StreamName: "s", ClientStreams: true, ServerStreams: true, Handler: grpcStream}},
	Methods:     []grpc.MethodDesc{{MethodName: "u", Handler: grpcUnary}},
}

func grpcStream(_ any, stream grpc.ServerStream) error {
	request := grpcRequest{responder: new(bench.Responder)}
	for {
		if err := stream.RecvMsg(&request); err != nil {
			return err
		}
		if err := stream.SendMsg(&request.reply); err != nil {
			return err
		}
	}
}

func grpcUnary(_ any, ctx context.Context, decode func(any) error, _ grpc.UnaryServerInterceptor) (any, error) { //nolint:revive // gRPC sets the order.
	from, _ := grpcpeer.FromContext(ctx)
	request := &grpcRequest{responder: &from.Addr.(*grpcAddr).responder}
	return &request.reply, decode(request)
}

// A grpcAddr carries a conn's responder to its unary calls, which is cheaper than
// a stats handler.
type grpcAddr struct {
	net.Addr
	responder bench.Responder
}

type grpcConn struct {
	*net.TCPConn
	remote *grpcAddr
}

func (c grpcConn) RemoteAddr() net.Addr { return c.remote }

type grpcListener struct{ net.Listener }

func (l grpcListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return grpcConn{conn.(*net.TCPConn), &grpcAddr{Addr: conn.RemoteAddr()}}, nil
}

// newGRPCServer returns a server with grpc-go's experts' settings, whose workers
// can run so many handlers at once without starting a goroutine.
func newGRPCServer(handlers int, options ...grpc.ServerOption) *grpc.Server {
	return grpc.NewServer(append(options,
		grpc.MaxRecvMsgSize(grpcMaxMessage),
		grpc.StaticStreamWindowSize(grpcWindow), grpc.StaticConnWindowSize(grpcWindow),
		grpc.ReadBufferSize(grpcBuffer), grpc.WriteBufferSize(grpcBuffer),
		grpc.NumStreamWorkers(uint32(max(handlers, 32*runtime.GOMAXPROCS(0)))),
	)...)
}

// newGRPCClient returns a client with the same settings.
func newGRPCClient(addr string, options ...grpc.CallOption) (*grpc.ClientConn, error) {
	return grpc.NewClient("passthrough:///"+addr,
		grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy(),
		grpc.WithDisableRetry(), grpc.WithIdleTimeout(0), grpc.WithDefaultCallOptions(options...),
		grpc.WithStaticStreamWindowSize(grpcWindow), grpc.WithStaticConnWindowSize(grpcWindow),
		grpc.WithReadBufferSize(grpcBuffer), grpc.WithWriteBufferSize(grpcBuffer),
	)
}

func (grpcSystem) NewServer() (bench.Server, error) {
	server := newGRPCServer(0, grpc.ForceServerCodecV2(grpcCodec{}))
	server.RegisterService(&grpcService, nil)
	return grpcServer{server}, nil
}

type grpcServer struct{ server *grpc.Server }

func (s grpcServer) Listen(addr string) (netip.AddrPort, error) {
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return netip.AddrPort{}, err
	}
	go func() { _ = s.server.Serve(grpcListener{listener}) }() // A client reports a server that has stopped.
	return addrOf(listener), nil
}

func (s grpcServer) Close() error {
	s.server.Stop()
	return nil
}

func (g grpcSystem) NewClient(bench.Workload) (bench.Client, error) {
	return &grpcClient{peer: g.peer}, nil
}

type grpcClient struct {
	peer
	group.Group
}

func (c *grpcClient) connect(addr string) (*grpc.ClientConn, error) {
	return newGRPCClient(addr, grpc.ForceCodecV2(grpcCodec{}), grpc.StaticMethod())
}

// request makes a message that gRPC may keep after the send returns.
func (c *grpcClient) request(flow *bench.Flow, tag bench.Tag) *grpcRequest {
	m := &grpcRequest{payload: flow.Payload(tag)}
	if tag.IsChecked() {
		m.payload = slices.Clone(m.payload)
	}
	frame.AppendHeader(m.header[:0], uint64(tag), m.payload, c.checksum)
	return m
}

func (c *grpcClient) Dial(ctx context.Context, addr string, flow *bench.Flow) (bench.Sender, error) {
	conn, err := c.connect(addr)
	if err != nil {
		return nil, err
	}
	stream, err := conn.NewStream(ctx, &grpcService.Streams[0], "/b/s")
	if err != nil {
		conn.Close()
		return nil, err
	}
	s := &grpcSender{client: c, stream: stream, flow: flow}
	c.Go(conn, func() { flow.Fail(s.readReplies()) })
	return s, nil
}

// A grpcSender leaves batching to gRPC's own writer.
type grpcSender struct {
	client  *grpcClient
	flow    *bench.Flow
	stream  grpc.ClientStream
	sending sync.Mutex
}

func (s *grpcSender) Send(tag bench.Tag, _ bool) error {
	s.sending.Lock()
	defer s.sending.Unlock()
	return s.stream.SendMsg(s.client.request(s.flow, tag))
}

func (s *grpcSender) readReplies() error {
	var reply grpcReply
	return s.flow.Pump(s, func() (bench.Tag, error) {
		err := s.stream.RecvMsg(&reply)
		return bench.Tag(reply), err
	})
}

func (c *grpcClient) DialCaller(ctx context.Context, addr string) (bench.Caller, error) {
	conn, err := c.connect(addr)
	if err != nil {
		return nil, err
	}
	c.Go(conn, func() { <-ctx.Done() })
	return grpcCaller{c, conn}, nil
}

type grpcCaller struct {
	client *grpcClient
	conn   *grpc.ClientConn
}

func (c grpcCaller) Call(flow *bench.Flow, tag bench.Tag) (bench.Tag, error) {
	request := c.client.request(flow, tag)
	err := c.conn.Invoke(context.Background(), "/b/u", request, &request.reply)
	return bench.Tag(request.reply), err
}
