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

	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/msgrtest"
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

func TestOnlyPlainMessagesWaitForAnEventThatIsNoReset(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
		const plain, concurrent, fast = 0, 1, 2
		var mux msgr.Mux
		mux.Handle(plain, acknowledge)
		mux.Handle(concurrent, msgr.Concurrent(4, acknowledge))
		mux.Handle(fast, msgr.Fast(acknowledge))
		handled := make(chan struct{})
		faulty := msgrtest.NewFaulty(stack, msgrtest.Plan{})
		startOn(t, faulty, addrB, msgr.Config{Policy: msgr.StatefulServer, Dispatcher: &mux, OnEvent: func(msgr.Event) { <-handled }})
		c := startOn(t, stack, "", msgr.Config{Policy: msgr.LosslessClient}).connect(addrB)
		waiting := inBackground(func() error { return callWith(t.Context(), c, &msgr.Message{Type: plain}) })
		for range 5 {
			require.NoError(t, callWith(within(t, time.Second), c, &msgr.Message{Type: concurrent}))
			require.NoError(t, callWith(within(t, time.Millisecond), c, &msgr.Message{Type: fast}))
			faulty.Cut()
			time.Sleep(time.Second)
		}
		assert.Empty(t, waiting)
		close(handled)
		assert.NoError(t, <-waiting)
	})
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

func TestAWrapperByHandSeesItsHandlersResultAndIsWarnedOf(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
		var log logBuffer
		seen := make(chan error, 2)
		hidden := msgr.Concurrent(3, failing(msgr.CodeNotFound))
		_, c := pairOn(t, stack, msgr.Config{Logger: zerolog.New(&log), Dispatcher: handler(func(ctx context.Context, m *msgr.Message) error {
			err := hidden.Dispatch(ctx, m)
			seen <- err
			return err
		})})
		for range 2 {
			assert.ErrorIs(t, callWith(t.Context(), c, &msgr.Message{}), msgr.CodeNotFound)
			assert.ErrorIs(t, <-seen, msgr.CodeNotFound)
		}
		assert.Len(t, log.matching("msgr.Wrap"), 1)
	})
}

func anyGoroutineIn(function string) bool {
	stacks := make([]byte, 1<<22)
	return bytes.Contains(stacks[:runtime.Stack(stacks, true)], []byte(function))
}
