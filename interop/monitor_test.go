package interop

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/cephx"
	"github.com/asyncmsgr/asyncmsgr/msgr/compress"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp"
)

// talkToMonitor fetches the monitor map and runs a command.
func (c *cluster) talkToMonitor(stack msgr.Stack, config msgr.Config) *msgr.Conn {
	maps := make(chan []byte, 1)
	var mux msgr.Mux
	mux.HandleFunc(typeMonMap, func(_ context.Context, m *msgr.Message) error {
		maps <- append([]byte(nil), m.Front...)
		return nil
	})
	config.Dispatcher, config.Auth = &mux, c.admin()
	conn := connect(c.t, newMessenger(c.t, stack, config), fmt.Sprintf("[v2:%s/0,v1:%[1]s/0]", c.monitor))
	require.NoError(c.t, conn.Ready(patient(c.t)))
	require.NoError(c.t, conn.Send(patient(c.t), &msgr.Message{Type: typeGetMonMap}))
	require.Equal(c.t, c.binaryFSID(), testenv.Receive(c.t, maps)[10:26])
	c.checkStatus(c.mustCommand(conn, statusCommand))

	_, err := conn.Ping(patient(c.t))
	require.NoError(c.t, err)
	require.True(c.t, conn.Peer().Ceph)
	require.Equal(c.t, msgr.Mon(0), conn.Peer().Name)
	return conn
}

func TestMonitorWithNoAuthentication(t *testing.T) {
	needCeph(t)
	c := startCluster(t, "none")
	require.False(t, c.talkToMonitor(tcp.Stack{}, msgr.Config{}).Peer().Secure)
	c.talkToMonitor(tcp.Stack{}, msgr.Config{Compressors: []msgr.Compressor{compress.Snappy{}}})
	c.talkToMonitor(tcp.Stack{}, msgr.Config{NoChecksum: true}) // This monitor checks them, and still gets them.

	c.auth = "cephx"
	err := connect(t, newMessenger(t, tcp.Stack{}, msgr.Config{Auth: c.admin()}), c.monitor).Ready(patient(t))
	require.ErrorIs(t, err, msgr.ErrAuth, "an open monitor cannot talk us down")
}

func TestMonitorOverIPv6(t *testing.T) {
	needCeph(t)
	probe, err := syscall.Socket(syscall.AF_INET6, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err == nil {
		err = syscall.Bind(probe, &syscall.SockaddrInet6{Addr: [16]byte{15: 1}})
		_ = syscall.Close(probe)
	}
	if err != nil {
		testenv.Missing(t, "ipv6", "there is no IPv6 loopback: "+err.Error())
	}
	c := newCluster(t, "::1", "cephx")
	c.startMonitor()
	require.True(t, c.talkToMonitor(tcp.Stack{}, msgr.Config{}).Peer().Addr.Addr().Is6())
}

func TestMonitorWithCephx(t *testing.T) {
	needCeph(t)
	c := startCluster(t, "cephx")
	for mode, secure := range map[msgr.Mode]bool{msgr.ModeCRC: false, msgr.ModePreferSecure: true, msgr.ModeSecure: true} {
		peer := c.talkToMonitor(tcp.Stack{}, msgr.Config{Mode: mode}).Peer()
		require.Equal(t, secure, peer.Secure)
		require.Equal(t, cephx.Method, peer.Auth)
		require.NotZero(t, peer.GlobalID)
	}

	for _, name := range []string{"client.admin", "client.nobody"} {
		auth, err := cephx.New(name, cephx.Keyring{name: {Key: newKey(t)}})
		require.NoError(t, err)
		err = connect(t, newMessenger(t, tcp.Stack{}, msgr.Config{Auth: []msgr.Auth{auth}}), c.monitor).Ready(patient(t))
		require.ErrorIs(t, err, msgr.ErrAuth)
		require.ErrorIs(t, err, syscall.EACCES)
	}
	err := connect(t, newMessenger(t, tcp.Stack{}, msgr.Config{}), c.monitor).Ready(patient(t))
	require.ErrorIs(t, err, syscall.EOPNOTSUPP, "it does not take none")
}

// A monitor's clients are lossy, so each fault ends a conn, and Connect makes the next.
func TestMonitorThatDropsSocketsAndRestarts(t *testing.T) {
	needCeph(t)
	c := startCluster(t, "cephx", "ms_inject_socket_failures = 40")
	auth := newCephx(t, "client.admin", c.path("keyring"))
	m := newMessenger(t, tcp.Stack{}, msgr.Config{Auth: []msgr.Auth{auth}})
	ctx, faults := patient(t), 0
	status := func() {
		for {
			text, err := c.command(ctx, connect(t, m, c.monitor), statusCommand)
			if err == nil {
				c.checkStatus(text)
				return
			}
			require.ErrorIs(t, err, msgr.ErrReset)
			require.NotErrorIs(t, err, msgr.ErrProtocol)
			faults++
		}
	}
	status()
	id := auth.GlobalID()
	for answered := 0; answered < 200 || faults < 10; answered++ {
		status()
	}

	c.killMonitor()
	_, err := c.command(ctx, connect(t, m, c.monitor), statusCommand)
	require.ErrorIs(t, err, msgr.ErrReset)
	c.startMonitor()
	for range 50 {
		status()
	}
	require.Equal(t, id, auth.GlobalID(), "the old ticket keeps the global id")
}

// A monitor keeps lossless sessions with other monitors, so we say that we are one.
// It then answers only pings, which carry nothing, so its log is the witness.
func TestLosslessSessionWithAMonitorThatDropsSockets(t *testing.T) {
	needCeph(t)
	const least, window = 2000, 10
	c := startCluster(t, "none", "ms_inject_socket_failures = 60", "ms_initial_backoff = 0.01", "ms_max_backoff = 0.1", "debug_ms = 1")
	answers := make(chan struct{}, least)
	var events [msgr.EventReset + 1]atomic.Int64
	m := newMessenger(t, tcp.Stack{}, msgr.Config{
		Name: msgr.Mon(7), Policy: msgr.LosslessPeer,
		Dispatcher: msgr.DispatcherFunc(func(context.Context, *msgr.Message) error { answers <- struct{}{}; return nil }),
		OnEvent:    func(e msgr.Event) { events[e.Kind].Add(1) },
	})
	_, err := m.Listen("127.0.0.1:0")
	require.NoError(t, err)
	conn := connect(t, m, c.monitor)
	sent, ctx := 0, patient(t)
	for ; sent < least || conn.Stats().Replayed == 0; sent += window {
		for range window {
			require.NoError(t, conn.Send(ctx, &msgr.Message{Type: typePing}))
		}
		for range window {
			testenv.Receive(t, answers)
		}
	}

	dispatched := regexp.MustCompile(`<== mon\.7 \S+ (\d+) ==== ping`)
	var seen [][][]byte
	require.Eventually(t, func() bool {
		log, _ := os.ReadFile(c.path("mon.a.log"))
		seen = dispatched.FindAllSubmatch(log, -1)
		return len(seen) >= sent
	}, patience, 50*time.Millisecond)
	for i, line := range seen {
		require.Equal(t, strconv.Itoa(i+1), string(line[1]), "the monitor dispatches each ping once, in order")
	}
	require.Empty(t, answers, "no answer came twice")

	stats := conn.Stats()
	t.Logf("we dialled %d times, and the monitor %d: %+v", events[msgr.EventConnected].Load(), events[msgr.EventAccepted].Load(), stats.Counters)
	require.True(t, stats.Peer.Lossless)
	require.NotZero(t, stats.Reconnects)
	require.Zero(t, stats.RemoteResets)
}

// One such rule makes the cluster require feature bit 38 of every client.
func TestMonitorWithAnMSRRule(t *testing.T) {
	needCeph(t)
	needVersion(t, "19.2.0", "CRUSH's MSR rules")
	c := startCluster(t, "none")
	c.tool("ceph", "osd", "set-require-min-compat-client", "squid", "--yes-i-really-mean-it")
	c.tool("ceph", "osd", "erasure-code-profile", "set", "wide", "k=2", "m=2", "crush-num-failure-domains=2", "crush-osds-per-failure-domain=2")
	c.tool("ceph", "osd", "crush", "rule", "create-erasure", "wide", "wide")
	c.talkToMonitor(tcp.Stack{}, msgr.Config{})

	m, err := msgr.New(tcp.Stack{}, msgr.Config{Features: msgr.CephFeatures &^ (1 << 38), HandshakeTimeout: patience})
	require.NoError(t, err)
	defer m.Close()
	require.ErrorContains(t, connect(t, m, c.monitor).Ready(patient(t)), "lacks the required features 0x4000000000")
}
