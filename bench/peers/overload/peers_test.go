package overload

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
)

const (
	diskTime   = 20 * time.Millisecond
	objectSize = 4 * mib

	// heldSize marks the reads of the clients that are to freeze.
	heldSize          = objectSize + 1
	readsOfEachClient = 8
)

// BenchmarkGoodput offers a server multiples of its capacity of 400 calls a second, each with
// a deadline of 500 ms. It reports the calls that succeed, as a share of that capacity, and how
// long the rest take to fail.
func BenchmarkGoodput(b *testing.B) {
	const slots, capacity = 8, float64(8 * time.Second / diskTime)
	for _, load := range []float64{1.5, 4, 10} {
		b.Run(fmt.Sprint("load=", load), func(b *testing.B) {
			onBoth(b, func(b *testing.B, s system) {
				c := dial(b, s, serve(b, s, service{limit: slots, work: taking(diskTime)}))
				// The queue takes a while to fill, and the last calls have none after them.
				all := offer(b, c, request{}, load*capacity, 3500*time.Millisecond, 500*time.Millisecond)
				steady := all[len(all)*3/7 : len(all)*6/7]
				b.ReportMetric(load*(1-float64(len(steady.failed()))/float64(len(steady))), "of-capacity")
				b.ReportMetric(steady.failed().millis(0.5), "failure-p50-ms")
			})
		})
	}
}

func withFrozenPeers(b *testing.B, measure func(b *testing.B, name string, peers int)) {
	for _, peers := range []int{12, 200} {
		for _, name := range []string{"msgr", "grpc"} {
			row(b, fmt.Sprintf("peers=%d/%s", peers, name), func(b *testing.B) { measure(b, name, many(peers)) })
		}
	}
}

// BenchmarkFrozenDaemons has a client write 4 MiB objects to a healthy daemon, before and
// after a host of other daemons freezes. It then has twelve writes in progress to each of those.
func BenchmarkFrozenDaemons(b *testing.B) {
	withFrozenPeers(b, func(b *testing.B, name string, peers int) {
		client, write := systems[name].start(b, service{}), request{size: objectSize}
		healthy := client.dial(serve(b, systems[name], childServices["disk"]))
		host := spawn(b, part{System: name, Service: "disk", Count: peers})
		var sick []conn
		for _, addr := range host.addrs {
			sick = append(sick, client.dial(addr))
			require.NoError(b, sick[len(sick)-1].call(lasting(b, testenv.Patience), request{}))
		}
		writes := keepCalling(b, 4, healthy, write)
		before := warmRate(&writes.tally)

		host.freeze()
		for _, c := range sick {
			keepCalling(b, 12, c, write)
		}
		reportChange(b, "writes/s", before, warmRate(&writes.tally))
	})
}

func warmRate(t *tally) float64 {
	time.Sleep(spell(500 * time.Millisecond))
	return t.rate(time.Second)
}

// BenchmarkFrozenClients has a healthy client read 4 MiB objects, before and after a host of other
// clients freezes. Each of those has eight reads at the daemon, which go to its disk only then, in order.
func BenchmarkFrozenClients(b *testing.B) {
	withFrozenPeers(b, func(b *testing.B, name string, peers int) {
		frozen, announce := context.WithCancel(b.Context())
		defer announce()
		var held tally
		addr := serve(b, systems[name], service{work: func(ctx context.Context, r request) error {
			if r.replySize == heldSize {
				place := held.Add(1) % defaultLimit
				<-frozen.Done()
				time.Sleep(time.Duration(place) * time.Millisecond / 2)
			}
			return sleep(ctx, diskTime)
		}})
		reads := keepCalling(b, 4, dial(b, systems[name], addr), request{replySize: objectSize})
		before := warmRate(&reads.tally)

		host := spawn(b, part{System: name, Addr: addr, Count: peers})
		held.await(lasting(b, 2*time.Second), min(peers*readsOfEachClient, defaultLimit))
		time.Sleep(spell(200 * time.Millisecond)) // For any further reads to queue.
		host.freeze()
		announce()
		reportChange(b, "reads/s", before, warmRate(&reads.tally))
	})
}

// BenchmarkSlowClient has a healthy client read 1 MiB objects, before and while another has
// 400 such reads in flight over a link of 100 Mbit/s.
func BenchmarkSlowClient(b *testing.B) {
	onBoth(b, func(b *testing.B, s system) {
		addr, read := serve(b, s, service{}), request{replySize: mib}
		reads := keepCalling(b, 4, dial(b, s, addr), read)
		before := warmRate(&reads.tally)
		keepCalling(b, many(400), dial(b, s, slowLink(b, addr, 100*megabit, 0).Addr().String()), read)
		time.Sleep(spell(500 * time.Millisecond))
		reportChange(b, "reads/s", before, warmRate(&reads.tally))
	})
}

// BenchmarkMemoryLimit has 200 clients each offer 64 calls of 1 MiB at once, to a daemon in a
// process with GOMEMLIMIT at 256 MiB, whose disk takes 1,600 a second. It reports that process's
// peak, and the share of the calls that it served in 30 s. grpc-go would take in all 12.5 GiB.
func BenchmarkMemoryLimit(b *testing.B) {
	row(b, "msgr", func(b *testing.B) {
		clients, calls := many(200), many(64)
		daemon := spawn(b, part{System: "msgr", Service: "slow-disk", Count: 1}, "GOMEMLIMIT=256MiB")
		conns := make([]conn, clients)
		for i := range conns {
			conns[i] = dial(b, systems["msgr"], daemon.addrs[0])
		}
		var served, ended tally
		ctx := lasting(b, 30*time.Second)
		for _, c := range conns {
			startCrew(b, calls, func(context.Context, *tally) {
				defer ended.Add(1)
				if c.call(ctx, request{size: mib}) == nil {
					served.Add(1)
				}
			})
		}
		ended.await(ctx, clients*calls)
		daemon.reportPeak()
		b.ReportMetric(float64(served.Load())/float64(clients*calls), "served")
	})
}
