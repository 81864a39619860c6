package suites

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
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

// numbered returns the nth message of a stream. Sizes vary, so that some go by READ.
func numbered(n uint64) *pb.Payload {
	return &pb.Payload{Body: bytes.Repeat(binary.LittleEndian.AppendUint64(nil, n), []int{1, 500, 8, 10_000}[n%4])}
}

type echoServer struct {
	pb.UnimplementedTestServiceServer
}

func (echoServer) FullDuplexCall(stream pb.TestService_FullDuplexCallServer) error {
	for {
		r, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			err = stream.Send(&pb.StreamingOutputCallResponse{Payload: r.Payload})
		}
		if err != nil {
			return err
		}
	}
}

// streamThroughFailover runs one stream on RDMA alone, gives it a TCP path, and has kill
// end the RDMA one while messages are on it.
func streamThroughFailover(t *testing.T, rdmaStack msgr.Stack, rdmaAddr string, kill func()) {
	stack := multipath.Stack{
		Stacks:  map[string]msgr.Stack{"tcp": tcp.Stack{}, "rdma": rdmaStack},
		Default: "rdma", Policy: multipath.RoundRobin, ReconnectAttempts: -1, MaxOutage: testenv.Patience, ConnectTimeout: testenv.Patience, MaxMisses: 600,
	}
	service := grpcmsgr.NewServer()
	pb.RegisterTestServiceServer(service, echoServer{})
	client, server := start(t, stack, msgr.Config{}), start(t, stack, msgr.Config{Dispatcher: service})
	addr := listen(t, server, rdmaAddr)
	ctx, cancel := context.WithTimeout(t.Context(), 3*testenv.Patience) // A busy guest takes 20 s.
	defer cancel()
	stream, err := pb.NewTestServiceClient(dial(t, client, addr)).FullDuplexCall(ctx)
	require.NoError(t, err)

	var isOver atomic.Bool
	sent, window := make(chan uint64, 1), make(chan struct{}, 16)
	go func() {
		var n uint64
		for ; !isOver.Load() && stream.Send(&pb.StreamingOutputCallRequest{Payload: numbered(n)}) == nil; n++ {
			select {
			case window <- struct{}{}:
			case <-stream.Context().Done():
			}
		}
		_ = stream.CloseSend()
		sent <- n
	}()
	var received uint64
	receive := func() (isMore bool) {
		r, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return false
		}
		require.NoError(t, err)
		require.True(t, bytes.Equal(numbered(received).Body, r.Payload.Body), "message %d was lost, repeated or damaged", received)
		received++
		<-window
		return true
	}
	network, _ := multipath.Find(client.Network())
	path := func(i int) multipath.PathStats { return network.Stats()[0].Paths[i] }
	receiveUntil := func(condition func() bool) {
		for !condition() {
			require.True(t, receive())
		}
	}

	receiveUntil(func() bool { return received == 20 })
	require.NoError(t, network.AddPath(addr, multipath.Path{Stack: "tcp", Addr: listen(t, server, "tcp://"+anyPort)}))
	receiveUntil(func() bool { return path(1).State == multipath.Connected })
	require.Equal(t, "rdma", path(0).Info.Stack)
	require.Equal(t, multipath.Connected, path(0).State)
	kill()
	receiveUntil(func() bool { return path(0).Cause != "" })
	onRDMA, onTCP := path(0).SentBytes, path(1).SentBytes
	receiveUntil(func() bool { return path(1).SentBytes > onTCP+512<<10 })
	assert.Equal(t, onRDMA, path(0).SentBytes)

	isOver.Store(true)
	for isMore := true; isMore; {
		isMore = receive()
	}
	assert.Equal(t, testenv.Receive(t, sent), received)
	assert.EqualValues(t, 1, client.Stats().CreatedConns)
}

func TestAStreamGoesOnWhenItsRDMAPathDies(t *testing.T) {
	testenv.NoLeaks(t)
	faulty := msgrtest.NewFaulty(shm, msgrtest.Plan{})
	streamThroughFailover(t, faulty, anyPort, faulty.Cut)
}

func TestGuestStreamGoesOnWhenItsDeviceIsRemoved(t *testing.T) {
	device, _ := softroce.Devices(t)
	streamThroughFailover(t, rdma.Stack{Provider: rdma.Verbs}, device.AnyPort(), func() { device.Remove(t) })
}
