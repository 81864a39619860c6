package main

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/asyncmsgr/asyncmsgr/internal/bench"
	"github.com/asyncmsgr/asyncmsgr/internal/testproxy"
)

func TestMillionMessagesThroughACuttingProxy(t *testing.T) {
	t.Parallel()
	server, addrs := serve(t, "--lossless")
	// With their frames and replies the messages come to some 120 MB.
	proxy := testproxy.Start(t, addrs[0], testproxy.Config{CutEvery: 350_000, Seed: 1})
	result := start(t, "run --connect %s --lossless --verify --size 64 --window 256 --count 1000000 --json", proxy.Addr()).clean()
	assert.EqualValues(t, 1_000_000, result.Messages)
	assert.GreaterOrEqual(t, proxy.Stats().Cuts, int64(200))
	assert.GreaterOrEqual(t, result.Reconnects, int64(200))
	server.stop()
}

func TestLossyConnReportsACut(t *testing.T) {
	t.Parallel()
	_, addrs := serve(t, "")
	proxy := testproxy.Start(t, addrs[0], testproxy.Config{})
	client := start(t, "run --connect %s --verify --window 8 --duration 1h --warmup 0 --json", proxy.Addr())
	client.until(func() bool { return proxy.Stats().ToTarget > 100_000 })
	proxy.Cut()
	assert.Positive(t, client.exits(1).results()[0].Lost)
	assert.Contains(t, client.stderr.String(), "conn reset")
}

func TestSlowServerBoundsMemoryAndServesOthers(t *testing.T) {
	eachStack(t, func(t *testing.T, stack string) {
		server, addrs := serve(t, stack+" --delay 10ms")
		// More than the limit is on offer, so only backpressure can keep within it.
		flood := start(t, "run --connect %s %s --size 1MiB --window 10000 --count 600 --warmup 0 --verify --json", addrs[0], stack)
		flood.until(func() bool { return server.resident() > 64<<20 })
		second := start(t, "run --connect %s %s --count 20 --warmup 0 --verify --json", addrs[0], stack).clean()
		flooded := flood.clean()
		assert.Less(t, second.P50, flooded.P50/2, "the second client does not queue behind the first")

		server.stop()
		for _, p := range []*process{server, flood} {
			assert.Less(t, p.cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss, int64(512<<10), "KiB")
		}
	})
}

func TestStoppedPeerIsReportedAndResumes(t *testing.T) {
	eachStack(t, func(t *testing.T, stack string) {
		flags := stack + " --lossless --liveness 1s --log-level info"
		for _, stopServer := range []bool{true, false} {
			// The delay keeps the run going for long enough to stop it.
			server, addrs := serve(t, flags+" --delay 10ms")
			client := start(t, "run --connect %s %s --verify --size 4k --window 16 --count 200 --warmup 0 --json", addrs[0], flags)
			client.says("conn connected")
			server.says("conn accepted")
			stopped, other := client, server
			if stopServer {
				stopped, other = server, client
			}

			stopped.signal(syscall.SIGSTOP)
			other.says("peer is unresponsive")
			stopped.signal(syscall.SIGCONT)

			result := client.clean()
			assert.EqualValues(t, 200, result.Messages)
			assert.Positive(t, result.Reconnects)
			server.stop()
		}
	})
}

func TestSoak(t *testing.T) {
	t.Parallel()
	for _, result := range start(t, "soak --provider shm --duration 2s --json").exits(0).results() {
		assert.Equal(t, &bench.Faults{}, result.Faults)
		assert.Positive(t, result.Reconnects)
	}
}
