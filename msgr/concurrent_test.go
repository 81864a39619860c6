package msgr_test

import (
	"bytes"
	"context"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rs/zerolog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/internal/testproxy"
	"github.com/asyncmsgr/asyncmsgr/msgr"
)

// pairOn starts a server, and a client that is connected to it.
func pairOn(t *testing.T, stack msgr.Stack, config msgr.Config) (server *node, c *msgr.Conn) {
	server = startOn(t, stack, "127.0.0.1:0", config)
	c = startOn(t, stack, "", msgr.Config{Policy: config.Policy, Loops: config.Loops}).connect(server.addr)
	require.NoError(t, c.Ready(patient(t)))
	return server, c
}

func TestConcurrentRunsAsManyAsItsLimitAndNoMore(t *testing.T) {
	eachStack(t, func(t *testing.T, stack msgr.Stack) {
		const limit, calls = 8, 100
		var running, most atomic.Int32
		full := make(chan struct{})
		fill := sync.OnceFunc(func() { close(full) })
		server := startOn(t, stack, "127.0.0.1:0", msgr.Config{Loops: 3, Dispatcher: msgr.Concurrent(limit, handler(func(ctx context.Context, m *msgr.Message) error {
			now := running.Add(1)
			defer running.Add(-1)
			for seen := most.Load(); now > seen && !most.CompareAndSwap(seen, now); {
				seen = most.Load()
			}
			if now == limit {
				fill()
			}
			<-full
			time.Sleep(time.Millisecond)
			return m.Reply(ctx, m)
		}))})
		var callers sync.WaitGroup
		for range 4 {
			c := startOn(t, stack, "", msgr.Config{}).connect(server.addr)
			for range calls / 4 {
				callers.Go(func() { assert.NoError(t, callWith(patient(t), c, &msgr.Message{})) })
			}
		}
		callers.Wait()
		assert.EqualValues(t, limit, most.Load())
	})
}

func TestWaitingMessagesTakeTurnsByConnAndPriority(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
		g := newGate()
		server := startOn(t, stack, "127.0.0.1:0", msgr.Config{Dispatcher: msgr.Concurrent(1, g)})
		send := func(from string, n int, priority msgr.Priority) {
			c := startOn(t, stack, "", msgr.Config{}).connect(server.addr)
			for i := range n {
				require.NoError(t, c.Send(t.Context(), &msgr.Message{Front: []byte(from), TID: msgr.TID(i), Priority: priority}))
			}
			time.Sleep(time.Second)
		}
		send("greedy", 100, 0)
		send("modest", 5, 0)
		send("urgent", 5, msgr.PriorityHigh)
		close(g.tokens)

		var order []string
		next := map[string]msgr.TID{}
		for range 110 {
			m := g.next(t)
			from := string(m.Front)
			require.Equal(t, next[from], m.TID)
			next[from]++
			order = append(order, from)
		}
		assert.Equal(t, slices.Repeat([]string{"urgent"}, 5), order[1:6])
		assert.NotContains(t, order[17:], "modest")
	})
}

func TestFullHandlersDoNotShutOutTheirNestedCalls(t *testing.T) {
	eachStack(t, func(t *testing.T, stack msgr.Stack) {
		bounce := func() msgr.Dispatcher {
			return msgr.Concurrent(1, handler(func(ctx context.Context, m *msgr.Message) error {
				if m.Type > 0 {
					if err := callWith(ctx, m.Conn(), &msgr.Message{Type: m.Type - 1}); err != nil {
						return err
					}
				}
				return m.Reply(ctx, m)
			}))
		}
		server := startOn(t, stack, "127.0.0.1:0", msgr.Config{Dispatcher: bounce()})
		c := startOn(t, stack, "", msgr.Config{Dispatcher: bounce()}).connect(server.addr)
		var callers sync.WaitGroup
		for range 20 {
			callers.Go(func() { assert.NoError(t, callWith(patient(t), c, &msgr.Message{Type: 3})) })
		}
		callers.Wait()

		err := callWith(patient(t), c, &msgr.Message{Type: 20})
		assert.ErrorIs(t, err, msgr.CodeResourceExhausted, "a chain that is too deep is refused, and does not hang")
		assert.NotErrorIs(t, err, msgr.ErrNotRun)
	})
}

func TestAResetWaitsForConcurrentHandlersAndSoDoesWait(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
		g := newGate()
		server, c := pairOn(t, stack, msgr.Config{Dispatcher: msgr.Concurrent(2, g)})
		theirs := server.await(msgr.EventAccepted).Conn
		for range 5 {
			require.NoError(t, c.Send(t.Context(), &msgr.Message{}))
		}
		synctest.Wait()
		c.MarkDown()
		waited := inBackground(func() error { return theirs.Wait(t.Context()) })
		time.Sleep(time.Minute)
		assert.Empty(t, server.events)
		assert.Empty(t, waited)
		assert.Empty(t, g.inbox, "the conn's end does not cancel a one-way message")

		close(g.tokens)
		server.await(msgr.EventReset)
		assert.Len(t, g.inbox, 5)
		assert.NoError(t, <-waited)
	})
}

func TestAFenceDoesNotWaitForOtherConnsHandlers(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
		g := newGate()
		server, hog := pairOn(t, stack, msgr.Config{Dispatcher: msgr.Concurrent(1, g)})
		server.await(msgr.EventAccepted)
		require.NoError(t, hog.Send(t.Context(), &msgr.Message{}))
		synctest.Wait()
		c := startOn(t, stack, "", msgr.Config{}).connect(server.addr)
		require.NoError(t, c.Send(t.Context(), &msgr.Message{}))
		theirs := server.await(msgr.EventAccepted).Conn
		synctest.Wait()

		theirs.MarkDown()
		require.NoError(t, theirs.Wait(patient(t)))
		assert.Equal(t, 1, server.await(msgr.EventReset).Undispatched)
	})
}

func TestAReconnectIsABarrierButCannotWedgeAHandler(t *testing.T) {
	second := make(chan struct{})
	var running atomic.Int32
	runningAtEvent := make(chan int32, 16)
	entered := make(chan struct{}, 2)
	server := start(t, msgr.Config{
		Policy:  msgr.StatefulServer,
		OnEvent: func(msgr.Event) { runningAtEvent <- running.Load() },
		Dispatcher: msgr.Concurrent(4, handler(func(ctx context.Context, m *msgr.Message) error {
			running.Add(1)
			defer running.Add(-1)
			entered <- struct{}{}
			switch string(m.Front) {
			case "brief":
				time.Sleep(50 * time.Millisecond)
			case "waits for the next":
				<-second
			default:
				close(second)
			}
			return m.Reply(ctx, m)
		})),
	})
	proxy := testproxy.Start(t, server.addr, testproxy.Config{})
	c := start(t, msgr.Config{Policy: msgr.LosslessClient}).connect(proxy.Addr().String())
	cutDuring := func(front string) chan error {
		done := inBackground(func() error { return callWith(patient(t), c, &msgr.Message{Front: []byte(front)}) })
		testenv.Receive(t, entered)
		proxy.Cut()
		return done
	}
	require.NoError(t, testenv.Receive(t, cutDuring("brief")))
	eventually(t, func() bool { return server.Stats().Reconnects == 1 })
	for range 2 {
		assert.Zero(t, testenv.Receive(t, runningAtEvent))
	}

	done := cutDuring("waits for the next")
	eventually(t, func() bool { return server.Stats().Reconnects == 2 })
	mustEcho(t, c, "the next")
	assert.NoError(t, testenv.Receive(t, done))
}

func TestShutdownWaitsForConcurrentHandlersAndTheirCalls(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
		replica := startOn(t, stack, "127.0.0.1:0", msgr.Config{Dispatcher: echo})
		var done atomic.Int32
		server, c := pairOn(t, stack, msgr.Config{Dispatcher: msgr.Concurrent(3, handler(func(ctx context.Context, m *msgr.Message) error {
			time.Sleep(time.Second)
			to, err := m.Conn().Messenger().Connect(replica.addr)
			if err == nil && callWith(ctx, to, &msgr.Message{}) == nil {
				done.Add(1)
			}
			return err
		}))})
		for range 10 {
			require.NoError(t, c.Send(t.Context(), &msgr.Message{}))
		}
		synctest.Wait()
		require.NoError(t, server.Shutdown(patient(t)))
		assert.EqualValues(t, 10, done.Load())
	})
}

func TestAConcurrentHandlerMayEndItsGoroutineOrWaitForItsConn(t *testing.T) {
	server := start(t, msgr.Config{Dispatcher: msgr.Concurrent(1, handler(func(ctx context.Context, m *msgr.Message) error {
		switch m.Type {
		case 1:
			runtime.Goexit()
		case 2:
			return m.Conn().Wait(context.Background())
		}
		return m.Reply(ctx, m)
	}))})
	c := start(t, msgr.Config{}).connect(server.addr)
	assert.ErrorContains(t, callWith(patient(t), c, &msgr.Message{Type: 1}), "without a reply")
	assert.ErrorContains(t, callWith(patient(t), c, &msgr.Message{Type: 2}), "waiting for it")
	mustEcho(t, c, "its slot is free again")
}

func TestAnIdleConcurrentDispatcherHasNoGoroutine(t *testing.T) {
	server := start(t, msgr.Config{Dispatcher: msgr.Concurrent(64, handler(func(ctx context.Context, m *msgr.Message) error {
		time.Sleep(time.Millisecond)
		return m.Reply(ctx, m)
	}))})
	c := start(t, msgr.Config{}).connect(server.addr)
	var callers sync.WaitGroup
	for range 64 {
		callers.Go(func() { mustEcho(t, c, "x") })
	}
	callers.Wait()
	eventually(t, func() bool { return !anyGoroutineIn("msgr.(*concurrent)") })
}

func TestWrapKeepsEachHandlersPlace(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
		var mux msgr.Mux
		g := newGate()
		var trail []string
		var mu sync.Mutex
		note := func(name string) msgr.Middleware {
			return func(next msgr.Dispatcher) msgr.Dispatcher {
				return handler(func(ctx context.Context, m *msgr.Message) error {
					if m.Type == 3 {
						mu.Lock()
						trail = append(trail, name)
						mu.Unlock()
					}
					return next.Dispatch(ctx, m)
				})
			}
		}
		_, c := pairOn(t, stack, msgr.Config{Dispatcher: msgr.Wrap(&mux, note("outer"), note("inner"))})
		mux.Handle(1, g)
		mux.Handle(2, msgr.Concurrent(3, g))
		mux.Handle(3, msgr.Fast(echo))
		for range 5 {
			require.NoError(t, c.Send(t.Context(), &msgr.Message{Type: 1}))
			require.NoError(t, c.Send(t.Context(), &msgr.Message{Type: 2}))
		}
		require.NoError(t, callWith(patient(t), c, &msgr.Message{Type: 3}))
		synctest.Wait()
		assert.Len(t, g.entered, 1+3)
		assert.Equal(t, []string{"outer", "inner"}, trail)
		close(g.tokens)
		assert.ErrorIs(t, callWith(patient(t), c, &msgr.Message{Type: 4}), msgr.ErrUnhandled)
	})
}

func TestAWrapperByHandStaysConcurrentAndIsWarnedOf(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
		var mux msgr.Mux
		var log logBuffer
		g := newGate()
		mux.Handle(0, msgr.Concurrent(3, g))
		_, c := pairOn(t, stack, msgr.Config{Dispatcher: handler(mux.Dispatch), Logger: zerolog.New(&log)})
		for range 5 {
			require.NoError(t, c.Send(t.Context(), &msgr.Message{}))
		}
		synctest.Wait()
		assert.Len(t, g.entered, 3)
		assert.Len(t, log.matching("msgr.Wrap"), 1)
		close(g.tokens)
	})
}

func anyGoroutineIn(function string) bool {
	stacks := make([]byte, 1<<22)
	return bytes.Contains(stacks[:runtime.Stack(stacks, true)], []byte(function))
}
