//go:build linux && cgo

package mock_test

import (
	"bytes"
	"context"
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/drivers"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/ibverbs/mock"
	"github.com/asyncmsgr/asyncmsgr/msgr/stacktest"
)

// TestStackOnMock runs the whole stack, and the real provider, on each driver. It is
// one test so that the mock is compiled once.
func TestStackOnMock(t *testing.T) {
	if !mock.Loaded(t) {
		return
	}
	t.Run("calls", func(t *testing.T) { mock.EachDriver(t, testEachSetup) })
	// The suite takes seconds, so it runs on the three drivers that differ most. On
	// shared memory it runs within the limits of all.
	for name, setup := range map[string]rdma.Setup{"mlx5-roce": rdma.SetupTCP, "bnxt_re": rdma.SetupCM, "irdma-iwarp": rdma.SetupCM} {
		t.Run("conformance/"+name, func(t *testing.T) { testConformance(t, drivers.Named(name), setup) })
	}
	t.Run("MTUs that differ", testUnequalMTUs)
	t.Run("windows on other drivers", testDoubtfulWindows)
	t.Run("a wildcard on iWARP", testWildcard)
	t.Run("a failover", testFailover)
	t.Run("dropped root", testDroppedRoot)
	t.Run("a silent peer on iWARP", testSilentPeer)
	t.Run("an overlooked greeting on iWARP", testOverlookedGreeting)
}

var byCM = rdma.Stack{Provider: rdma.Verbs, Setup: rdma.SetupCM}

func newMessenger(t *testing.T, stack rdma.Stack) *msgr.Messenger {
	m, err := msgr.New(stack, msgr.Config{Insecure: true, Loops: 2, Dispatcher: msgr.DispatcherFunc(func(ctx context.Context, m *msgr.Message) error {
		return m.Reply(ctx, &msgr.Message{Data: m.Data})
	})})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, m.Close()) })
	return m
}

func serve(t *testing.T, stack rdma.Stack, addr string) netip.AddrPort {
	bound, err := newMessenger(t, stack).Listen(addr)
	require.NoError(t, err)
	return bound
}

// echo makes a new conn, and a call of each size on it.
func echo(t *testing.T, client *msgr.Messenger, to netip.AddrPort, sizes ...int) error {
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
	defer cancel()
	conn, err := client.ConnectNew(to.String())
	require.NoError(t, err)
	defer conn.MarkDown()
	for _, size := range sizes {
		data := make([]byte, size)
		for i := range data {
			data[i] = byte(i + i>>8 + i>>16)
		}
		reply, err := conn.Call(ctx, &msgr.Message{Data: data})
		if err != nil {
			return err
		}
		assert.True(t, bytes.Equal(data, reply.Data), "%d bytes", size)
		reply.Release()
	}
	return nil
}

func testEachSetup(t *testing.T, p drivers.Profile) {
	t.Run("cm", func(t *testing.T) { testCalls(t, p, byCM) })
	if p.Fabric != drivers.IWARP {
		t.Run("tcp", func(t *testing.T) { testCalls(t, p, rdma.Stack{Provider: rdma.Verbs}) })
	}
}

func testCalls(t *testing.T, p drivers.Profile, stack rdma.Stack) {
	client := newMessenger(t, stack)
	require.NoError(t, echo(t, client, serve(t, stack, "127.0.0.1:0"), 1, 64, 100, 500, 16<<10, 256<<10, 4<<20))
	stats := rdma.Networks(client.Network())[0].Stats()
	assert.NotZero(t, stats.BulkReads, "the large ones came by READ")
	assert.Equal(t, p.Windows, stats.WindowBinds > 0)
	assert.NotZero(t, mock.Count().Relaxed)
}

func testConformance(t *testing.T, p drivers.Profile, setup rdma.Setup) {
	mock.Play(t, p, mock.Host{})
	// The small suite's runs are short.
	suite := stacktest.Suite{Client: rdma.Stack{Provider: rdma.Verbs, Setup: setup, BulkThreshold: 16 << 10}, Small: true, InProcess: true}
	if setup == rdma.SetupCM {
		mock.EndWaits()
		suite.Unanswered = func(*testing.T) string { return netip.AddrPortFrom(mock.Silent, 1).String() }
	}
	suite.Run(t)
}

func testUnequalMTUs(t *testing.T) {
	mock.Play(t, drivers.Named("mlx5-roce"), mock.Host{})
	assert.NoError(t, echo(t, newMessenger(t, byCM), serve(t, byCM, "127.0.0.2:0"), 64, 16<<10, 1<<20))
}

func testDoubtfulWindows(t *testing.T) {
	mlx4, softRoCE := drivers.Named("mlx5-roce"), drivers.Named("mlx5-roce")
	mlx4.Driver, softRoCE.Vendor = "mlx4_core", 0xffffff
	for _, p := range []drivers.Profile{mlx4, softRoCE} {
		for _, asked := range []bool{false, true} {
			t.Run(fmt.Sprint(p.Driver, " ", asked), func(t *testing.T) {
				mock.Play(t, p, mock.Host{})
				stack := rdma.Stack{Provider: rdma.Verbs, AnyMemoryWindows: asked}
				client := newMessenger(t, stack)
				require.NoError(t, echo(t, client, serve(t, stack, "127.0.0.1:0"), 1<<20))
				assert.Equal(t, asked, rdma.Networks(client.Network())[0].Stats().WindowBinds > 0)
			})
		}
	}
}

func testWildcard(t *testing.T) {
	mock.Play(t, drivers.Named("irdma-iwarp"), mock.Host{})
	client, port := newMessenger(t, byCM), serve(t, byCM, ":0").Port()
	for _, host := range []netip.Addr{mock.First, mock.Second, netip.IPv6Loopback()} {
		assert.NoError(t, echo(t, client, netip.AddrPortFrom(host, port), 64), host)
	}
}

func testOverlookedGreeting(t *testing.T) {
	mock.Play(t, drivers.Named("irdma-iwarp"), mock.Host{OverlooksFirstSend: true})
	assert.NoError(t, echo(t, newMessenger(t, byCM), serve(t, byCM, "127.0.0.1:0"), 64, 16<<10, 1<<20))
}

func testFailover(t *testing.T) {
	mock.Play(t, drivers.Named("mlx5-roce"), mock.Host{})
	client, addr := newMessenger(t, byCM), serve(t, byCM, "127.0.0.1:0")
	require.NoError(t, echo(t, client, addr, 64))
	mock.FailOver()
	assert.Eventually(t, func() bool { return echo(t, client, addr, 64) == nil }, testenv.Patience, 10*time.Millisecond)
}

func testDroppedRoot(t *testing.T) {
	mock.Play(t, drivers.Named("mlx5-roce"), mock.Host{DroppedRoot: true})
	client, addr := newMessenger(t, byCM), serve(t, byCM, ":0")
	for range 50 {
		require.NoError(t, echo(t, client, netip.AddrPortFrom(mock.First, addr.Port()), 64))
	}
}

func testSilentPeer(t *testing.T) {
	mock.Play(t, drivers.Named("irdma-iwarp"), mock.Host{})
	client, addr := newMessenger(t, byCM), serve(t, byCM, "127.0.0.1:0")
	defer mock.EndWaits()

	// A dial is given up only after it has asked to connect, on each loop.
	for want := 1; want <= 2; want++ {
		require.Eventually(t, func() bool {
			ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
			defer cancel()
			conn, err := client.ConnectNew(netip.AddrPortFrom(mock.Silent, 1).String())
			if assert.NoError(t, err) {
				assert.Error(t, conn.Ready(ctx))
				conn.MarkDown()
			}
			return mock.Count().Waiting >= want
		}, testenv.Patience, time.Millisecond)
	}
	for range 4 {
		require.NoError(t, echo(t, client, addr, 64, 1<<20))
	}
}
