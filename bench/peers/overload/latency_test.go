package main

import (
	"context"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/mem"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/internal/testproxy"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/cephx"
	"github.com/asyncmsgr/asyncmsgr/msgr/multipath"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp"
)

const (
	linkRate   = 400_000_000 / 8 // bytes a second
	bulkSize   = 64 << 20
	urgentSize = 64
	// Two bulk calls are under way, so that the link is not idle while one is answered.
	bulkCallers = 2

	urgentInterval = 10 * time.Millisecond
	urgentWarmUps  = 200
	urgentSamples  = 1000
)

// A callFunc sends a payload on one conn, and waits for an empty answer. A system that
// has no priorities ignores that.
type callFunc func(ctx context.Context, priority msgr.Priority, payload []byte) error

// BenchmarkUrgentCall times small calls on a conn that is kept full of 64 MiB ones, with
// default settings. The link is a proxy that passes 400 Mbit/s, and queues up to 4 MiB
// beside the kernel's buffers. bulk-Mbit/s is what it carried to the server, framing included.
func BenchmarkUrgentCall(b *testing.B) {
	auth, err := cephx.New("osd.1", cephx.Keyring{"osd.1": {Key: cephx.GenerateKey()}})
	require.NoError(b, err)
	ours := func(name string, stack msgr.Stack, config msgr.Config) {
		b.Run(name, func(b *testing.B) {
			link := capLink(b, serveMessenger(b, stack, config))
			timeUrgentCalls(b, link, dialMessenger(b, stack, config, link.Addr().String()))
		})
	}
	ours("tcp", tcp.Stack{}, msgr.Config{})
	ours("secure", tcp.Stack{}, msgr.Config{Auth: []msgr.Auth{auth}})
	ours("multipath", multipath.Stack{}, msgr.Config{})
	b.Run("grpc", func(b *testing.B) {
		link := capLink(b, serveGRPC(b))
		timeUrgentCalls(b, link, dialGRPC(b, link.Addr().String()))
	})
}

func capLink(b *testing.B, target string) *testproxy.Proxy {
	return testproxy.Start(b, target, testproxy.Config{Rate: linkRate})
}

func timeUrgentCalls(b *testing.B, link *testproxy.Proxy, call callFunc) {
	ctx, stop := context.WithCancel(b.Context())
	var bulk sync.WaitGroup
	defer bulk.Wait()
	defer stop()
	var answered atomic.Int64
	block := make([]byte, bulkSize)
	for range bulkCallers {
		bulk.Go(func() {
			err := call(ctx, 0, block)
			for ; err == nil; err = call(ctx, 0, block) {
				answered.Add(1)
			}
			assert.Error(b, ctx.Err(), "a bulk call failed: %v", err)
		})
	}

	sampleCalls(b, call, urgentWarmUps)
	var times []time.Duration
	before := link.Stats().ToTarget
	for b.Loop() {
		times = append(times, sampleCalls(b, call, urgentSamples)...)
	}
	carried := link.Stats().ToTarget - before
	assert.Positive(b, answered.Load(), "no bulk call was answered")

	slices.Sort(times)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(times[len(times)/2].Seconds()*1000, "p50-ms")
	b.ReportMetric(times[len(times)*99/100].Seconds()*1000, "p99-ms")
	b.ReportMetric(float64(carried)*8/1e6/b.Elapsed().Seconds(), "bulk-Mbit/s")
}

// sampleCalls starts each call on time, whether or not the last has ended. Otherwise
// a long stall would count only once.
func sampleCalls(b *testing.B, call callFunc, count int) []time.Duration {
	ctx, cancel := context.WithTimeout(b.Context(), testenv.Patience)
	defer cancel()
	var calls sync.WaitGroup
	times, payload, first := make([]time.Duration, count), make([]byte, urgentSize), time.Now()
	for i := range times {
		time.Sleep(time.Until(first.Add(time.Duration(i) * urgentInterval)))
		calls.Go(func() {
			began := time.Now()
			assert.NoError(b, call(ctx, msgr.PriorityHigh, payload))
			times[i] = time.Since(began)
		})
	}
	calls.Wait()
	return times
}

func startMessenger(b *testing.B, stack msgr.Stack, config msgr.Config) *msgr.Messenger {
	m, err := msgr.New(stack, config)
	require.NoError(b, err)
	b.Cleanup(func() { assert.NoError(b, m.Close()) })
	return m
}

func serveMessenger(b *testing.B, stack msgr.Stack, config msgr.Config) string {
	config.Dispatcher = msgr.DispatcherFunc(func(ctx context.Context, m *msgr.Message) error {
		return m.Reply(ctx, &msgr.Message{})
	})
	addr, err := startMessenger(b, stack, config).Listen("127.0.0.1:0")
	require.NoError(b, err)
	return addr.String()
}

func dialMessenger(b *testing.B, stack msgr.Stack, config msgr.Config, addr string) callFunc {
	conn, err := startMessenger(b, stack, config).Connect(addr)
	require.NoError(b, err)
	return func(ctx context.Context, priority msgr.Priority, payload []byte) error {
		reply, err := conn.Call(ctx, &msgr.Message{Priority: priority, Data: payload})
		if err == nil {
			reply.Release()
		}
		return err
	}
}

// sinkCodec sends a []byte as it is, and drops what it receives.
type sinkCodec struct{}

func (sinkCodec) Name() string                         { return "sink" }
func (sinkCodec) Unmarshal(mem.BufferSlice, any) error { return nil }

func (sinkCodec) Marshal(payload any) (mem.BufferSlice, error) {
	return mem.BufferSlice{mem.SliceBuffer(payload.([]byte))}, nil
}

// serveGRPC leaves gRPC to size its windows. The wide ones of grpcSystem would only
// let it queue more ahead of a small call.
func serveGRPC(b *testing.B) string {
	server := grpc.NewServer(grpc.ForceServerCodecV2(sinkCodec{}), grpc.MaxRecvMsgSize(bulkSize))
	server.RegisterService(&grpc.ServiceDesc{ServiceName: "sink", Methods: []grpc.MethodDesc{{
		MethodName: "put",
		Handler: func(_ any, _ context.Context, decode func(any) error, _ grpc.UnaryServerInterceptor) (any, error) {
			return []byte{}, decode(nil)
		},
	}}}, nil)
	b.Cleanup(server.Stop)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(b, err)
	go func() { _ = server.Serve(listener) }() // A client reports a server that has stopped.
	return listener.Addr().String()
}

func dialGRPC(b *testing.B, addr string) callFunc {
	conn, err := grpc.NewClient("passthrough:///"+addr, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
	require.NoError(b, err)
	b.Cleanup(func() { assert.NoError(b, conn.Close()) })
	return func(ctx context.Context, _ msgr.Priority, payload []byte) error {
		return conn.Invoke(ctx, "/sink/put", payload, nil, grpc.ForceCodecV2(sinkCodec{}))
	}
}
