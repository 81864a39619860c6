package msgr_test

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/msgrtest"
)

func sendMany(t *testing.T, c *msgr.Conn, n int, m msgr.Message) chan error {
	return inBackground(func() error {
		for i := range n {
			m.TID = msgr.TID(i)
			if err := c.Send(patient(t), &m); err != nil {
				return err
			}
		}
		return nil
	})
}

func TestASlowDispatcherPushesBackToSend(t *testing.T) {
	for _, policy := range []msgr.Policy{msgr.LossyClient, msgr.LosslessPeer} {
		t.Run(policy.String(), func(t *testing.T) {
			g := newGate()
			server := start(t, msgr.Config{Dispatcher: g, Policy: policy, ConnReceive: msgr.Throttle{Bytes: 5000}})
			c := start(t, msgr.Config{Policy: policy, ConnSend: msgr.Throttle{Messages: 3}}).connect(server.addr)
			sent := sendMany(t, c, 100, msgr.Message{Data: make([]byte, 1000)})

			eventually(t, func() bool { return c.Stats().MessagesSent == 8 && server.Stats().ReceiveQueue.Messages == 5 })
			_, err := c.Ping(patient(t))
			require.NoError(t, err, "a throttled peer goes on reading")
			assert.Equal(t, msgr.Throttle{Bytes: 5000, Messages: 5}, server.Stats().ReceiveQueue)
			assert.Equal(t, msgr.Throttle{Bytes: 3000, Messages: 3}, c.Stats().SendQueue)
			assert.ErrorIs(t, c.TrySend(&msgr.Message{}), msgr.ErrQueueFull)

			close(g.tokens)
			require.NoError(t, testenv.Receive(t, sent))
			for i := range 100 {
				require.EqualValues(t, i, g.next(t).TID)
			}
		})
	}
}

func TestAnAbsentPeerCannotGrowTheQueueOrShutOutOthers(t *testing.T) {
	stack := msgrtest.NewMemory()
	client := startOn(t, stack, "", msgr.Config{Policy: msgr.LosslessClient, Send: msgr.Throttle{Messages: 10}})
	absent := client.connect(addrA)
	queued := 0
	for ; absent.TrySend(&msgr.Message{}) == nil; queued++ {
		require.Less(t, queued, 100)
	}
	assert.GreaterOrEqual(t, queued, 10)
	brief, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	require.ErrorIs(t, absent.Send(brief, &msgr.Message{}), context.DeadlineExceeded)
	waiting := sendMany(t, absent, 1, msgr.Message{})

	startOn(t, stack, addrB, msgr.Config{Policy: msgr.StatefulServer})
	require.NoError(t, testenv.Receive(t, sendMany(t, client.connect(addrB), 50, msgr.Message{})))

	absent.MarkDown()
	assert.ErrorIs(t, testenv.Receive(t, waiting), msgr.ErrClosed)
}

func TestAMessageLargerThanEveryThrottlePassesAlone(t *testing.T) {
	small := msgr.Throttle{Bytes: 10_000}
	held := make(chan msgr.Throttle, 30)
	server := start(t, msgr.Config{
		Policy: msgr.StatefulServer, ConnReceive: small, Receive: small,
		Dispatcher: msgr.DispatcherFunc(func(ctx context.Context, m *msgr.Message) error {
			if len(m.Data) > small.Bytes {
				_, err := m.Conn().Ping(ctx) // Anything else would have arrived by now.
				held <- m.Conn().Stats().ReceiveQueue
				return err
			}
			return nil
		}),
	})
	c := start(t, msgr.Config{Policy: msgr.LosslessClient, ConnSend: small, Send: small}).connect(server.addr)
	for i := range 30 {
		require.NoError(t, c.Send(patient(t), &msgr.Message{Data: make([]byte, []int{100, 100, 500_000}[i%3])}))
	}
	for range 10 {
		assert.Equal(t, msgr.Throttle{Bytes: 500_000, Messages: 1}, testenv.Receive(t, held))
	}
}

func TestAFullMessengerStillAnswersAnotherClient(t *testing.T) {
	g := newGate()
	var mux msgr.Mux
	mux.Handle(0, echo)
	mux.Handle(1, g)
	server := start(t, msgr.Config{Dispatcher: &mux, Receive: msgr.Throttle{Bytes: 250_000}})
	var floods []chan error
	for range 3 {
		floods = append(floods, sendMany(t, start(t, msgr.Config{}).connect(server.addr), 50, msgr.Message{Type: 1, Data: make([]byte, 100_000)}))
	}
	eventually(t, func() bool { return server.Stats().Pauses >= 3 })
	mustEcho(t, start(t, msgr.Config{}).connect(server.addr), "still there")
	assert.Less(t, server.Stats().ReceiveQueue.Bytes, 250_000*3/2+100_000, "Receive, half as much again, and one message")

	close(g.tokens)
	for _, flood := range floods {
		require.NoError(t, testenv.Receive(t, flood))
	}
	for range 150 {
		g.next(t)
	}
}

func TestASmallPoolBoundsThrottlesThatAreSetAboveIt(t *testing.T) {
	roomy := msgr.Throttle{Bytes: 1 << 30}
	config := func(d msgr.Dispatcher) msgr.Config {
		return msgr.Config{
			Dispatcher: d, Policy: msgr.LosslessPeer, Pool: newPool(t, chunkpool.Config{MaxBytes: 8 << 20}),
			ConnSend: roomy, Send: roomy, ConnReceive: roomy, Receive: roomy,
		}
	}
	g := newGate()
	server, client := start(t, config(g)), start(t, config(nil))
	c := client.connect(server.addr)
	sent := sendMany(t, c, 60, msgr.Message{Data: make([]byte, 1<<20)})
	eventually(t, func() bool {
		return server.Stats().ReceiveQueue.Bytes >= 4<<20 && client.Stats().SendQueue.Bytes >= 4<<20
	})
	assert.ErrorIs(t, c.TrySend(&msgr.Message{Data: make([]byte, 1<<20)}), msgr.ErrQueueFull)

	close(g.tokens)
	require.NoError(t, testenv.Receive(t, sent))
	for i := range 60 {
		require.EqualValues(t, i, g.next(t).TID)
	}
	assert.ErrorIs(t, c.Send(patient(t), &msgr.Message{Data: make([]byte, 8<<20)}), msgr.ErrTooLarge)
}

func TestPeersThatFloodEachOtherAndReplyDoNotDeadlock(t *testing.T) {
	bothWays(t, func(t *testing.T, wrap func(msgr.Dispatcher) msgr.Dispatcher) {
		const each, request, reply = 2000, 1, 2
		var outcomes sync.WaitGroup
		var answered atomic.Int64
		outcomes.Add(2 * each)
		tight := msgr.Throttle{Messages: 4}
		config := msgr.Config{
			Policy: msgr.LosslessPeer, ConnSend: tight, ConnReceive: tight,
			Dispatcher: wrap(msgr.DispatcherFunc(func(_ context.Context, m *msgr.Message) error {
				if m.Type == reply {
					answered.Add(1)
					outcomes.Done()
					return nil
				}
				// Not the dispatcher's own context: that must make no difference.
				if err := m.Reply(t.Context(), &msgr.Message{Type: reply}); err != nil {
					assert.ErrorIs(t, err, msgr.ErrQueueFull)
					outcomes.Done()
				}
				return nil
			})),
		}
		a, b := start(t, config), start(t, config)
		fromA := sendMany(t, a.connect(b.addr), each, msgr.Message{Type: request})
		fromB := sendMany(t, b.connect(a.addr), each, msgr.Message{Type: request})
		require.NoError(t, errors.Join(testenv.Receive(t, fromA), testenv.Receive(t, fromB)))
		require.NoError(t, testenv.Receive(t, inBackground(func() error { outcomes.Wait(); return nil })))
		assert.Positive(t, answered.Load())
	})
}

func TestADispatchersSendsUseTheReserveAndThenFail(t *testing.T) {
	bothWays(t, func(t *testing.T, wrap func(msgr.Dispatcher) msgr.Dispatcher) {
		taken := make(chan int, 1)
		var absent *msgr.Conn
		n := startOn(t, msgrtest.NewMemory(), "", msgr.Config{
			Policy: msgr.LosslessClient, ConnSend: msgr.Throttle{Messages: 5},
			Dispatcher: wrap(msgr.DispatcherFunc(func(ctx context.Context, _ *msgr.Message) error {
				for i := 0; ; i++ {
					if err := absent.Send(ctx, &msgr.Message{}); err != nil {
						assert.ErrorIs(t, err, msgr.ErrQueueFull)
						taken <- i
						return nil
					}
				}
			})),
		})
		absent = n.connect(addrB)
		self, err := n.Self()
		require.NoError(t, err)
		require.NoError(t, self.Send(patient(t), &msgr.Message{}))
		assert.Equal(t, 10, testenv.Receive(t, taken))
	})
}

func TestControlMessagesOvertakeBulkInTheSendQueue(t *testing.T) {
	stack := msgrtest.NewMemory()
	c := startOn(t, stack, "", msgr.Config{Policy: msgr.LosslessClient, ConnSend: msgr.Throttle{Messages: 20}}).connect(addrB)
	require.NoError(t, testenv.Receive(t, sendMany(t, c, 20, msgr.Message{Data: make([]byte, 100_000)})))
	require.NoError(t, c.Send(patient(t), &msgr.Message{Type: 1, Priority: msgr.PriorityHigh}), "though the queue is full")

	got := newInbox()
	startOn(t, stack, addrB, msgr.Config{Policy: msgr.StatefulServer, Dispatcher: msgr.Fast(got)})
	assert.EqualValues(t, 1, got.next(t).Type)
	for i := range 20 {
		assert.EqualValues(t, i, got.next(t).TID)
	}
}

func TestControlMessagesOvertakeBulkInTheDispatchQueue(t *testing.T) {
	g := newGate()
	server := start(t, msgr.Config{Dispatcher: g})
	c := start(t, msgr.Config{}).connect(server.addr)
	require.NoError(t, testenv.Receive(t, sendMany(t, c, 20, msgr.Message{Data: make([]byte, 1000)})))
	testenv.Receive(t, g.entered)
	require.NoError(t, c.Send(patient(t), &msgr.Message{Type: 1, Priority: msgr.PriorityHigh}))
	eventually(t, func() bool { return server.Stats().MessagesReceived == 21 })
	_, err := c.Ping(patient(t)) // The batch has been handed over by now.
	require.NoError(t, err)

	close(g.tokens)
	assert.EqualValues(t, 0, g.next(t).Type, "it was in dispatch already")
	assert.EqualValues(t, 1, g.next(t).Type)
}

func TestABlockedDispatcherHoldsUpNoOtherConn(t *testing.T) {
	g := newGate()
	var mux msgr.Mux
	mux.Handle(0, echo)
	mux.Handle(1, g)
	server := start(t, msgr.Config{Dispatcher: &mux})
	for range 20 {
		c, err := start(t, msgr.Config{}).ConnectNew(server.addr)
		require.NoError(t, err)
		mustEcho(t, c, "x")
		require.NoError(t, c.Send(patient(t), &msgr.Message{Type: 1}))
		testenv.Receive(t, g.entered)
	}
}
