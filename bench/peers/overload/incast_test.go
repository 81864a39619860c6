package overload

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/multipath"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp"
)

// BenchmarkIncast has 2,000 conns each send 1 MiB at once to a server with default
// settings, whose handler either keeps up or at first stalls for 3 s. It reports:
//
//   - peak-MiB, the most of the server's pool that was in use, sampled each millisecond;
//   - idle-MiB, what the stack held for the open conns before they sent;
//   - formula-MiB, that plus 9/8 of Receive, one message, and 16 KiB for each conn;
//   - spills, the payloads that went to the Go heap, and so are not in the peak.
func BenchmarkIncast(b *testing.B) {
	conns, stall := 2000, 3*time.Second
	if testing.Short() {
		conns, stall = 20, 10*time.Millisecond
	}
	for _, on := range []struct {
		name  string
		stack msgr.Stack
	}{{"tcp", tcp.Stack{}}, {"shm", rdma.Stack{Provider: rdma.SHM}}, {"multipath", multipath.Stack{}}} {
		b.Run(on.name+"/quick", func(b *testing.B) { incast(b, on.stack, conns, 0) })
		b.Run(on.name+"/stalled", func(b *testing.B) { incast(b, on.stack, conns, stall) })
	}
}

func incast(b *testing.B, stack msgr.Stack, conns int, stall time.Duration) {
	var missing atomic.Int64
	var stalledUntil atomic.Pointer[time.Time]
	server := start(b, stack, msgr.Config{Dispatcher: msgr.DispatcherFunc(func(context.Context, *msgr.Message) error {
		time.Sleep(time.Until(*stalledUntil.Load()))
		missing.Add(-1)
		return nil
	})})
	addr, clients := listen(b, server), startCrowd(b, stack)
	block, err := clients.Pool().Get(mib)
	require.NoError(b, err)
	defer block.Release()
	senders := connectMany(b, clients, addr, conns)

	inUse := func() int { return server.Pool().Stats().InUseBytes }
	idle, peak := inUse(), 0
	for b.Loop() {
		missing.Store(int64(conns))
		stalledUntil.Store(new(time.Now().Add(stall)))
		for _, conn := range senders {
			require.NoError(b, conn.Send(b.Context(), &msgr.Message{Bufs: []chunkpool.Buf{block}}))
			peak = max(peak, inUse())
		}
		for left := missing.Load(); left > 0; left = missing.Load() {
			for since := time.Now(); missing.Load() == left; time.Sleep(time.Millisecond) {
				require.Less(b, time.Since(since), testenv.Patience, "%d messages do not arrive", left)
				peak = max(peak, inUse())
			}
		}
	}

	stats := server.Stats()
	assert.Zero(b, stats.Faults)
	b.ReportMetric(float64(peak)/mib, "peak-MiB")
	b.ReportMetric(float64(idle)/mib, "idle-MiB")
	b.ReportMetric(float64(idle+defaultReceive*9/8+mib+conns*16*kib)/mib, "formula-MiB")
	b.ReportMetric(float64(stats.Spills), "spills")
}

// connectMany returns open conns. It dials few enough at once that none is turned away
// at MaxHandshakes.
func connectMany(b *testing.B, m *msgr.Messenger, addr string, count int) []*msgr.Conn {
	conns := make([]*msgr.Conn, count)
	for batch := range slices.Chunk(conns, 50) {
		for i := range batch {
			batch[i] = connect(b, m, addr)
		}
		for _, conn := range batch {
			require.NoError(b, conn.Ready(b.Context()), "conn %d", conn.ID())
		}
	}
	return conns
}

// startCrowd starts one messenger that stands for many clients. Its Send is so wide
// that only the server holds them back.
func startCrowd(b *testing.B, stack msgr.Stack) *msgr.Messenger {
	pool, err := chunkpool.New(chunkpool.Config{MaxBytes: 8192 * mib})
	require.NoError(b, err)
	b.Cleanup(func() { assert.NoError(b, pool.Close()) })
	return start(b, stack, msgr.Config{Pool: pool, Send: msgr.Throttle{Bytes: 4096 * mib}})
}
