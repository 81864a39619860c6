package stacktest

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"runtime"
	"syscall"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/msgr"
)

func testAddresses(f *fixture) {
	bound := f.listener.Addr()
	assert.Equal(f.t, f.Host, bound.Addr())
	assert.NotZero(f.t, bound.Port())

	to := f.target()
	to.Source = f.Host
	if f.Host == loopback && runtime.GOOS != "darwin" { // macOS has only the one.
		to.Source = loopback.Next() // Not the one that would be chosen anyway.
	}
	client, server := f.connect(to)
	near, far := client.info(), server.info()
	assert.NotEmpty(f.t, near.Stack)
	assert.Equal(f.t, near.Stack, far.Stack)
	assert.Equal(f.t, bound, near.Remote)
	assert.Equal(f.t, bound, far.Local)
	assert.Equal(f.t, to.Source, near.Local.Addr())
	assert.Equal(f.t, near.Local, far.Remote)
	client.call(func() { assert.Same(f.t, client.loop, client.socket.Loop()) })
	assert.Contains(f.t, f.server.Loops.Loops(), server.loop)
}

func testHostName(f *fixture) {
	if f.Host != loopback {
		f.t.Skipf("%v has no name", f.Host)
	}
	to := f.target()
	to.Addr = fmt.Sprintf("localhost:%d", f.listener.Addr().Port())
	client, server := f.connect(to)
	server.setHandler()
	f.transfer(client, server, f.random(100))
}

func testBadAddress(f *fixture) {
	for _, addr := range []string{"nonsense", net.JoinHostPort(f.Host.String(), "65536")} {
		_, err := f.server.network.Listen(addr, func(msgr.ConnectedSocket) {})
		assert.Error(f.t, err, "listening on %q", addr)
		assert.Error(f.t, testenv.Receive(f.t, f.dial(msgr.DialTarget{Addr: addr}).outcome), "dialling %q", addr)
	}
	_, err := f.server.network.Listen(f.listener.Addr().String(), func(msgr.ConnectedSocket) {})
	assert.Error(f.t, err, "listening on an address that is in use")
}

func testRefused(f *fixture) {
	to := f.target()
	f.closeListener()
	client := f.dial(to)
	require.ErrorIs(f.t, testenv.Receive(f.t, client.outcome), syscall.ECONNREFUSED)
	assert.Error(f.t, testenv.Receive(f.t, client.write(client.whole([]byte("x")))))
	assert.Error(f.t, client.readToEnd(byCopy))
}

func testTimedOut(f *fixture) {
	client := f.dial(msgr.DialTarget{Addr: f.Unanswered(f.t), Timeout: quiet})
	require.ErrorIs(f.t, testenv.Receive(f.t, client.outcome), os.ErrDeadlineExceeded)
}

func testCloseWhileDialling(f *fixture) {
	unanswered := f.dial(msgr.DialTarget{Addr: f.Unanswered(f.t), Timeout: quiet / 2})
	unanswered.close()
	for i := range 8 {
		client := f.dial(f.target())
		time.Sleep(time.Duration(f.rand.IntN(1<<i)) * 10 * time.Microsecond)
		client.close()
	}
	e := f.newEnd(f.client, f.client.Loops.Pick())
	e.call(func() {
		e.socket = f.client.network.Dial(e.loop, f.target(), e)
		e.socket.Abort()
	})
	time.Sleep(quiet) // A late callback fails the case.
}

func testListenerClose(f *fixture) {
	client, server := f.pair()
	var late []*end
	for range 8 {
		late = append(late, f.dial(f.target()))
	}
	f.closeListener()
	accepted := len(f.accepted)
	for _, e := range late {
		_ = testenv.Receive(f.t, e.outcome) // Either outcome will do, but it must come.
	}
	f.transfer(client, server, f.random(100))
	assert.Len(f.t, f.accepted, accepted, "accept was called after Close")
}

func testManySockets(f *fixture) {
	const size = 3000
	clients := make([]*end, max(f.scaled(32), 4))
	for i := range clients {
		clients[i] = f.dial(f.target())
	}
	var servers []*end
	sent := map[netip.AddrPort][]byte{}
	for _, client := range clients {
		require.NoError(f.t, testenv.Receive(f.t, client.outcome))
		data := f.random(size)
		sent[client.info().Local] = data
		defer f.wait(client.write(client.whole(data)))
		servers = append(servers, testenv.Receive(f.t, f.accepted))
	}
	require.Len(f.t, sent, len(clients), "each socket has its own address")
	for _, server := range servers {
		server.setHandler()
		f.wait(server.read(size, anyWay))
		require.Contains(f.t, sent, server.info().Remote)
		server.expect(sent[server.info().Remote])
	}
}
