package multipath_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/testproxy"
	"github.com/asyncmsgr/asyncmsgr/msgr/multipath"
)

// These run on a lossy conn, with default settings and every byte checked. Each
// iteration takes about a second, so -benchtime 3x is enough.

// BenchmarkFailover reports the longest pause in delivery when a path fails.
func BenchmarkFailover(b *testing.B) {
	for _, fault := range faults {
		b.Run(fault.name, func(b *testing.B) {
			r := proxied(b, options{}, plain, plain)
			finish := r.load(8, mixedSizes...)
			for i := 0; b.Loop(); i = 1 - i {
				r.progress(100)
				fault.strike(r.proxies[i])
				r.progress(100)
				r.proxies[i].Resume()
				r.awaitShare(i, 0.1)
			}
			finish()
			b.ReportMetric(time.Duration(r.maxPause.Load()).Seconds(), "s-pause")
		})
	}
}

// BenchmarkStallWhileIdle reports the longest round trip after a path has stalled
// with heartbeats at their slow rate. The request and its reply may both try it.
func BenchmarkStallWhileIdle(b *testing.B) {
	r := proxied(b, options{}, plain, plain)
	var longest time.Duration
	for i := 0; b.Loop(); i = 1 - i {
		time.Sleep(1500 * time.Millisecond)
		r.proxies[i].Stall()
		for range 2 {
			trip, err := r.conn.Ping(patient(b))
			require.NoError(b, err)
			longest = max(longest, trip)
		}
		r.proxies[i].Resume()
	}
	b.ReportMetric(longest.Seconds(), "s-pause")
}

// BenchmarkMinLatency moves a delay of 5 ms from path to path. It reports the
// longest that the traffic took to follow, and its least share on the faster
// path over the second after that.
func BenchmarkMinLatency(b *testing.B) {
	delayed := testproxy.Config{Delay: 5 * time.Millisecond}
	for _, c := range []struct{ size, window int }{{64, 1}, {64 * kib, 16}, {4 * mib, 4}} {
		b.Run(fmt.Sprintf("%dx%d", c.size, c.window), func(b *testing.B) {
			r := proxied(b, options{client: multipath.Stack{Policy: multipath.MinLatency}}, plain, delayed)
			finish := r.load(c.window, c.size)
			slowest, least := time.Duration(0), 1.0
			for fast := 1; b.Loop(); fast = 1 - fast {
				start := time.Now()
				r.proxies[fast].Set(plain)
				r.proxies[1-fast].Set(delayed)
				r.awaitShare(fast, 0.95)
				slowest = max(slowest, time.Since(start))
				least = min(least, r.share(fast, func() { time.Sleep(time.Second) }))
			}
			finish()
			b.ReportMetric(slowest.Seconds(), "s-to-follow")
			b.ReportMetric(100*least, "%-on-faster")
		})
	}
}

// BenchmarkCapped sends 4 MiB messages over two paths with caps in MB/s.
func BenchmarkCapped(b *testing.B) {
	for _, c := range []struct {
		policy multipath.Policy
		second int
	}{{multipath.RoundRobin, 100}, {multipath.MinInflight, 100}, {multipath.RoundRobin, 25}, {multipath.MinInflight, 25}} {
		b.Run(fmt.Sprintf("%v/100+%d", c.policy, c.second), func(b *testing.B) {
			const batch = 25
			r := proxied(b, options{client: multipath.Stack{Policy: c.policy}},
				testproxy.Config{Rate: 100e6}, testproxy.Config{Rate: c.second * 1e6})
			finish := r.load(4, 4*mib)
			r.progress(4)
			b.SetBytes(batch * 4 * mib)
			for b.Loop() {
				r.progress(batch)
			}
			finish()
		})
	}
}
