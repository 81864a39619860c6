package bench_test

import (
	"io"
	"net"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/bench"
	"github.com/asyncmsgr/asyncmsgr/internal/bench/frame"
	"github.com/asyncmsgr/asyncmsgr/internal/bench/systemtest"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/internal/testproxy"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp"
)

func TestNetConn(t *testing.T) {
	for name, system := range map[string]bench.NetConn{"plain": {}, "unchecked": {NoChecksum: true}, "tls": {TLS: true}, "netconn": {Stack: tcp.Stack{}}} {
		t.Run(name, func(t *testing.T) {
			testenv.NoLeaks(t)
			systemtest.Run(t, system, bench.Fast)
		})
	}
}

func TestNetConnChecksThePayload(t *testing.T) {
	conn, err := net.Dial("tcp", systemtest.Serve(t, bench.NetConn{}))
	require.NoError(t, err)
	defer conn.Close()
	_, err = conn.Write(append(frame.AppendHeader(nil, 1, []byte("right"), true), "wrong"...))
	require.NoError(t, err)
	reply, _ := io.ReadAll(conn)
	assert.Empty(t, reply)
}

func TestBrokenConnFailsTheRun(t *testing.T) {
	testenv.NoLeaks(t)
	proxy := testproxy.Start(t, systemtest.Serve(t, bench.NetConn{}), testproxy.Config{CutEvery: 100_000})
	w := bench.Workload{Size: 64, Window: 4, Duration: time.Hour}
	_, err := bench.Run(t.Context(), bench.NetConn{}, proxy.Addr().String(), w)
	require.ErrorContains(t, err, proxy.Addr().String())

	proxy.Close()
	result, err := bench.Run(t.Context(), bench.NetConn{}, proxy.Addr().String(), w)
	require.ErrorIs(t, err, syscall.ECONNREFUSED)
	assert.Zero(t, result)
}
