package sorter_test

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/multipath"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp"
)

var (
	shm      = rdma.Stack{Provider: rdma.SHM}
	fallback = rdma.Stack{Provider: rdma.SHM, Fallback: true}
	overTCP  = multipath.Stack{Stacks: map[string]msgr.Stack{"tcp": tcp.Stack{}}}
	overRDMA = multipath.Stack{Stacks: map[string]msgr.Stack{"rdma": shm}}
)

func start(t *testing.T, stack msgr.Stack, config msgr.Config) *msgr.Messenger {
	config.Loops = 2
	config.Dispatcher = msgr.DispatcherFunc(func(ctx context.Context, m *msgr.Message) error { return m.Reply(ctx, &msgr.Message{}) })
	m, err := msgr.New(stack, config)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, m.Close()) })
	return m
}

func listen(t *testing.T, m *msgr.Messenger) string {
	addr, err := m.Listen("127.0.0.1:0")
	require.NoError(t, err)
	return addr.String()
}

func call(t *testing.T, from *msgr.Messenger, addr string) error {
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
	defer cancel()
	conn, err := from.ConnectNew(addr)
	require.NoError(t, err)
	defer conn.MarkDown()
	reply, err := conn.Call(ctx, &msgr.Message{})
	if err == nil {
		reply.Release()
	}
	return err
}

// say opens a socket, and writes the pieces with a pause between them.
func say(t *testing.T, addr string, pieces ...string) net.Conn {
	conn, err := net.Dial("tcp", addr)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	require.NoError(t, conn.SetDeadline(time.Now().Add(testenv.Patience)))
	for i, piece := range pieces {
		time.Sleep(time.Duration(min(i, 1)) * 5 * time.Millisecond)
		_, err := io.WriteString(conn, piece)
		require.NoError(t, err)
	}
	return conn
}

func accept(t *testing.T, l net.Listener) net.Conn {
	defer time.AfterFunc(testenv.Patience, func() { _ = l.Close() }).Stop()
	conn, err := l.Accept()
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func expect(t *testing.T, conn net.Conn, want string) {
	t.Helper()
	got := make([]byte, len(want))
	_, err := io.ReadFull(conn, got)
	require.NoError(t, err)
	assert.Equal(t, want, string(got))
}

func expectEnd(t *testing.T, conn net.Conn) {
	t.Helper()
	n, err := conn.Read(make([]byte, 1))
	assert.Zero(t, n)
	assert.NotErrorIs(t, err, os.ErrDeadlineExceeded)
}

func onBothTCPs(t *testing.T, test func(*testing.T, msgr.Stack)) {
	t.Run("tcp", func(t *testing.T) { test(t, tcp.Stack{}) })
	t.Run("portable", func(t *testing.T) { test(t, tcp.Stack{Portable: true}) })
}

func TestEveryStackSharesItsPortAndLeavesTheConnsAtShutdown(t *testing.T) {
	for name, c := range map[string]struct{ server, client msgr.Stack }{
		"tcp":                       {tcp.Stack{}, tcp.Stack{}},
		"portable":                  {tcp.Stack{Portable: true}, tcp.Stack{}},
		"rdma":                      {shm, shm},
		"rdma with Fallback":        {fallback, fallback},
		"tcp to rdma with Fallback": {fallback, tcp.Stack{}},
		"rdma with Fallback to tcp": {tcp.Stack{}, fallback},
		"multipath":                 {overTCP, overTCP},
		"tcp to multipath":          {overTCP, tcp.Stack{}},
		"multipath over rdma":       {overRDMA, overRDMA},
	} {
		t.Run(name, func(t *testing.T) {
			if testenv.Portable() && strings.Contains(name, "rdma") {
				t.Skip("RDMA needs descriptors")
			}
			testenv.NoLeaks(t)
			m := start(t, c.server, msgr.Config{})
			others := m.OtherProtocols()
			addr := listen(t, m)
			assert.Equal(t, addr, others.Addr().String())

			silent, client := say(t, addr), say(t, addr, "GET / HTTP/1.1\r\n")
			server := accept(t, others)
			assert.IsType(t, &net.TCPConn{}, server)
			assert.Equal(t, client.LocalAddr().String(), server.RemoteAddr().String())
			require.NoError(t, call(t, start(t, c.client, msgr.Config{}), addr))

			ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
			defer cancel()
			_ = m.Shutdown(ctx) // The client did not say goodbye.
			require.NoError(t, ctx.Err())
			_, err := others.Accept()
			assert.ErrorIs(t, err, net.ErrClosed)
			_, err = m.OtherProtocols().Accept()
			assert.ErrorIs(t, err, net.ErrClosed)
			expectEnd(t, silent)

			expect(t, server, "GET / HTTP/1.1\r\n")
			_, err = io.WriteString(server, "HTTP/1.1 200 OK")
			require.NoError(t, err)
			expect(t, client, "HTTP/1.1 200 OK")
		})
	}
}

func TestTheLongestOpeningTakesASocket(t *testing.T) {
	onBothTCPs(t, func(t *testing.T, stack msgr.Stack) {
		t.Parallel()
		m := start(t, stack, msgr.Config{})
		rest, h2, tls := m.OtherProtocols(), m.OtherProtocol(msgr.OpeningHTTP2), m.OtherProtocol(msgr.OpeningTLS)
		assert.Same(t, rest, m.OtherProtocols())
		addr := listen(t, m)
		for _, c := range []struct {
			to     net.Listener
			pieces []string
		}{
			{h2, []string{"PRI * HTTP/2.0\r\n"}},
			{h2, []string{"P", "RI ", "* HTTP/2.0"}},
			{tls, []string{"\x16", "\x03\x01"}},
			{rest, []string{"P", "OST"}},
			{rest, []string{"ce", "ph v", "3"}},
			{rest, []string{"\x89PNG"}},
			{rest, []string{"beef:ff"}},
			{rest, []string{"add"}}, // It could begin an RDMA record, but no more comes.
		} {
			say(t, addr, c.pieces...)
			expect(t, accept(t, c.to), strings.Join(c.pieces, ""))
		}
		expect(t, say(t, addr, "c", "eph v2", "\n"), "ceph v2\n")

		require.NoError(t, h2.Close())
		say(t, addr, string(msgr.OpeningHTTP2))
		expect(t, accept(t, rest), string(msgr.OpeningHTTP2))
		require.NoError(t, errors.Join(rest.Close(), tls.Close()))
		expect(t, say(t, addr), "ceph v2\n")
		assert.Panics(t, func() { m.OtherProtocol(msgr.Opening(make([]byte, 65))) })
	})
}

func TestTheOldestOfTooManySocketsMakesWay(t *testing.T) {
	onBothTCPs(t, func(t *testing.T, stack msgr.Stack) {
		testenv.NoLeaks(t)
		const places, sockets = 2 * 16, 200
		m := start(t, stack, msgr.Config{MaxHandshakes: 2, HandshakeTimeout: time.Hour})
		others, _ := m.OtherProtocols(), m.OtherProtocol("unheard")
		addr := listen(t, m)
		ended := make(chan struct{}, sockets)
		for i := range sockets {
			conn := say(t, addr, []string{"", "unheard"}[i%2])
			go func() {
				_, _ = conn.Read(make([]byte, 1))
				ended <- struct{}{}
			}()
		}
		for range sockets - places {
			testenv.Receive(t, ended)
		}
		assert.Empty(t, ended)
		assert.NoError(t, call(t, start(t, tcp.Stack{}, msgr.Config{}), addr))
		say(t, addr, "GET")
		expect(t, accept(t, others), "GET")
	})
}

func TestASocketWaitsOnlyForTheHandshakeTimeout(t *testing.T) {
	onBothTCPs(t, func(t *testing.T, stack msgr.Stack) {
		m := start(t, stack, msgr.Config{HandshakeTimeout: 100 * time.Millisecond})
		m.OtherProtocols()
		addr := listen(t, m)
		for _, conn := range []net.Conn{say(t, addr), say(t, addr, "ceph"), say(t, addr, "nobody accepts this")} {
			expectEnd(t, conn)
		}
	})
}

func TestAProbeIsStillCounted(t *testing.T) {
	onBothTCPs(t, func(t *testing.T, stack msgr.Stack) {
		m := start(t, stack, msgr.Config{})
		m.OtherProtocols()
		require.NoError(t, say(t, listen(t, m)).Close())
		require.Eventually(t, func() bool { return m.Stats().Probes == 1 }, testenv.Patience, time.Millisecond)
	})
}
