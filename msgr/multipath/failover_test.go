package multipath_test

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/internal/testproxy"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/multipath"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp"
)

var (
	plain      = testproxy.Config{}
	mixedSizes = []int{0, 64, 4 * kib, 64, 100 * kib, 64, 600 * kib}

	faults = []struct {
		name   string
		strike func(*testproxy.Proxy)
	}{{"kill", (*testproxy.Proxy).Down}, {"stall", (*testproxy.Proxy).Stall}}
)

func TestLossyConnOutlivesEitherPath(t *testing.T) {
	for _, fault := range faults {
		t.Run(fault.name, func(t *testing.T) {
			testenv.NoLeaks(t)
			r := proxied(t, options{}, plain, plain)
			finish := r.load(8, mixedSizes...)
			for i, proxy := range r.proxies {
				r.progress(20)
				fault.strike(proxy)
				r.client.await(r.paths[i], multipath.Down, multipath.Stalled)
				r.progress(20)
				proxy.Resume()
				r.awaitShare(i, 0.1)
			}
			finish()
			assert.Equal(t, multipath.SocketID(1), r.client.socket().ID)
		})
	}
}

func TestPathsThatKeepBreaking(t *testing.T) {
	testenv.NoLeaks(t)
	rand := testenv.Rand(t)
	cutting := func() testproxy.Config { return testproxy.Config{CutEvery: mib, Seed: rand.Uint64()} }
	hasty := multipath.Stack{Policy: multipath.Policy(rand.IntN(3)), MaxBackoff: 2 * time.Millisecond}
	r := proxied(t, options{client: hasty}, cutting(), cutting(), cutting())
	finish := r.load(8, mixedSizes...)
	eventually(t, "the paths have been cut", func() bool {
		var reconnects, failedOver uint64
		for _, p := range r.client.socket().Paths {
			reconnects, failedOver = reconnects+p.Reconnects, failedOver+p.FailedOver
		}
		return reconnects >= 30 && failedOver > 0 || r.conn.Err() != nil
	})
	finish()
}

func TestSilentPathIsClosed(t *testing.T) {
	r := proxied(t, options{client: multipath.Stack{Heartbeat: 10 * time.Millisecond}}, plain, plain)
	r.proxies[1].Stall()
	assert.ErrorIs(t, r.client.await(r.paths[1], multipath.Down).Cause, os.ErrDeadlineExceeded)
	r.proxies[1].Resume()
	r.client.await(r.paths[1], multipath.Connected)
}

func TestOnlyPathComesBack(t *testing.T) {
	r := proxied(t, options{}, plain)
	finish := r.load(8, mixedSizes...)
	r.progress(10)
	r.proxies[0].Down()
	r.client.await(r.paths[0], multipath.Down)
	r.proxies[0].Resume()
	r.progress(20)
	finish()
}

func TestTCPAndRDMAMixed(t *testing.T) {
	testenv.NoLeaks(t)
	both := multipath.Stack{Stacks: map[string]msgr.Stack{"tcp": tcp.Stack{}, "rdma": rdma.Stack{Provider: rdma.SHM}}}
	r := newRig(t, options{client: both, server: both})
	r.connect(r.addProxy(plain), multipath.Path{Stack: "rdma", Addr: r.server.listen("rdma://" + anyPort)})
	assert.Equal(t, "shm", r.client.socket().Paths[1].Info.Provider)
	assert.Len(t, rdma.Networks(r.client.Network), 1)

	finish := r.load(8, mixedSizes...)
	r.awaitShare(1, 0.1)
	require.NoError(t, r.client.DisconnectPath(r.peer, r.paths[1]))
	r.awaitShare(0, 0.99)
	require.NoError(t, r.client.ReconnectPath(r.peer, r.paths[1]))
	r.proxies[0].Down()
	r.awaitShare(1, 0.99)
	finish()
}

func TestMinLatencyFollowsTheDelay(t *testing.T) {
	delayed := testproxy.Config{Delay: 5 * time.Millisecond}
	r := proxied(t, options{client: multipath.Stack{Policy: multipath.MinLatency}}, delayed, plain)
	finish := r.load(8, 64*kib)
	r.awaitShare(1, 0.95)
	r.proxies[0].Set(plain)
	r.proxies[1].Set(delayed)
	r.awaitShare(0, 0.95)
	finish()
}

func TestMinInflightFavoursTheWiderPath(t *testing.T) {
	r := proxied(t, options{client: multipath.Stack{Policy: multipath.MinInflight}},
		testproxy.Config{Rate: 2e6}, testproxy.Config{Rate: 20e6})
	finish := r.load(4, 256*kib)
	r.awaitShare(1, 0.75)
	finish()
	assert.Positive(t, r.client.socket().Paths[0].SentBytes)
}

func TestErrorGivesEachPathsCause(t *testing.T) {
	for name, stack := range map[string]multipath.Stack{
		"outage":   {MaxOutage: time.Second},
		"attempts": {ReconnectAttempts: 2},
	} {
		t.Run(name, func(t *testing.T) {
			r := proxied(t, options{client: stack}, plain, plain)
			r.proxies[0].Close()
			eventually(t, "the first path is refused", func() bool {
				return strings.Contains(r.client.socket().Paths[0].Cause, syscall.ECONNREFUSED.Error())
			})
			r.proxies[1].Down()
			_ = r.conn.Wait(patient(t))
			err := r.conn.Err()
			assert.ErrorIs(t, err, multipath.ErrNoPath)
			assert.ErrorIs(t, err, syscall.ECONNREFUSED)
			for _, path := range r.paths {
				assert.ErrorContains(t, err, fmt.Sprintf("; %s: ", path))
			}
		})
	}
}

func TestReconnectAttempts(t *testing.T) {
	for _, attempts := range []int{-1, 3} {
		r := proxied(t, options{client: multipath.Stack{ReconnectAttempts: attempts, MaxBackoff: time.Millisecond}}, plain, plain)
		before := r.proxies[1].Stats().Accepted
		r.proxies[1].Down()
		r.client.await(r.paths[1], multipath.Failed)
		assert.EqualValues(t, max(attempts, 0), r.proxies[1].Stats().Accepted-before)

		r.proxies[1].Resume()
		require.NoError(t, r.client.ReconnectPath(r.peer, r.paths[1]))
		r.client.await(r.paths[1], multipath.Connected)
	}
}

func TestAnyPathCanOpen(t *testing.T) {
	for _, fault := range faults {
		t.Run(fault.name, func(t *testing.T) {
			r := newRig(t, options{})
			first, second := r.addProxy(plain), r.addProxy(plain)
			fault.strike(r.proxies[0])
			r.dial(first, second)
			require.NoError(t, r.conn.Ready(patient(t)))
			r.proxies[0].Resume()
			r.client.await(first, multipath.Connected)
			assert.Equal(t, second.Addr, r.client.socket().Remote.String())
			assert.Len(t, r.server.Network.Stats(), 1)
		})
	}
}

func TestRestartedPeerIsNoticedAtOnce(t *testing.T) {
	r := newRig(t, options{client: multipath.Stack{MaxOutage: time.Hour}})
	addr := r.server.listen(anyPort)
	proxy := testproxy.Start(t, addr, plain)
	r.connect(multipath.Path{Addr: proxy.Addr().String()})
	proxy.Down()
	r.client.await(r.paths[0], multipath.Down)
	require.NoError(t, r.server.Messenger.Close())
	startNode(t, multipath.Stack{}, msgr.Config{}).listen(addr)
	proxy.Resume()
	_ = r.conn.Wait(patient(t))
	assert.ErrorContains(t, r.conn.Err(), "it does not know the socket")
}
