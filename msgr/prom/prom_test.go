package prom_test

import (
	"net"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/multipath"
	"github.com/asyncmsgr/asyncmsgr/msgr/prom"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp"
)

// The stack has every kind of group, and two networks of one kind.
func TestMetrics(t *testing.T) {
	testenv.NoLeaks(t)
	shm := rdma.Stack{Provider: rdma.SHM}
	stack := multipath.Stack{Stacks: map[string]msgr.Stack{"a": shm, "b": shm}, Default: "a"}
	registry := prometheus.NewRegistry()
	start := func(name msgr.Name) *msgr.Messenger {
		m, err := msgr.New(stack, msgr.Config{Name: name, Loops: 2})
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, m.Close()) })
		registry.MustRegister(prom.NewCollector(m))
		return m
	}
	server, client := start(msgr.OSD(1)), start(msgr.Client(2))
	addr, err := server.Listen("127.0.0.1:0")
	require.NoError(t, err)
	for range 2 { // Two sockets with the same peer and path.
		conn, err := client.ConnectNew(addr.String())
		require.NoError(t, err)
		require.NoError(t, conn.Send(t.Context(), &msgr.Message{Data: []byte("hello")}))
	}
	probe, err := net.Dial("tcp", addr.String())
	require.NoError(t, err)
	require.NoError(t, probe.Close())

	require.EventuallyWithT(t, func(t *assert.CollectT) {
		assert.NoError(t, testutil.GatherAndCompare(registry, strings.NewReader(`
# HELP asyncmsgr_messenger_received_bytes_total Payload bytes received.
# TYPE asyncmsgr_messenger_received_bytes_total counter
asyncmsgr_messenger_received_bytes_total{messenger="client.2"} 0
asyncmsgr_messenger_received_bytes_total{messenger="osd.1"} 10
# HELP asyncmsgr_messenger_stalls_total Waits for room in which none came free for 5 s.
# TYPE asyncmsgr_messenger_stalls_total counter
asyncmsgr_messenger_stalls_total{messenger="client.2"} 0
asyncmsgr_messenger_stalls_total{messenger="osd.1"} 0
# HELP asyncmsgr_messenger_probe_sockets_total Accepted sockets that hung up before they sent a byte, as a readiness probe does.
# TYPE asyncmsgr_messenger_probe_sockets_total counter
asyncmsgr_messenger_probe_sockets_total{messenger="client.2"} 0
asyncmsgr_messenger_probe_sockets_total{messenger="osd.1"} 1
# HELP asyncmsgr_multipath_sockets Multipath sockets.
# TYPE asyncmsgr_multipath_sockets gauge
asyncmsgr_multipath_sockets{messenger="client.2",network="0"} 2
asyncmsgr_multipath_sockets{messenger="osd.1",network="0"} 2
`), "asyncmsgr_messenger_received_bytes_total", "asyncmsgr_messenger_stalls_total",
			"asyncmsgr_messenger_probe_sockets_total", "asyncmsgr_multipath_sockets"))
	}, testenv.Patience, 5*time.Millisecond)

	paths, err := testutil.GatherAndCount(registry, "asyncmsgr_path_latency_seconds")
	require.NoError(t, err)
	assert.Equal(t, 2, paths, "only the dialler's")

	problems, err := testutil.GatherAndLint(registry)
	require.NoError(t, err)
	assert.Empty(t, problems)
}

func TestASuccessorTakesAClosedMessengersPlace(t *testing.T) {
	registry := prometheus.NewRegistry()
	for range 2 {
		m, err := msgr.New(tcp.Stack{}, msgr.Config{Name: msgr.OSD(1)})
		require.NoError(t, err)
		collector := prom.NewCollector(m)
		require.NoError(t, registry.Register(collector))
		assert.ErrorAs(t, registry.Register(prom.NewCollector(m)), new(prometheus.AlreadyRegisteredError))
		_, err = registry.Gather()
		assert.NoError(t, err)
		require.NoError(t, m.Close())
		require.True(t, registry.Unregister(collector))
	}
}
