package suites

import (
	"context"
	"fmt"
	"io"
	"os"
	"testing"
	"time"

	"github.com/fullstorydev/grpchan/grpchantesting"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/grpclog"
	"google.golang.org/grpc/interop"
	pb "google.golang.org/grpc/interop/grpc_testing"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv/softroce"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/grpcmsgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/msgrtest"
	"github.com/asyncmsgr/asyncmsgr/msgr/multipath"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp"
)

// An interop case that fails logs it as fatal. A panicLogger keeps that from ending the process.
type panicLogger struct{ grpclog.LoggerV2 }

func (panicLogger) Fatalln(args ...any) { panic(fmt.Sprintln(args...)) }

func TestMain(m *testing.M) {
	grpclog.SetLoggerV2(panicLogger{grpclog.NewLoggerV2(io.Discard, io.Discard, os.Stderr)})
	m.Run()
}

type interopCase func(context.Context, pb.TestServiceClient, ...grpc.CallOption)

// interopCases are those that take a stub and need no cloud, with UnimplementedService below.
var interopCases = map[string]interopCase{
	"EmptyUnaryCall":           interop.DoEmptyUnaryCall,
	"LargeUnaryCall":           interop.DoLargeUnaryCall,
	"ClientStreaming":          interop.DoClientStreaming,
	"ServerStreaming":          interop.DoServerStreaming,
	"PingPong":                 interop.DoPingPong,
	"EmptyStream":              interop.DoEmptyStream,
	"TimeoutOnSleepingServer":  interop.DoTimeoutOnSleepingServer,
	"CancelAfterBegin":         interop.DoCancelAfterBegin,
	"CancelAfterFirstResponse": interop.DoCancelAfterFirstResponse,
	"CustomMetadata":           interop.DoCustomMetadata,
	"StatusCodeAndMessage":     interop.DoStatusCodeAndMessage,
	"SpecialStatusMessage":     interop.DoSpecialStatusMessage,
}

func newSuitesServer() *grpcmsgr.Server {
	server := grpcmsgr.NewServer()
	pb.RegisterTestServiceServer(server, interop.NewTestServer())
	grpchantesting.RegisterTestServiceServer(server, &grpchantesting.TestServer{})
	return server
}

func runSuites(t *testing.T, cc grpc.ClientConnInterface) {
	run := func(name string, do func(context.Context)) {
		t.Run("interop/"+name, func(t *testing.T) { assert.NotPanics(t, func() { do(patient(t)) }) })
	}
	for name, do := range interopCases {
		run(name, func(ctx context.Context) { do(ctx, pb.NewTestServiceClient(cc)) })
	}
	run("UnimplementedService", func(ctx context.Context) { interop.DoUnimplementedService(ctx, pb.NewUnimplementedServiceClient(cc)) })
	t.Run("grpchan", func(t *testing.T) { grpchantesting.RunChannelTestCases(t, cc, true) })
}

func TestAnInteropCaseCanFail(t *testing.T) {
	client := pb.NewTestServiceClient(connect(t, grpcmsgr.NewServer()))
	assert.Panics(t, func() { interop.DoEmptyUnaryCall(patient(t), client) })
}

var (
	shm        = rdma.Stack{Provider: rdma.SHM}
	tcpAndRDMA = multipath.Stack{Stacks: map[string]msgr.Stack{"tcp": tcp.Stack{}, "rdma": shm}, MaxOutage: testenv.Patience}
	everyStack = map[string]msgr.Stack{"tcp": tcp.Stack{}, "portable": tcp.Stack{Portable: true}, "shm": shm, "multipath": tcpAndRDMA}
)

// listenOnEveryPath returns the server's address. On multipath it adds an RDMA path to it.
func listenOnEveryPath(t *testing.T, client, server *msgr.Messenger) string {
	addr := listen(t, server, anyPort)
	if network, ok := multipath.Find(client.Network()); ok {
		require.NoError(t, network.AddPath(addr, multipath.Path{Stack: "rdma", Addr: listen(t, server, "rdma://"+anyPort)}))
	}
	return addr
}

func TestSuitesOnEachStack(t *testing.T) {
	for name, stack := range everyStack {
		t.Run(name, func(t *testing.T) {
			testenv.NoLeaks(t)
			client, server := start(t, stack, msgr.Config{}), start(t, stack, msgr.Config{Dispatcher: newSuitesServer()})
			runSuites(t, dial(t, client, listenOnEveryPath(t, client, server)))
			assert.EqualValues(t, 1, client.Stats().CreatedConns)
		})
	}
}

func TestGuestSuitesOnVerbs(t *testing.T) {
	device, _ := softroce.Devices(t)
	stack := rdma.Stack{Provider: rdma.Verbs}
	client, server := start(t, stack, msgr.Config{}), start(t, stack, msgr.Config{Dispatcher: newSuitesServer()})
	runSuites(t, dial(t, client, listen(t, server, device.AnyPort())))
	assert.Equal(t, "verbs", client.Conns()[0].Stats().Socket.Provider)
}

// A cutter cuts the socket as each RPC begins, and as each value of a stream is sent.
type cutter struct {
	grpc.ClientConnInterface
	cut func()
}

func (c cutter) Invoke(ctx context.Context, method string, request, response any, options ...grpc.CallOption) error {
	go c.cut()
	return c.ClientConnInterface.Invoke(ctx, method, request, response, options...)
}

func (c cutter) NewStream(ctx context.Context, desc *grpc.StreamDesc, method string, options ...grpc.CallOption) (grpc.ClientStream, error) {
	stream, err := c.ClientConnInterface.NewStream(ctx, desc, method, options...)
	go c.cut()
	return cutStream{stream, c.cut}, err
}

type cutStream struct {
	grpc.ClientStream
	cut func()
}

func (s cutStream) SendMsg(v any) error {
	go s.cut()
	return s.ClientStream.SendMsg(v)
}

// Cuts also strike by the count of bytes, which finds the middle of large messages.
func TestSuitesOnALosslessConnThatIsCutAgainAndAgain(t *testing.T) {
	for name, stack := range everyStack {
		t.Run(name, func(t *testing.T) {
			testenv.NoLeaks(t)
			faulty := msgrtest.NewFaulty(stack, msgrtest.Plan{Seed: testenv.Rand(t).Uint64(), CutEvery: 400 << 10})
			client := start(t, faulty, msgr.Config{Policy: msgr.LosslessClient, MinBackoff: time.Millisecond, MaxBackoff: 5 * time.Millisecond})
			server := start(t, faulty, msgr.Config{Policy: msgr.StatefulServer, Dispatcher: newSuitesServer()})
			cc := dial(t, client, listenOnEveryPath(t, client, server))
			interop.DoEmptyUnaryCall(patient(t), pb.NewTestServiceClient(cc), grpc.WaitForReady(true))

			runSuites(t, cutter{cc, faulty.Cut})
			assert.GreaterOrEqual(t, client.Stats().Reconnects, uint64(15))
			assert.Positive(t, client.Stats().Replayed+server.Stats().Replayed)
		})
	}
}
