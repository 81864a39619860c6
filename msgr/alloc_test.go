package msgr_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp"
)

func TestAFastHandlerAndItsSenderAllocateNothing(t *testing.T) {
	for _, policy := range []msgr.Policy{msgr.LossyClient, msgr.LosslessPeer} {
		t.Run(policy.String(), func(t *testing.T) {
			requireNoAllocation(t, tcp.Stack{}, msgr.Config{Policy: policy}, msgr.Config{Policy: policy})
		})
	}
}

// requireNoAllocation has two fast handlers play ping-pong.
func requireNoAllocation(t *testing.T, stack msgr.Stack, client, server msgr.Config) {
	if testenv.Race() {
		t.Skip("skipped: the race detector makes sync.Pool drop items")
	}
	back := make(chan struct{}, 1)
	server.Dispatcher = msgr.Fast(echo)
	client.Dispatcher = msgr.Fast(handler(func(context.Context, *msgr.Message) error {
		back <- struct{}{}
		return nil
	}))
	client.Pool, server.Pool = newPool(t, chunkpool.Config{}), newPool(t, chunkpool.Config{})
	c := startOn(t, stack, "", client).connect(startOn(t, stack, "127.0.0.1:0", server).addr)
	for _, size := range []int{64, 4096, 256 << 10} {
		m, ctx := &msgr.Message{Front: []byte("header"), Data: pattern(size, 0)}, t.Context()
		roundTrip := func() {
			if err := c.Send(ctx, m); err != nil {
				require.NoError(t, err)
			}
			<-back
		}
		roundTrip() // The handshake allocates.
		require.Zero(t, testing.AllocsPerRun(200, roundTrip), "%d bytes", size)
	}
}

func TestACallAllocatesOnlyItsMessagesRecords(t *testing.T) {
	if testenv.Race() {
		t.Skip("skipped: the race detector makes sync.Pool drop items")
	}
	for _, size := range []int{64, 4096, 1 << 20} {
		assert.LessOrEqual(t, testing.AllocsPerRun(300, roundTrips(t, msgr.Fast(acknowledge), size)), 1.0, "%d bytes", size)
		assert.LessOrEqual(t, testing.AllocsPerRun(300, roundTrips(t, msgr.Concurrent(8, acknowledge), size)), 3.0, "%d bytes", size)
	}
}

// roundTrips returns a function that makes one call.
func roundTrips(tb testing.TB, d msgr.Dispatcher, size int) func() {
	server := start(tb, msgr.Config{Dispatcher: d, Pool: newPool(tb, chunkpool.Config{})})
	c := start(tb, msgr.Config{Pool: newPool(tb, chunkpool.Config{})}).connect(server.addr)
	data := make([]byte, size)
	ctx, cancel := context.WithTimeout(tb.Context(), time.Hour)
	tb.Cleanup(cancel)
	return func() {
		if err := callWith(ctx, c, &msgr.Message{Data: data}); err != nil {
			require.NoError(tb, err)
		}
	}
}

func BenchmarkCall(b *testing.B) {
	roundTrip := roundTrips(b, msgr.Fast(acknowledge), 64)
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
