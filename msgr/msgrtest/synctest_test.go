package msgrtest_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/compress"
	"github.com/asyncmsgr/asyncmsgr/msgr/msgrtest"
	"github.com/asyncmsgr/asyncmsgr/msgr/multipath"
)

var echo = msgr.DispatcherFunc(func(ctx context.Context, m *msgr.Message) error {
	return m.Reply(ctx, &msgr.Message{Data: m.Data})
})

func start(t *testing.T, stack msgr.Stack, config msgr.Config) *msgr.Messenger {
	m, err := msgr.New(stack, config)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, m.Close()) })
	return m
}

func connect(t *testing.T, client, server *msgr.Messenger) *msgr.Conn {
	addr, err := server.Listen("127.0.0.1:6800")
	require.NoError(t, err)
	conn, err := client.Connect(addr.String())
	require.NoError(t, err)
	return conn
}

func requireEcho(t *testing.T, conn *msgr.Conn) {
	data := make([]byte, 100<<10)
	reply, err := conn.Call(t.Context(), &msgr.Message{Data: data})
	require.NoError(t, err)
	defer reply.Release()
	require.Equal(t, data, reply.Data)
}

// inBubbles runs a test under synctest, on the memory stack and each wrapper of it.
func inBubbles(t *testing.T, test func(*testing.T, msgr.Stack)) {
	for name, wrap := range map[string]func(msgr.Stack) msgr.Stack{
		"memory":    func(s msgr.Stack) msgr.Stack { return s },
		"faulty":    func(s msgr.Stack) msgr.Stack { return msgrtest.NewFaulty(s, msgrtest.Plan{}) },
		"multipath": func(s msgr.Stack) msgr.Stack { return multipath.Stack{Stacks: map[string]msgr.Stack{"memory": s}} },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { test(t, wrap(msgrtest.NewMemory())) })
		})
	}
}

func TestHeartbeatsKeepAConnForAVirtualHour(t *testing.T) {
	inBubbles(t, func(t *testing.T, stack msgr.Stack) {
		conn := connect(t, start(t, stack, msgr.Config{}), start(t, stack, msgr.Config{Dispatcher: echo}))
		requireEcho(t, conn)
		time.Sleep(time.Hour)
		requireEcho(t, conn)
	})
}

func TestWaitReturnsOnceAMessageIsDispatched(t *testing.T) {
	inBubbles(t, func(t *testing.T, stack msgr.Stack) {
		server := start(t, stack, msgr.Config{Dispatcher: echo})
		require.NoError(t, connect(t, start(t, stack, msgr.Config{}), server).Send(t.Context(), &msgr.Message{}))
		synctest.Wait()
		require.Equal(t, uint64(1), server.Stats().MessagesSent)
	})
}

func TestCompressorsServeOneBubbleAfterAnother(t *testing.T) {
	var zstd compress.Zstd
	require.NoError(t, zstd.Expand(make([]byte, 1), zstd.Compress(nil, []byte{0})))

	for _, c := range []msgr.Compressor{compress.Snappy{}, zstd} {
		inBubbles(t, func(t *testing.T, stack msgr.Stack) {
			config := msgr.Config{Dispatcher: echo, Compressors: []msgr.Compressor{c}}
			conn := connect(t, start(t, stack, config), start(t, stack, config))
			requireEcho(t, conn)
			require.Equal(t, c.Method(), conn.Peer().Compression)
		})
	}
}

func TestASessionExpiresWhileItsPeerIsFrozen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		memory := msgrtest.NewMemory()
		faulty := msgrtest.NewFaulty(memory, msgrtest.Plan{})
		server := start(t, faulty, msgr.Config{Policy: msgr.StatefulServer, Dispatcher: echo})
		conn := connect(t, start(t, memory, msgr.Config{Policy: msgr.LosslessClient}), server)
		require.NoError(t, conn.Ready(t.Context()))

		faulty.Stall()
		time.Sleep(14 * time.Minute)
		require.NoError(t, conn.Err())
		time.Sleep(time.Hour)
		require.ErrorIs(t, conn.Err(), msgr.ErrExpired)
	})
}

func TestFaultyPassesOnAChangeOfPath(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const peer, second = "127.0.0.1:6800", "127.0.1.1:6800"
		stack := multipath.Stack{
			Stacks: map[string]msgr.Stack{"memory": msgrtest.NewMemory()},
			Paths:  map[string][]multipath.Path{peer: {{Addr: peer}, {Addr: second}}},
		}
		server, client := start(t, stack, msgr.Config{}), start(t, msgrtest.NewFaulty(stack, msgrtest.Plan{}), msgr.Config{})
		conn := connect(t, client, server)
		_, err := server.Listen(second)
		require.NoError(t, err)
		time.Sleep(time.Minute)
		require.Equal(t, peer, conn.Stats().Socket.Remote.String())

		network, _ := multipath.Find(client.Network())
		require.NoError(t, network.DisconnectPath(peer, multipath.Path{Addr: peer}))
		time.Sleep(time.Minute)
		require.Equal(t, second, conn.Stats().Socket.Remote.String())
	})
}
