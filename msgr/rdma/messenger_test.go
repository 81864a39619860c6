//go:build linux

package rdma

import (
	"bytes"
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/shm"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp"
)

func newMessenger(t *testing.T, stack msgr.Stack, config msgr.Config) (m *msgr.Messenger, addr string) {
	watchLeaks(t)
	pool, err := chunkpool.New(chunkpool.Config{Debug: true})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, pool.Close()) })
	config.Pool = pool
	config.Insecure = true
	m, err = msgr.New(stack, config)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, m.Close()) })
	bound, err := m.Listen("127.0.0.1:0")
	require.NoError(t, err)
	return m, bound.String()
}

var echo = msgr.DispatcherFunc(func(ctx context.Context, m *msgr.Message) error {
	return m.Reply(ctx, &msgr.Message{Data: m.Data})
})

// call makes one call from a new messenger to another.
func call(t *testing.T, from, to msgr.Stack) (msgr.SocketInfo, error) {
	_, addr := newMessenger(t, to, msgr.Config{Dispatcher: echo})
	client, _ := newMessenger(t, from, msgr.Config{})
	conn, err := client.Connect(addr)
	require.NoError(t, err)
	data := noise(100 << 10)
	reply, err := conn.Call(t.Context(), &msgr.Message{Data: data})
	if err == nil {
		assert.True(t, bytes.Equal(data, reply.Data))
		reply.Release()
	}
	return conn.Stats().Socket, err
}

func TestTheWrongStackIsToldSo(t *testing.T) {
	_, err := call(t, tcp.Stack{}, onSHM)
	assert.ErrorContains(t, err, "the peer speaks RDMA on this port")
	_, err = call(t, onSHM, tcp.Stack{})
	assert.ErrorContains(t, err, "the peer speaks TCP on this port")
}

func TestFallbackTalksToPlainTCP(t *testing.T) {
	info, err := call(t, rigged{Stack{Fallback: true}, &shm.Provider{}}, tcp.Stack{})
	require.NoError(t, err)
	assert.Equal(t, "tcp", info.Stack)
	assert.Equal(t, "the peer does not speak RDMA on this port", info.Fallback)

	_, err = call(t, tcp.Stack{}, rigged{Stack{Fallback: true}, nil})
	require.NoError(t, err)
}

func TestALosslessConnComesBackWithItsDevice(t *testing.T) {
	const messages, betweenFaults = 200, 40
	stack, card := onCard(t, Stack{BulkThreshold: 16 << 10}, shm.Profile{NoPostsAfterError: true})
	data := noise(100 << 10)
	payload := func(tid msgr.TID) []byte { return data[:int(tid)*7919%len(data)] }
	got := make(chan msgr.TID, messages)
	server, addr := newMessenger(t, stack, msgr.Config{
		Loops: 3, Policy: msgr.StatefulServer,
		Dispatcher: msgr.DispatcherFunc(func(_ context.Context, m *msgr.Message) error {
			assert.True(t, bytes.Equal(payload(m.TID), m.Data))
			got <- m.TID
			return nil
		}),
	})
	client, _ := newMessenger(t, stack, msgr.Config{Policy: msgr.LosslessClient, MinBackoff: time.Millisecond})
	conn, err := client.Connect(addr)
	require.NoError(t, err)

	next := msgr.TID(1)
	for tid := msgr.TID(1); tid <= messages; tid++ {
		require.NoError(t, conn.Send(t.Context(), &msgr.Message{TID: tid, Data: payload(tid)}))
		if tid%betweenFaults != 0 {
			continue
		}
		for ; next < tid-betweenFaults/2; next++ {
			require.Equal(t, next, testenv.Receive(t, got))
		}
		card.Raise(verbs.Event{Kind: verbs.DeviceFailed})
		require.Eventually(t, func() bool { return card.Census() == shm.Census{} }, testenv.Patience, time.Millisecond)
		card.Plug()
	}
	for ; next <= messages; next++ {
		require.Equal(t, next, testenv.Receive(t, got))
	}
	assert.Zero(t, Networks(server.Network())[0].Stats().Moves, "each reconnect asked for its session's loop")
}
