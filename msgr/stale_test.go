package msgr_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/msgrtest"
)

var staleSizes = []int{0, 8, 1000, 5000, 200_000}

func TestAStaleHandlePanicsHoweverManyMessagesFollow(t *testing.T) {
	forgotten := make(chan *msgr.Message, 1000)
	server := start(t, msgr.Config{Pool: newPool(t, chunkpool.Config{}), Dispatcher: handler(func(ctx context.Context, m *msgr.Message) error {
		forgotten <- m
		return echo(ctx, m)
	})})
	c := start(t, msgr.Config{Pool: newPool(t, chunkpool.Config{})}).connect(server.addr)
	var stale []*msgr.Message
	var held *msgr.Message
	for i := range 100 {
		reply, err := c.Call(patient(t), &msgr.Message{Data: make([]byte, staleSizes[i%len(staleSizes)])})
		require.NoError(t, err)
		for _, m := range stale {
			require.Panics(t, m.Release)
			require.Panics(t, m.Retain)
			require.Panics(t, func() { _ = m.Reply(t.Context(), &msgr.Message{}) })
		}
		reply.Release()
		if stale = append(stale[max(0, len(stale)-20):], reply); held != nil {
			stale = append(stale, held) // Its dispatcher has returned, since a later one has run.
		}
		held = <-forgotten
	}
}

func TestReleaseWithoutRetainPanicsInTheDispatcher(t *testing.T) {
	bothWays(t, func(t *testing.T, wrap func(msgr.Dispatcher) msgr.Dispatcher) {
		server := start(t, msgr.Config{Dispatcher: wrap(handler(func(ctx context.Context, m *msgr.Message) error {
			assert.Panics(t, m.Release)
			m.Retain()
			m.Release()
			assert.Panics(t, m.Release)
			return echo(ctx, m)
		}))})
		mustEcho(t, start(t, msgr.Config{}).connect(server.addr), "still whole")
	})
}

func TestASmallPayloadThatIsKeptIsNeverOverwritten(t *testing.T) {
	kept := make(chan []byte, 500)
	server := start(t, msgr.Config{Pool: newPool(t, chunkpool.Config{}), Dispatcher: handler(func(ctx context.Context, m *msgr.Message) error {
		kept <- m.Front
		return echo(ctx, m)
	})})
	c := start(t, msgr.Config{}).connect(server.addr)
	for i := range cap(kept) {
		mustEcho(t, c, string(pattern(2*i, i)))
	}
	for i := range cap(kept) {
		require.Equal(t, string(pattern(2*i, i)), string(<-kept))
	}
}

func TestADebugPoolPoisonsAStalePayloadOfAnySize(t *testing.T) {
	bothWays(t, func(t *testing.T, wrap func(msgr.Dispatcher) msgr.Dispatcher) {
		kept := make(chan []byte, 2)
		server := start(t, msgr.Config{Pool: newPool(t, chunkpool.Config{Debug: true}), Dispatcher: wrap(handler(func(ctx context.Context, m *msgr.Message) error {
			kept <- m.Data
			return acknowledge(ctx, m)
		}))})
		c := start(t, msgr.Config{}).connect(server.addr)
		for _, size := range staleSizes {
			for range 2 {
				reply, err := c.Call(patient(t), &msgr.Message{Data: pattern(size, 1)})
				require.NoError(t, err)
				reply.Release()
			}
			assert.True(t, bytes.Equal(bytes.Repeat([]byte{0xdb}, size), <-kept), "%d bytes", size)
			<-kept
		}
	})
}

func forgetfulHandler(ctx context.Context, m *msgr.Message) error {
	m.Retain()
	return echo(ctx, m)
}

func forgetfulCaller(ctx context.Context, c *msgr.Conn, size int) error {
	_, err := c.Call(ctx, &msgr.Message{Data: make([]byte, size)})
	return err
}

func TestADebugPoolNamesTheCodeThatLeakedAMessageOfAnySize(t *testing.T) {
	bothWays(t, func(t *testing.T, wrap func(msgr.Dispatcher) msgr.Dispatcher) {
		for _, size := range staleSizes {
			t.Run(fmt.Sprint(size), func(t *testing.T) {
				pool, err := chunkpool.New(chunkpool.Config{Debug: true})
				require.NoError(t, err)
				m, err := msgr.New(msgrtest.NewMemory(), msgr.Config{Pool: pool, Dispatcher: wrap(handler(forgetfulHandler))})
				require.NoError(t, err)
				c, err := m.Self()
				require.NoError(t, err)
				require.NoError(t, forgetfulCaller(patient(t), c, size))
				require.NoError(t, m.Close())
				err = pool.Close()
				require.ErrorIs(t, err, chunkpool.ErrLeaked)
				assert.ErrorContains(t, err, "forgetfulHandler")
				assert.NotContains(t, err.Error(), "forgetfulCaller", "a reply is only garbage")
			})
		}
	})
}

// The two calls share a record.
func TestCloseWaitsForARetainedCallThatFollowsAnAnsweredOne(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
		requests := make(keeper, 1)
		server, c := pairOn(t, stack, msgr.Config{Dispatcher: msgr.Fast(handler(func(ctx context.Context, m *msgr.Message) error {
			if len(m.Front) > 0 {
				return echo(ctx, m)
			}
			return requests.Dispatch(ctx, m)
		}))})
		mustEcho(t, c, "first")
		pending := inBackground(func() error { return callWith(t.Context(), c, &msgr.Message{}) })
		m := requests.next(t)
		closed := inBackground(func() error { return server.Conns()[0].Close(t.Context()) })
		time.Sleep(time.Minute)
		assert.NoError(t, acknowledge(t.Context(), m))
		m.Release()
		assert.NoError(t, errors.Join(<-pending, <-closed))
	})
}
