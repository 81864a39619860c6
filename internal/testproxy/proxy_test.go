package testproxy_test

import (
	"bytes"
	"io"
	"net"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/internal/testproxy"
)

func startEcho(t *testing.T, config testproxy.Config) *testproxy.Proxy {
	testenv.NoLeaks(t)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				defer conn.Close()
				_, _ = io.Copy(struct{ io.Writer }{conn}, struct{ io.Reader }{conn}) // Splicing would keep pipes open.
			}()
		}
	}()
	return testproxy.Start(t, listener.Addr().String(), config)
}

func dial(t *testing.T, p *testproxy.Proxy) *net.TCPConn {
	conn, err := net.DialTCP("tcp", nil, net.TCPAddrFromAddrPort(p.Addr()))
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func echo(conn *net.TCPConn, data []byte) ([]byte, error) {
	go func() {
		_, _ = conn.Write(data)
		_ = conn.CloseWrite()
	}()
	return io.ReadAll(conn)
}

func TestSlowsWithoutLoss(t *testing.T) {
	data := bytes.Repeat([]byte("0123456789"), 10_000)
	for _, config := range []testproxy.Config{{Delay: 50 * time.Millisecond}, {Rate: 900_000}} {
		p, start := startEcho(t, config), time.Now()
		got, err := echo(dial(t, p), data)
		require.NoError(t, err)
		assert.Equal(t, data, got)
		assert.GreaterOrEqual(t, time.Since(start), 100*time.Millisecond)
		assert.Equal(t, testproxy.Stats{Accepted: 1, ToTarget: 100_000, ToClient: 100_000}, p.Stats())
	}
}

func TestAQueueHoldsMoreThanTheKernelWould(t *testing.T) {
	p := startEcho(t, testproxy.Config{Queue: 1 << 30})
	conn := dial(t, p)
	p.Stall()
	require.NoError(t, conn.SetWriteDeadline(time.Now().Add(testenv.Patience)))
	_, err := conn.Write(make([]byte, 64<<20))
	assert.NoError(t, err)
}

func TestCutsBySeed(t *testing.T) {
	p := startEcho(t, testproxy.Config{CutEvery: 1000, Seed: testenv.Rand(t).Uint64()})
	got, _ := echo(dial(t, p), make([]byte, 2000))
	assert.Less(t, len(got), 2000)
	assert.EqualValues(t, 1, p.Stats().Cuts)
}

func TestStallsAndGoesDown(t *testing.T) {
	p := startEcho(t, testproxy.Config{})
	conn, one := dial(t, p), make([]byte, 1)
	p.Stall()
	_, err := conn.Write(one)
	require.NoError(t, err)
	require.NoError(t, conn.SetReadDeadline(time.Now().Add(20*time.Millisecond)))
	_, err = conn.Read(one)
	require.ErrorIs(t, err, os.ErrDeadlineExceeded)

	p.Resume()
	require.NoError(t, conn.SetReadDeadline(time.Time{}))
	_, err = conn.Read(one)
	require.NoError(t, err)

	p.Down()
	_, err = conn.Read(one)
	require.Error(t, err)

	p.Resume()
	got, err := echo(dial(t, p), one)
	require.NoError(t, err)
	assert.Equal(t, one, got)
}
