package netconn_test

import (
	"bytes"
	"context"
	"io"
	"net"
	"net/http"
	"os"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/nettest"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv/softroce"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/msgrtest"
	"github.com/asyncmsgr/asyncmsgr/msgr/multipath"
	"github.com/asyncmsgr/asyncmsgr/msgr/netconn"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp"
)

const anyPort = "127.0.0.1:0"

func open(tb testing.TB, stack msgr.Stack, config netconn.Config) *netconn.Network {
	network, err := netconn.Open(stack, config)
	require.NoError(tb, err)
	tb.Cleanup(func() { assert.NoError(tb, network.Close()) })
	return network
}

// A link is a client's network, and a listener on another.
type link struct {
	client, server *netconn.Network
	listener       net.Listener
}

func newLink(tb testing.TB, stack msgr.Stack, addr string) link {
	testenv.NoLeaks(tb)
	l := link{client: open(tb, stack, netconn.Config{}), server: open(tb, stack, netconn.Config{})}
	var err error
	l.listener, err = l.server.Listen(addr)
	require.NoError(tb, err)
	return l
}

func (l link) pair(tb testing.TB) (client, server *netconn.Conn) {
	ctx, cancel := context.WithTimeout(tb.Context(), testenv.Patience)
	defer cancel()
	dialled, err := l.client.Dial(ctx, l.listener.Addr().String())
	require.NoError(tb, err)
	accepted, err := l.listener.Accept()
	require.NoError(tb, err)
	return dialled.(*netconn.Conn), accepted.(*netconn.Conn)
}

// testStack runs all that depends on the stack, which must call itself name.
func testStack(t *testing.T, stack msgr.Stack, addr, name string) {
	t.Run("nettest", func(t *testing.T) {
		l := newLink(t, stack, addr)
		nettest.TestConn(t, func() (net.Conn, net.Conn, func(), error) {
			client, server := l.pair(t)
			return client, server, func() { _, _ = client.Close(), server.Close() }, nil
		})
	})
	t.Run("HalfClose", func(t *testing.T) {
		client, server := newLink(t, stack, addr).pair(t)
		assert.Equal(t, name, client.Info().Stack+client.Info().Provider)
		assert.Equal(t, client.LocalAddr(), server.RemoteAddr())
		require.NoError(t, client.CloseWrite())
		request, err := io.ReadAll(server)
		require.NoError(t, err)
		assert.Empty(t, request)
		_, err = io.WriteString(server, "bye")
		require.NoError(t, err)
		require.NoError(t, server.Close())
		reply, err := io.ReadAll(client)
		require.NoError(t, err)
		assert.Equal(t, "bye", string(reply))
	})
	t.Run("SmallWrites", func(t *testing.T) { testSmallWrites(t, newLink(t, stack, addr)) })
	t.Run("HTTP", func(t *testing.T) { testHTTP(t, newLink(t, stack, addr)) })
}

// Both ends write before either reads, and end their streams with bytes still buffered.
func testSmallWrites(t *testing.T, l link) {
	client, server := l.pair(t)
	var want []byte
	for i := range 300 {
		piece := bytes.Repeat([]byte{byte(i)}, 100)
		want = append(want, piece...)
		for _, end := range []net.Conn{client, server} {
			require.NoError(t, end.SetDeadline(time.Now().Add(testenv.Patience)))
			_, err := end.Write(piece)
			require.NoError(t, err)
		}
	}
	require.NoError(t, client.CloseWrite())
	_, err := client.Write([]byte("late"))
	assert.ErrorIs(t, err, syscall.EPIPE)
	for _, end := range []net.Conn{server, client} {
		got, err := io.ReadAll(end)
		require.NoError(t, err)
		assert.Equal(t, want, got)
		require.NoError(t, end.Close())
	}
}

func TestWhatAClosingNetworkCannotDeliverIsAnErrorAndNotAnEnd(t *testing.T) {
	l := newLink(t, rdma.Stack{Provider: rdma.SHM}, anyPort)
	client, server := l.pair(t)
	for range 1000 {
		_, err := client.Write(make([]byte, 100))
		require.NoError(t, err)
	}
	require.NoError(t, l.client.Close())
	_, err := io.ReadAll(server)
	assert.Error(t, err)
}

func testHTTP(t *testing.T, l link) {
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		_, _ = w.Write(bytes.ToUpper(body))
	})}
	go func() { _ = server.Serve(l.listener) }()
	defer server.Close()

	client := &http.Client{Transport: &http.Transport{DialContext: l.client.DialContext}}
	var requests sync.WaitGroup
	for _, size := range []int{0, 1, 5000, 1 << 20} {
		requests.Go(func() {
			for range 3 {
				reply, err := client.Post("http://"+l.listener.Addr().String(), "text/plain", bytes.NewReader(bytes.Repeat([]byte("a"), size)))
				if assert.NoError(t, err) {
					body, err := io.ReadAll(reply.Body)
					assert.NoError(t, err)
					assert.Len(t, body, size)
					assert.Empty(t, bytes.Trim(body, "A"))
					assert.NoError(t, reply.Body.Close())
				}
			}
		})
	}
	requests.Wait()
}

func TestTCP(t *testing.T) { testStack(t, tcp.Stack{}, anyPort, "tcp") }

func TestSharedMemory(t *testing.T) { testStack(t, rdma.Stack{Provider: rdma.SHM}, anyPort, "rdmashm") }

func TestMultipath(t *testing.T) { testStack(t, multipath.Stack{}, anyPort, "multipath") }

func TestGuestVerbs(t *testing.T) {
	device, _ := softroce.Devices(t)
	testStack(t, rdma.Stack{Provider: rdma.Verbs}, device.AnyPort(), "rdmaverbs")
}

func TestWriteGoesOnAfterTimeOut(t *testing.T) {
	client, server := newLink(t, msgrtest.NewMemory(), anyPort).pair(t)
	data, r := make([]byte, 1<<20), testenv.Rand(t)
	for i := range data {
		data[i] = byte(r.Uint32())
	}
	require.NoError(t, client.SetWriteDeadline(time.Now().Add(20*time.Millisecond)))
	n, err := client.Write(data)
	require.ErrorIs(t, err, os.ErrDeadlineExceeded)

	require.NoError(t, client.SetWriteDeadline(time.Time{}))
	go func() {
		_, _ = client.Write(data[n:])
		_ = client.Close()
	}()
	got, err := io.ReadAll(server)
	require.NoError(t, err)
	assert.True(t, bytes.Equal(data, got), "the stream differs")
}

func TestWritersWaitForMemory(t *testing.T) {
	const writers, size = 24, 1 << 20
	stack := msgrtest.NewMemory()
	l := newLink(t, stack, anyPort)
	l.client = open(t, stack, netconn.Config{Pool: chunkpool.Config{MaxBytes: 4 << 20}})
	var servers []net.Conn
	var running sync.WaitGroup
	for range writers {
		client, server := l.pair(t)
		servers = append(servers, server)
		running.Go(func() {
			_, err := client.Write(make([]byte, size))
			assert.NoError(t, err)
		})
	}
	for _, server := range servers {
		running.Go(func() {
			_, err := io.CopyN(io.Discard, server, size)
			assert.NoError(t, err)
		})
	}
	running.Wait()
}

func TestDialErrors(t *testing.T) {
	testenv.NoLeaks(t)
	network := open(t, msgrtest.NewMemory(), netconn.Config{})
	_, err := network.Dial(t.Context(), "127.0.0.1:1")
	assert.ErrorIs(t, err, syscall.ECONNREFUSED)

	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	_, err = network.Dial(ctx, msgrtest.Unanswered)
	assert.ErrorIs(t, err, context.DeadlineExceeded)
}

func TestCloseEndsEveryWait(t *testing.T) {
	l := newLink(t, msgrtest.NewMemory(), anyPort)
	_, conn := l.pair(t)
	calls := []func() error{
		func() error { _, err := conn.Read(make([]byte, 1)); return err },
		func() error { _, err := conn.Write(make([]byte, 1<<20)); return err },
		func() error { _, err := l.listener.Accept(); return err },
		func() error { _, err := l.server.Dial(t.Context(), msgrtest.Unanswered); return err },
	}
	results := make(chan error)
	for _, call := range calls {
		go func() { results <- call() }()
	}
	time.Sleep(time.Duration(testenv.Rand(t).IntN(2000)) * time.Microsecond)
	require.NoError(t, l.server.Close())
	for _, call := range calls {
		assert.ErrorIs(t, testenv.Receive(t, results), net.ErrClosed)
		assert.ErrorIs(t, call(), net.ErrClosed)
	}
	assert.ErrorIs(t, conn.CloseWrite(), net.ErrClosed)
	_, err := l.server.Listen(anyPort)
	assert.ErrorIs(t, err, net.ErrClosed)
}

func TestRoundTripAllocatesNothing(t *testing.T) {
	client, server := newLink(t, tcp.Stack{}, anyPort).pair(t)
	buf := make([]byte, 64)
	assert.Zero(t, testing.AllocsPerRun(200, func() {
		_, _ = client.Write(buf)
		if _, err := io.ReadFull(server, buf); err != nil {
			t.Error(err)
		}
	}))
}
