package overload

import (
	"context"
	"encoding/binary"
	"fmt"
	"runtime/metrics"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/manual"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/peers"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp"
)

const replicaTime = 2 * time.Millisecond

func newSet(b *testing.B, config peers.Config, addrs []string) *peers.Set {
	set, members := peers.New(start(b, tcp.Stack{}, msgr.Config{}), config), map[string]peers.Peer{}
	for i, addr := range addrs {
		members[fmt.Sprint(i)] = peers.Peer{Addr: addr}
	}
	set.Update(members)
	return set
}

// A setConn's calls are hedged reads, or with plain go by Any. It opens no streams.
type setConn struct {
	conn
	set   *peers.Set
	plain bool
}

func (c setConn) call(ctx context.Context, r request) error {
	if c.plain {
		return released(c.set.Any(ctx, c.set.IDs(), r.message()))
	}
	_, err := c.set.First(ctx, c.set.IDs(), 1, func(int) *msgr.Message { return r.message() })
	return err
}

// attempts counts the requests that the daemons refuse too.
func (c setConn) attempts() (n float64) {
	for _, p := range c.set.Stats() {
		n += float64(p.Calls)
	}
	return n
}

func roundRobin(b *testing.B, addrs []string) conn {
	var state resolver.State
	for _, addr := range addrs {
		state.Addresses = append(state.Addresses, resolver.Address{Addr: addr})
	}
	r := manual.NewBuilderWithScheme("passthrough")
	r.InitialState(state)
	policy := grpc.WithDefaultServiceConfig(`{"loadBalancingConfig": [{"round_robin": {}}]}`)
	return dial(b, grpcSystem{dialing: []grpc.DialOption{grpc.WithResolvers(r), policy}}, "replicas")
}

// replicas are six daemons, of which some can be made a hundred times as slow.
type replicas struct {
	addrs []string
	slow  atomic.Int64
	begun tally
}

func startReplicas(b *testing.B, s system, limit int) *replicas {
	all := &replicas{}
	for i := range int64(6) {
		all.addrs = append(all.addrs, serve(b, s, service{limit: limit, work: func(ctx context.Context, _ request) error {
			if all.begun.Add(1); i < all.slow.Load() {
				return sleep(ctx, 100*replicaTime)
			}
			return sleep(ctx, replicaTime)
		}}))
	}
	return all
}

// BenchmarkSlowReplica offers six replicas 1,000 reads a second, before and from the moment that one
// slows from 2 ms to 200. It reports the 99th percentiles, and the requests that each read then makes.
func BenchmarkSlowReplica(b *testing.B) {
	measure := func(b *testing.B, all *replicas, c conn) {
		read := request{replySize: 4 * kib}
		offer(b, c, read, 1000, 500*time.Millisecond, time.Second)
		healthy := offer(b, c, read, 1000, 4*time.Second, time.Second)
		all.slow.Store(1)
		before := all.begun.Load()
		sick := offer(b, c, read, 1000, 4*time.Second, time.Second)
		b.ReportMetric(healthy.millis(0.99), "healthy-p99-ms")
		b.ReportMetric(sick.millis(0.99)/healthy.millis(0.99), "of-healthy")
		b.ReportMetric(float64(all.begun.Load()-before)/float64(len(sick)), "requests/read")
		sick.report(b)
	}
	for _, way := range []string{"First", "Any"} {
		row(b, way, func(b *testing.B) {
			all := startReplicas(b, systems["msgr"], 0)
			measure(b, all, setConn{set: newSet(b, peers.Config{}, all.addrs), plain: way == "Any"})
		})
	}
	row(b, "grpc-round-robin", func(b *testing.B) {
		all := startReplicas(b, systems["grpc"], 0)
		measure(b, all, roundRobin(b, all.addrs))
	})
}

// BenchmarkSlowCluster offers 1,000 reads a second, from the moment that all six replicas slow from 2 ms
// to 200. With 16 handlers each, that is twice what they can take. It reports the requests that each read makes.
func BenchmarkSlowCluster(b *testing.B) {
	for _, limit := range []int{defaultLimit, 16} {
		for _, way := range []string{"First", "Any"} {
			row(b, fmt.Sprintf("handlers=%d/%s", limit, way), func(b *testing.B) {
				all := startReplicas(b, systems["msgr"], limit)
				c := setConn{set: newSet(b, peers.Config{}, all.addrs), plain: way == "Any"}
				offer(b, c, small, 1000, 500*time.Millisecond, time.Second)
				all.slow.Store(6)
				before := c.attempts()
				sick := offer(b, c, small, 1000, 3*time.Second, time.Second)
				b.ReportMetric((c.attempts()-before)/float64(len(sick)), "requests/read")
				sick.report(b)
			})
		}
	}
}

// BenchmarkFrozenReplica has 16 callers write 64 KiB to two of three replicas, before and for the minute
// that one is stopped. It reports how much the client's live heap grows, and how many of that minute's
// writes are not reported exactly once for that replica.
func BenchmarkFrozenReplica(b *testing.B) {
	row(b, "Quorum", func(b *testing.B) {
		sick, healthy := spawn(b, part{System: "msgr", Service: "disk", Count: 1}), spawn(b, part{System: "msgr", Service: "disk", Count: 2})
		var mu sync.Mutex
		reports := map[uint64]int{}
		set := newSet(b, peers.Config{OnMissed: func(m peers.Missed) {
			mu.Lock()
			defer mu.Unlock()
			reports[binary.LittleEndian.Uint64(m.Request.Middle)]++
		}}, append(sick.addrs, healthy.addrs...))

		var serials, failed atomic.Uint64
		var writing sync.RWMutex
		writes := startCrew(b, 16, func(ctx context.Context, done *tally) {
			writing.RLock()
			defer writing.RUnlock()
			for write := (request{size: 64 * kib}).message(); ctx.Err() == nil; done.Add(1) {
				write.Middle = binary.LittleEndian.AppendUint64(write.Middle[:0], serials.Add(1))
				brief, cancel := context.WithTimeout(b.Context(), 5*time.Second)
				if _, err := set.Quorum(brief, set.IDs(), 2, func(int) *msgr.Message { return write }); err != nil {
					failed.Add(1)
				}
				cancel()
			}
		})
		time.Sleep(spell(time.Second))
		before, usual := writes.rate(3*time.Second), liveHeap()

		sick.freeze()
		first, after, peak := serials.Load()+100, 0.0, usual // The signal takes a moment.
		for range 60 {
			after, peak = after+writes.rate(time.Second)/60, max(peak, liveHeap())
		}
		writes.stop()
		writing.Lock()
		defer writing.Unlock()
		require.NoError(b, sick.cmd.Process.Kill())
		require.NoError(b, set.Wait(lasting(b, testenv.Patience)))

		misreported := 0
		for serial := first; serial <= serials.Load(); serial++ {
			if reports[serial] != 1 {
				misreported++
			}
		}
		reportChange(b, "writes/s", before, after)
		b.ReportMetric((peak-usual)/mib, "more-heap-MiB")
		b.ReportMetric(float64(misreported), "misreported")
		b.ReportMetric(float64(failed.Load()), "failed")
	})
}

// liveHeap is as of the last collection.
func liveHeap() float64 {
	sample := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(sample)
	return float64(sample[0].Value.Uint64())
}
