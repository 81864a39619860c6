//go:build linux

package rdma_test

import (
	"context"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/eventloop"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv/softroce"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/wrlog"
)

// mostOf returns how much of a large message is sure to go by READ. Its last fragment may be too
// short for that, and so are those that go while a slow link is being measured.
func mostOf(size int) int { return size * 3 / 4 }

func TestGuestHugeMessagesGoByRead(t *testing.T) {
	size := testenv.Size(16<<20, 64<<20)
	device, _ := softroce.Devices(t)
	eachSetup(t, func(t *testing.T, stack rdma.Stack) {
		stack.WorkRequestLog = true
		tr := startTraffic(t, device, stack, msgr.Config{}, size)
		tr.send(tr.connect(), 1)
		assert.GreaterOrEqual(t, stats(tr.server).BulkBytes, uint64(mostOf(size)))
		assert.Zero(t, stats(tr.server).CopiedBytes+stats(tr.client).CopiedBytes)

		dump := wrlog.Read(tr.server.Network())[0]
		assert.Equal(t, []string{"verbs", device.Name, "none"}, []string{dump.Provider, dump.Device, string(dump.Clock)})
		read := 0
		for _, e := range dump.Entries {
			if e.Opcode == wrlog.OpRead {
				read += e.Bytes
			}
		}
		assert.GreaterOrEqual(t, read, mostOf(size))
	})
}

func TestGuestSlowReaderIsNeverUnready(t *testing.T) {
	device, _ := softroce.Devices(t)
	eachKind(t, func(t *testing.T, stack rdma.Stack) {
		before := device.NotReady(t)
		tr := startTraffic(t, device, stack, msgr.Config{}, 64, 3000, 20_000)
		tr.slow.Store(true)
		tr.send(tr.connect(), 400)
		assert.Positive(t, stats(tr.client).Stalls, "the sender must have had to wait")
		assert.Equal(t, before, device.NotReady(t))
	})
}

// A fault is something that can happen to a device.
type fault struct {
	device softroce.Device
	strike func(testing.TB) (restore func())
	down   bool
}

func eachFault(t *testing.T, test func(*testing.T, rdma.Stack, fault)) {
	eachSetup(t, func(t *testing.T, stack rdma.Stack) {
		t.Run("removed", func(t *testing.T) {
			_, device := softroce.Devices(t)
			test(t, stack, fault{device, device.Remove, false})
		})
		t.Run("down", func(t *testing.T) {
			_, device := softroce.Devices(t)
			test(t, stack, fault{device, device.Down, true})
		})
	})
}

func TestGuestLosslessOutlivesItsDevice(t *testing.T) {
	eachFault(t, func(t *testing.T, stack rdma.Stack, f fault) {
		if f.down && stack.Setup == rdma.SetupCM {
			t.Skip("Soft-RoCE's rdma_cm does not recover from a port that has been down")
		}
		tr := startTraffic(t, f.device, stack, lossless, 64, 3000, 300_000, 20_000)
		conn := tr.connect()
		var done atomic.Bool
		var faults sync.WaitGroup
		defer faults.Wait()
		faults.Go(func() {
			defer done.Store(true)
			flows := func() bool {
				enough := tr.received.Load() + 100
				return assert.EventuallyWithT(t, func(c *assert.CollectT) {
					assert.GreaterOrEqual(c, tr.received.Load(), enough, conn.Stats().LastError)
				}, testenv.Patience, 10*time.Millisecond)
			}
			for i := 0; flows() && i < testenv.Size(1, 2); i++ {
				restore := f.strike(t)
				assert.Eventually(t, func() bool { return conn.Stats().State != msgr.StateOpen }, testenv.Patience, time.Millisecond)
				restore()
			}
		})
		tr.sendUntil(conn, done.Load)
		assert.Empty(t, tr.resets)
	})
}

func TestGuestLossyConnsHearOfFaults(t *testing.T) {
	eachFault(t, func(t *testing.T, stack rdma.Stack, f fault) {
		tr := startTraffic(t, f.device, stack, msgr.Config{}, 64, 300_000)
		tr.send(tr.connect(), 2)
		defer f.strike(t)()
		err := testenv.Receive(t, tr.resets)
		assert.ErrorIs(t, err, msgr.ErrReset)
		t.Log(err)
		tr.awaitNoSockets()
	})
}

func TestGuestManyConns(t *testing.T) {
	count := testenv.Size(100, 500)
	device, _ := softroce.Devices(t)
	eachSetup(t, func(t *testing.T, stack rdma.Stack) {
		idle, unready := device.Resources(t).QueuePairs, device.NotReady(t)
		tr := startTraffic(t, device, stack, msgr.Config{Loops: 2}, 64, 20_000)
		ctx := patient(t)
		conns := make([]*msgr.Conn, count)
		for i := range conns {
			conns[i] = tr.connect()
			if i >= 50 { // Set-up has deadlines, which an emulated host would miss.
				require.NoError(t, conns[i-50].Ready(ctx))
			}
		}
		for _, conn := range conns {
			require.NoError(t, conn.Ready(ctx))
		}
		assert.Equal(t, idle+2*count, device.Resources(t).QueuePairs)
		const eachConn, overall = 72 << 10, 4 << 20 // Memory is pinned by whole regions.
		pinned := stats(tr.server).PinnedBytes
		t.Logf("%d bytes are pinned for each conn", pinned/count)
		assert.Less(t, pinned, count*eachConn+overall)

		var calls sync.WaitGroup
		for _, conn := range conns {
			calls.Go(func() {
				tr.call(ctx, conn, 0)
				tr.call(ctx, conn, 1)
			})
		}
		calls.Wait()
		assert.Equal(t, unready, device.NotReady(t))
	})
}

func TestGuestOpenAndClose(t *testing.T) {
	device, _ := softroce.Devices(t)
	eachSetup(t, func(t *testing.T, stack rdma.Stack) { openAndClose(t, device, stack, testenv.Size(30, 200)) })
}

func TestGuestOpenAndCloseOnIWARP(t *testing.T) { openAndClose(t, softroce.IWARP(t), byCM, 1000) }

// openAndClose checks that conns leave nothing behind, and take no credit with them.
func openAndClose(t *testing.T, device softroce.Device, stack rdma.Stack, cycles int) {
	const busyEvery = 25 // odd, so that busy conns end in both ways
	testenv.NoLeaks(t)
	stack.BulkThreshold = 16 << 10
	tr := startTraffic(t, device, stack, msgr.Config{Loops: 1}, append(slices.Repeat([]int{64}, 19), 20_000)...)
	// This one keeps the queues open, so that closing them hides no leak.
	keeper := tr.connect()
	tr.call(patient(t), keeper, 0)
	lent := func() int { return stats(tr.client).ExtraCredits + stats(tr.server).ExtraCredits }
	before, lentBefore := device.Resources(t), lent()

	for i := range uint64(cycles) {
		ctx, conn := patient(t), tr.connect()
		tr.call(ctx, conn, i)
		// A busy conn borrows credits, which its end must give back.
		for i%busyEvery == 0 && lent() < lentBefore+8 && ctx.Err() == nil {
			tr.burst(ctx, conn)
		}
		if i%2 == 0 {
			require.NoError(t, conn.Close(ctx))
		} else {
			conn.MarkDown()
		}
		require.False(t, t.Failed())
	}

	require.Eventually(t, func() bool { return stats(tr.client).Sockets+stats(tr.server).Sockets == 2 }, testenv.Patience, 10*time.Millisecond)
	after := device.Resources(t)
	// What stays registered is the pools' regions, which they may have added to.
	assert.LessOrEqual(t, after.Registrations, tr.client.Pool().Stats().Regions+tr.server.Pool().Stats().Regions)
	after.Registrations = before.Registrations
	assert.Equal(t, before, after)
	assert.Less(t, tr.client.Pool().Stats().InUseChunks+tr.server.Pool().Stats().InUseChunks, 100)

	// The keeper has borrowed some too. The count outlives the queues.
	keeper.MarkDown()
	tr.awaitNoSockets()
	assert.Zero(t, lent())
}

// burst makes calls at once that are too small for READ, and so need many credits.
func (tr *traffic) burst(ctx context.Context, conn *msgr.Conn) {
	var calls sync.WaitGroup
	for range 8 {
		calls.Go(func() {
			reply, err := conn.Call(ctx, &msgr.Message{Data: tr.pattern[:12_000]})
			if assert.NoError(tr.t, err) {
				reply.Release()
			}
		})
	}
	calls.Wait()
}

func TestGuestAutomaticChoice(t *testing.T) {
	device, other := softroce.Devices(t)
	for name, test := range map[string]struct {
		server, client   rdma.Stack
		source           netip.Addr
		provider, reason string
	}{
		"both have a card":        {provider: "verbs"},
		"no card has the address": {source: netip.MustParseAddr("127.0.0.1"), provider: "shm", reason: "does not have the address 127.0.0.1"},
		"the cards do not reach each other": {
			client: rdma.Stack{Device: other.Name}, provider: "shm", reason: "verbs: ",
		},
		"only TCP is left": {
			client: rdma.Stack{Provider: rdma.Verbs, Device: other.Name, Fallback: true}, server: rdma.Stack{Fallback: true}, reason: "verbs: ",
		},
	} {
		t.Run(name, func(t *testing.T) {
			addr, err := newMessenger(t, test.server, msgr.Config{}).Listen(device.AnyPort())
			require.NoError(t, err)
			conn, err := newMessenger(t, test.client, msgr.Config{Source: test.source, HandshakeTimeout: testenv.Patience}).Connect(addr.String())
			require.NoError(t, err)
			_, err = conn.Ping(patient(t))
			require.NoError(t, err)
			socket := conn.Stats().Socket
			t.Logf("%+v", socket)
			assert.Equal(t, test.provider, socket.Provider)
			assert.Contains(t, socket.Fallback, test.reason)
			assert.Equal(t, test.reason == "", socket.Fallback == "")
		})
	}
}

func TestGuestPinnedLoopOnADeviceWithNoAffinity(t *testing.T) {
	device, _ := softroce.Devices(t)
	_, found := rdma.VectorForCPU(device.Name, 0)
	assert.False(t, found)
	tr := startTraffic(t, device, rdma.Stack{Provider: rdma.Verbs}, msgr.Config{Loop: eventloop.Config{CPUs: []int{0}}}, 64)
	tr.send(tr.connect(), 10)
}
