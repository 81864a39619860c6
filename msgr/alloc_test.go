package msgr_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp"
)

// roundTrips returns a function that makes one call.
func roundTrips(tb testing.TB, stack msgr.Stack, policy msgr.Policy, wrap func(msgr.Dispatcher) msgr.Dispatcher, size int) func() {
	answer := wrap(msgr.DispatcherFunc(func(ctx context.Context, m *msgr.Message) error {
		var status [8]byte
		return m.Reply(ctx, &msgr.Message{Front: status[:]})
	}))
	server := startOn(tb, stack, "127.0.0.1:0", msgr.Config{Dispatcher: answer, Policy: policy, Pool: newPool(tb, chunkpool.Config{})})
	c := startOn(tb, stack, "", msgr.Config{Policy: policy, Pool: newPool(tb, chunkpool.Config{})}).connect(server.addr)
	data, ctx := make([]byte, size), tb.Context()
	return func() {
		reply, err := c.Call(ctx, &msgr.Message{Data: data})
		if err != nil {
			require.NoError(tb, err)
		}
		reply.Release()
	}
}

func TestTheSteadyStateAllocatesNothing(t *testing.T) {
	if testenv.Race() {
		t.Skip("skipped: the race detector makes sync.Pool drop items")
	}
	bothWays(t, func(t *testing.T, wrap func(msgr.Dispatcher) msgr.Dispatcher) {
		for _, policy := range []msgr.Policy{msgr.LossyClient, msgr.LosslessPeer} {
			for _, size := range []int{64, 4096, 1 << 20} {
				t.Run(fmt.Sprint(policy, "/", size), func(t *testing.T) {
					assert.Zero(t, testing.AllocsPerRun(300, roundTrips(t, tcp.Stack{}, policy, wrap, size)))
				})
			}
		}
	})
}

func BenchmarkCall(b *testing.B) {
	roundTrip := roundTrips(b, tcp.Stack{}, msgr.LossyClient, msgr.Fast, 64)
	b.ReportAllocs()
	for b.Loop() {
		roundTrip()
	}
}

// BenchmarkMessagePath is what one message costs, sent and received, with no
// socket and no checksum of its payload.
func BenchmarkMessagePath(b *testing.B) {
	const window = 64
	left, done, data := b.N, make(chan struct{}), make([]byte, 64)
	n := startOn(b, tcp.Stack{}, "", msgr.Config{
		Pool: newPool(b, chunkpool.Config{}),
		Dispatcher: msgr.Fast(msgr.DispatcherFunc(func(ctx context.Context, m *msgr.Message) error {
			if left--; left == 0 {
				close(done)
			}
			return m.Conn().Send(ctx, &msgr.Message{Data: data})
		})),
	})
	self, err := n.Self()
	require.NoError(b, err)
	b.ResetTimer()
	for range window {
		require.NoError(b, self.Send(b.Context(), &msgr.Message{Data: data}))
	}
	<-done
	b.StopTimer()
}

// BenchmarkRequest is the work of a request and its reply, through a stack. Both ends
// are on one loop, so there is no waiting in it.
func BenchmarkRequest(b *testing.B) {
	for name, stack := range stacksToSecure {
		for _, cell := range []struct{ size, window int }{{64, 1}, {64, 64}, {4096, 32}} {
			b.Run(fmt.Sprintf("%s/%dx%d", name, cell.size, cell.window), func(b *testing.B) {
				benchmarkRequest(b, stack, cell.size, cell.window)
			})
		}
	}
}

func benchmarkRequest(b *testing.B, stack msgr.Stack, size, window int) {
	pool := newPool(b, chunkpool.Config{})
	payload, err := pool.Get(size)
	require.NoError(b, err)
	defer payload.Release()
	request, reply := &msgr.Message{Bufs: []chunkpool.Buf{payload}}, &msgr.Message{Type: 1, Front: make([]byte, 8)}
	left, done := b.N+window, make(chan struct{})
	n := startOn(b, stack, "127.0.0.1:0", msgr.Config{
		Loops: 1, Pool: pool,
		Dispatcher: msgr.Fast(msgr.DispatcherFunc(func(ctx context.Context, m *msgr.Message) error {
			if m.Type == request.Type {
				return m.Reply(ctx, reply)
			}
			if left--; left >= window {
				return m.Conn().Send(ctx, request)
			}
			if left == 0 {
				close(done)
			}
			return nil
		})),
	})
	c, err := n.ConnectNew(n.addr)
	require.NoError(b, err)
	require.NoError(b, c.Ready(b.Context()))
	b.ResetTimer()
	for range window {
		require.NoError(b, c.Send(b.Context(), request))
	}
	<-done
	b.StopTimer()
}
