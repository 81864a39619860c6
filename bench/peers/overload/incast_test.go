package overload

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/multipath"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp"
)

// BenchmarkIncast has 2,000 conns each send 1 MiB at once to a server with default
// settings, whose handler either keeps up or at first stalls for 2 s. It reports:
//
//   - delivered, the share that arrived within 10 s, and the seconds that took;
//   - peak-MiB, the most of the server's pool that was in use, sampled each millisecond;
//   - idle-MiB, what the stack held for the open conns before they sent;
//   - spills, the payloads that went to the Go heap, and so are not in the peak.
func BenchmarkIncast(b *testing.B) {
	conns, stall := 2000, 2*time.Second
	if testing.Short() {
		conns, stall = 20, 10*time.Millisecond
	}
	for _, on := range []struct {
		name  string
		stack msgr.Stack
	}{{"tcp", tcp.Stack{}}, {"shm", rdma.Stack{Provider: rdma.SHM}}, {"multipath", multipath.Stack{}}} {
		row(b, on.name+"/quick", func(b *testing.B) { incast(b, on.stack, conns, 0) })
		row(b, on.name+"/stalled", func(b *testing.B) { incast(b, on.stack, conns, stall) })
	}
}

func incast(b *testing.B, stack msgr.Stack, conns int, stall time.Duration) {
	var delivered tally
	var stalledUntil atomic.Pointer[time.Time]
	server := start(b, stack, msgr.Config{Dispatcher: msgr.DispatcherFunc(func(context.Context, *msgr.Message) error {
		time.Sleep(time.Until(*stalledUntil.Load()))
		delivered.Add(1)
		return nil
	})})
	addr, clients := listen(b, server), startCrowd(b, stack)
	block, err := clients.Pool().Get(mib)
	require.NoError(b, err)
	defer block.Release()
	senders := connectMany(b, clients, addr, conns)

	inUse := func() int { return server.Pool().Stats().InUseBytes }
	idle, peak := inUse(), 0
	ctx, began := lasting(b, 10*time.Second), time.Now()
	stalledUntil.Store(new(began.Add(stall)))
	for _, conn := range senders {
		_ = conn.Send(ctx, &msgr.Message{Bufs: []chunkpool.Buf{block}}) // A failure shows in what is delivered.
		peak = max(peak, inUse())
	}
	for delivered.Load() < int64(conns) && sleep(ctx, time.Millisecond) == nil {
		peak = max(peak, inUse())
	}

	b.ReportMetric(time.Since(began).Seconds(), "seconds")
	b.ReportMetric(float64(delivered.Load())/float64(conns), "delivered")
	stats := server.Stats()
	b.ReportMetric(float64(stats.Faults), "faults")
	b.ReportMetric(float64(peak)/mib, "peak-MiB")
	b.ReportMetric(float64(idle)/mib, "idle-MiB")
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
			require.NoError(b, conn.Ready(lasting(b, testenv.Patience)), "conn %d", conn.ID())
		}
	}
	return conns
}

// startCrowd starts one messenger that stands for many clients. Its Send is so wide
// that only the server holds them back.
func startCrowd(b *testing.B, stack msgr.Stack) *msgr.Messenger {
	pool, err := chunkpool.New(chunkpool.Config{MaxBytes: 8192 * mib})
	require.NoError(b, err)
	b.Cleanup(func() { pool.Close() })
	return start(b, stack, msgr.Config{Pool: pool, Send: msgr.Throttle{Bytes: 4096 * mib}})
}
