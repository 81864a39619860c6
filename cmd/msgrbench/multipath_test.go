package main

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/asyncmsgr/asyncmsgr/internal/bench"
	"github.com/asyncmsgr/asyncmsgr/internal/testproxy"
)

// The pause is logged and not asserted, since it depends on the machine's load.
func TestLossyRunOutlivesEitherPath(t *testing.T) {
	t.Parallel()
	server, addrs := serve(t, "--multipath")
	paths := []*testproxy.Proxy{testproxy.Start(t, addrs[0], testproxy.Config{}), testproxy.Start(t, addrs[0], testproxy.Config{})}
	client := start(t, "run --path %s --path %s --verify --mixed --size 64k --window 16 --duration 1h --warmup 0 --json",
		paths[0].Addr(), paths[1].Addr())
	// More than a window of requests shows that replies are coming back.
	carries := func(path *testproxy.Proxy) {
		goal := path.Stats().ToTarget + 4<<20
		client.until(func() bool { return path.Stats().ToTarget > goal })
	}
	carries(paths[1])
	for _, strike := range []func(*testproxy.Proxy){(*testproxy.Proxy).Down, (*testproxy.Proxy).Stall} {
		for i, path := range paths {
			strike(path)
			carries(paths[1-i])
			path.Resume()
			carries(path)
		}
	}
	client.signal(syscall.SIGINT)
	client.says("interrupt")
	result := client.exits(1).results()[0]
	assert.Equal(t, &bench.Faults{}, result.Faults)
	assert.Zero(t, result.Reconnects)
	t.Logf("the longest round trip was %.0f ms", result.Max/1000)
	server.stop()
}
