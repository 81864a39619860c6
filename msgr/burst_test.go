package msgr_test

import (
	"context"
	"runtime"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/msgr"
)

// These test small messages that arrive together, and so share a place in the dispatch queue.

// burstPair returns a server with a pool like a user's, and both ends of an open conn to it.
func burstPair(t *testing.T, stack msgr.Stack, d msgr.Dispatcher) (server *node, theirs, ours *msgr.Conn) {
	server, ours = pairOn(t, stack, msgr.Config{Dispatcher: d, Pool: newPool(t, chunkpool.Config{})})
	return server, server.await(msgr.EventAccepted).Conn, ours
}

// sendBurst sends n messages in one write. Their TIDs count from zero, and their types alternate in tens.
func sendBurst(t *testing.T, c *msgr.Conn, n int) {
	require.NoError(t, c.OnLoop(func() {
		for i := range n {
			assert.NoError(t, c.TrySend(&msgr.Message{Type: msgr.MessageType(i / 10 % 2), TID: msgr.TID(i), Data: pattern(8, i)}))
		}
	}))
}

// stopsAt returns a handler that reports each TID, and blocks at one until it may go on.
func stopsAt(tid msgr.TID) (_ msgr.Dispatcher, seen chan msgr.TID, goOn chan struct{}) {
	seen, goOn = make(chan msgr.TID, 1000), make(chan struct{})
	return handler(func(_ context.Context, m *msgr.Message) error {
		seen <- m.TID
		if m.TID == tid {
			<-goOn
		}
		return nil
	}), seen, goOn
}

func TestAnUrgentMessageOvertakesTheRestOfABurst(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
		d, seen, goOn := stopsAt(3)
		server, _, c := burstPair(t, stack, d)
		sendBurst(t, c, 20)
		synctest.Wait()
		assert.Equal(t, 17, server.Stats().ReceiveQueue.Messages, "those that were handled have given back their room")
		require.NoError(t, c.Send(t.Context(), &msgr.Message{TID: 99, Priority: msgr.PriorityHigh}))
		synctest.Wait()
		close(goOn)
		for _, want := range []msgr.TID{0, 1, 2, 3, 99, 4, 5} {
			assert.Equal(t, want, <-seen)
		}
	})
}

func TestMarkDownStopsWithinABurst(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
		d, seen, goOn := stopsAt(3)
		server, theirs, c := burstPair(t, stack, d)
		sendBurst(t, c, 20)
		synctest.Wait()
		theirs.MarkDown()
		close(goOn)
		assert.Equal(t, 16, server.await(msgr.EventReset).Undispatched)
		assert.Len(t, seen, 4)
	})
}

func TestAMessageThatIsKeptFromABurstIsStillListed(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
		for _, wrap := range []func(msgr.Dispatcher) msgr.Dispatcher{msgr.Fast, func(d msgr.Dispatcher) msgr.Dispatcher { return d }} {
			kept, mux := make(chan *msgr.Message, 2), &msgr.Mux{}
			mux.Handle(0, handler(func(context.Context, *msgr.Message) error { return nil }))
			mux.Handle(1, wrap(handler(func(_ context.Context, m *msgr.Message) error {
				if m.TID == 1995 {
					m.Retain()
					kept <- m
				}
				return nil
			})))
			server, _, c := burstPair(t, stack, mux)
			for _, n := range []int{1900, 2000, 1900} {
				sendBurst(t, c, n)
				synctest.Wait()
			}
			holders, err := server.Holders(t.Context())
			require.NoError(t, err)
			require.Len(t, holders, 1)
			assert.Equal(t, msgr.HoldRetained, holders[0].State)
			assert.Equal(t, msgr.Throttle{Bytes: 8, Messages: 1}, holders[0].Throttle)
			m := <-kept
			assert.Equal(t, pattern(8, 1995), m.Data)
			m.Release()
		}
	})
}

func TestABurstInHalvesKeepsItsOrderAndItsHandlers(t *testing.T) {
	const burst = 100
	eachStack(t, func(t *testing.T, stack msgr.Stack) {
		seen, mux := make(chan msgr.TID, burst), &msgr.Mux{}
		for messageType := range msgr.MessageType(2) {
			mux.HandleFunc(messageType, func(_ context.Context, m *msgr.Message) error {
				assert.Equal(t, messageType, m.Type)
				assert.Equal(t, pattern(8, int(m.TID)), m.Data)
				seen <- m.TID
				if m.TID == 42 {
					runtime.Goexit()
				}
				return nil
			})
		}
		_, theirs, c := burstPair(t, stack, mux)
		require.NoError(t, theirs.AlwaysSplit())
		for range 20 {
			sendBurst(t, c, burst)
			for want := range msgr.TID(burst) {
				require.Equal(t, want, testenv.Receive(t, seen))
			}
		}
	})
}

func TestAHandlerThatBlocksHoldsBackNeitherRepliesNorTheSecondHalf(t *testing.T) {
	const burst, rounds = 40, 50
	eachStack(t, func(t *testing.T, stack msgr.Stack) {
		goOn, replies := make(chan struct{}), newInbox()
		server := startOn(t, stack, "127.0.0.1:0", msgr.Config{Dispatcher: handler(func(ctx context.Context, m *msgr.Message) error {
			if m.TID == burst {
				<-goOn
			}
			return echo(ctx, m)
		})})
		defer close(goOn)
		c := startOn(t, stack, "", msgr.Config{Dispatcher: replies}).connect(server.addr)
		require.NoError(t, c.Ready(patient(t)))
		require.NoError(t, server.await(msgr.EventAccepted).Conn.AlwaysSplit())
		// Only a busy loop holds replies back.
		for _, n := range append(slices.Repeat([]int{burst}, rounds), 4*burst) {
			sendBurst(t, c, n)
			for want := range msgr.TID(burst) {
				require.Equal(t, want, replies.next(t).TID)
			}
		}
		assert.Eventually(t, func() bool { return server.Stats().MessagesReceived == (rounds+4)*burst }, testenv.Patience, time.Millisecond)
	})
}
