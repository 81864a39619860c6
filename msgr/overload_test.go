package msgr_test

import (
	"bytes"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rs/zerolog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/msgrtest"
)

// retaining hands each message to a goroutine of its own, as the manual shows.
func retaining(d msgr.Dispatcher) msgr.Dispatcher {
	return handler(func(ctx context.Context, m *msgr.Message) error {
		m.Retain()
		go func() {
			defer m.Release()
			_ = d.Dispatch(ctx, m) // Release fails the call.
		}()
		return nil
	})
}

// stalled is a disk that holds what it is given until it is closed.
type stalled chan struct{}

func (s stalled) Dispatch(ctx context.Context, m *msgr.Message) error {
	<-s
	if !m.IsCall() {
		return nil
	}
	return acknowledge(ctx, m)
}

func callWith(ctx context.Context, c *msgr.Conn, m *msgr.Message) error {
	reply, err := c.Call(ctx, m)
	if err == nil {
		reply.Release()
	}
	return err
}

// smallPool leaves the default throttles an eighth of 16 MiB.
func smallPool(t testing.TB) *chunkpool.Pool { return newPool(t, chunkpool.Config{MaxBytes: 16 << 20}) }

func TestPrimariesThatReplicateToEachOtherFinishEveryWrite(t *testing.T) {
	const typeWrite, typeReplicate = 1, 2
	for _, mode := range []string{"lossy", "lossless", "secure and compressed"} {
		t.Run(mode, func(t *testing.T) {
			eachStack(t, func(t *testing.T, stack msgr.Stack) {
				config := msgr.Config{Loops: 2, Send: msgr.Throttle{Bytes: 1 << 20}, Receive: msgr.Throttle{Bytes: 1 << 20}}
				if mode != "lossy" {
					config.Policy = msgr.LosslessPeer
				}
				if mode == "secure and compressed" {
					config.Auth, config.Compressors = sharedKeyring(t)("osd.1"), snappyOnly
				}
				var muxes [2]msgr.Mux
				var daemons [2]*node
				for i := range daemons {
					daemon := config
					daemon.Dispatcher = &muxes[i]
					daemons[i] = startOn(t, stack, "127.0.0.1:0", daemon)
				}
				for i, daemon := range daemons {
					muxes[i].Handle(typeReplicate, acknowledge)
					muxes[i].Handle(typeWrite, retaining(handler(func(ctx context.Context, m *msgr.Message) error {
						err := callWith(ctx, daemon.connect(daemons[1-i].addr), &msgr.Message{Type: typeReplicate, Data: m.Data})
						if err != nil {
							return err
						}
						return acknowledge(ctx, m)
					})))
				}
				var writers sync.WaitGroup
				block := pattern(200_000, 1)
				for i := range 4 {
					c := startOn(t, stack, "", config).connect(daemons[i%2].addr)
					for range 8 {
						writers.Go(func() { assert.NoError(t, callWith(patient(t), c, &msgr.Message{Type: typeWrite, Data: block})) })
					}
				}
				writers.Wait()
			})
		})
	}
}

// Each call goes back and forth on one conn, with room for one message at each level.
func TestNestedCallsFinishDownToTheLastLevelAndThenAreRefused(t *testing.T) {
	for _, depth := range []byte{3, 8} {
		inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
			var refused atomic.Int64
			one := msgr.Throttle{Messages: 1}
			config := msgr.Config{ConnSend: one, Send: one, ConnReceive: one, Receive: one, Dispatcher: retaining(handler(func(ctx context.Context, m *msgr.Message) error {
				if left := m.Front[0]; left > 0 {
					err := callWith(ctx, m.Conn(), &msgr.Message{Front: []byte{left - 1}, Data: m.Data})
					if errors.Is(err, msgr.ErrOverloaded) {
						refused.Add(1)
					}
					if err != nil {
						return err
					}
				}
				return acknowledge(ctx, m)
			}))}
			startOn(t, stack, addrB, config)
			c := startOn(t, stack, "", config).connect(addrB)
			var callers sync.WaitGroup
			var failed atomic.Int64
			for i := range 10 {
				callers.Go(func() {
					if callWith(t.Context(), c, &msgr.Message{Front: []byte{depth}, Data: make([]byte, i*30_000)}) != nil {
						failed.Add(1)
					}
				})
			}
			callers.Wait()
			assert.Equal(t, refused.Load(), failed.Load())
			assert.Equal(t, depth > 3, failed.Load() > 0)
		})
	}
}

// The one-way messages wait for room that only the call can free.
func TestANestedCallNeitherPassesNorWaitsForEarlierMessages(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
		const typeHold, typeOneWay, typeNested = 1, 2, 3
		disk, got := make(stalled), newInbox()
		var mux msgr.Mux
		mux.Handle(typeHold, retaining(disk))
		mux.Handle(typeOneWay, got)
		mux.HandleFunc(typeNested, func(ctx context.Context, m *msgr.Message) error {
			assert.Len(t, got, 5)
			close(disk)
			return acknowledge(ctx, m)
		})
		startOn(t, stack, addrB, msgr.Config{Dispatcher: &mux, ConnReceive: msgr.Throttle{Messages: 1}})
		var c *msgr.Conn
		n := startOn(t, stack, "", msgr.Config{Dispatcher: handler(func(ctx context.Context, m *msgr.Message) error {
			assert.NoError(t, c.Send(ctx, &msgr.Message{Type: typeHold}))
			assert.NoError(t, <-sendMany(t, c, 5, msgr.Message{Type: typeOneWay, Data: make([]byte, 100_000)}))
			assert.NoError(t, callWith(ctx, c, &msgr.Message{Type: typeNested}))
			return acknowledge(ctx, m)
		})})
		c = n.connect(addrB)
		self, err := n.Self()
		require.NoError(t, err)
		require.NoError(t, callWith(t.Context(), self, &msgr.Message{}))
	})
}

func TestAnswersWaitForASlowReader(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
		block := pattern(300_000, 2)
		startOn(t, stack, addrB, msgr.Config{Pool: smallPool(t), Dispatcher: handler(func(ctx context.Context, m *msgr.Message) error {
			return m.Reply(ctx, &msgr.Message{Data: block})
		})})
		link := msgrtest.NewFaulty(stack, msgrtest.Plan{Seed: 1, StallEvery: 1 << 20, StallFor: 3 * time.Second})
		c := startOn(t, link, "", msgr.Config{}).connect(addrB)
		var readers sync.WaitGroup
		for range 20 {
			readers.Go(func() { assert.NoError(t, callWith(t.Context(), c, &msgr.Message{})) })
		}
		readers.Wait()
	})
}

func TestHeldBulkHoldsUpNeitherUrgentCallsNorOtherClients(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
		disk := make(stalled)
		defer close(disk)
		var mux msgr.Mux
		mux.Handle(0, acknowledge)
		mux.Handle(1, retaining(disk))
		server := startOn(t, stack, addrB, msgr.Config{Pool: smallPool(t), Dispatcher: &mux})
		var greedy *msgr.Conn
		for range 8 {
			greedy = startOn(t, stack, "", msgr.Config{}).connect(addrB)
			require.NoError(t, <-sendMany(t, greedy, 8, msgr.Message{Type: 1, Data: make([]byte, 256<<10)}))
		}
		time.Sleep(3 * time.Second)
		held := server.Stats().ReceiveQueue.Bytes
		assert.GreaterOrEqual(t, held, 2<<20)
		assert.LessOrEqual(t, held, 3<<20+256<<10, "Receive, half as much again, and one message")

		assert.NoError(t, callWith(patient(t), greedy, &msgr.Message{Priority: msgr.PriorityHigh, Data: make([]byte, 100_000)}))
		assert.NoError(t, callWith(patient(t), startOn(t, stack, "", msgr.Config{}).connect(addrB), &msgr.Message{Data: make([]byte, 100_000)}))
		_, err := greedy.Ping(patient(t))
		assert.NoError(t, err)
	})
}

func TestPeersOfATypeCanHaveABudgetOfTheirOwn(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
		disk, block := make(stalled), make([]byte, 1<<20)
		defer close(disk)
		var mux msgr.Mux
		mux.Handle(0, acknowledge)
		mux.Handle(1, retaining(disk))
		startOn(t, stack, addrB, msgr.Config{
			Dispatcher: &mux, Receive: msgr.Throttle{Bytes: 1 << 20}, ReceiveByType: map[msgr.EntityType]msgr.Throttle{msgr.OSD(0).Type: {}},
		})
		for range 3 {
			require.NoError(t, startOn(t, stack, "", msgr.Config{}).connect(addrB).Send(t.Context(), &msgr.Message{Type: 1, Data: block}))
		}
		synctest.Wait()
		assert.NoError(t, callWith(patient(t), startOn(t, stack, "", msgr.Config{Name: msgr.OSD(1)}).connect(addrB), &msgr.Message{Data: block}))
		assert.ErrorIs(t, callWith(patient(t), startOn(t, stack, "", msgr.Config{}).connect(addrB), &msgr.Message{Data: block}), context.DeadlineExceeded)
	})
}

func TestMessagesThatAlmostFillThePoolsCrossBothWays(t *testing.T) {
	for _, compressors := range [][]msgr.Compressor{nil, snappyOnly} {
		inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
			got, want := newInbox(), pattern(2<<20+5, 3)
			config := func() msgr.Config {
				return msgr.Config{Pool: newPool(t, chunkpool.Config{MaxBytes: 4 << 20}), Policy: msgr.LosslessPeer, Compressors: compressors, Dispatcher: got}
			}
			a, b := startOn(t, stack, addrA, config()), startOn(t, stack, addrB, config())
			sendMany(t, a.connect(addrB), 2, msgr.Message{Data: want})
			sendMany(t, b.connect(addrA), 2, msgr.Message{Data: want})
			for range 4 {
				require.True(t, bytes.Equal(want, got.next(t).Data))
			}
			assert.ErrorIs(t, a.connect(addrB).Send(t.Context(), &msgr.Message{Data: make([]byte, 4<<20)}), msgr.ErrTooLarge)
		})
	}
}

func TestLentMemoryNeedNotFitTheSendersPool(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
		startOn(t, stack, addrB, msgr.Config{Dispatcher: acknowledge})
		c := startOn(t, stack, "", msgr.Config{Pool: newPool(t, chunkpool.Config{MaxBytes: 4 << 20})}).connect(addrB)
		assert.NoError(t, callWith(t.Context(), c, &msgr.Message{Bufs: []chunkpool.Buf{chunkpool.Lend(make([]byte, 5<<20), nil)}}))
	})
}

func TestAnUrgentCallOvertakesAMessageThatIsOnItsWay(t *testing.T) {
	for _, secure := range []bool{false, true} {
		inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
			config, got := msgr.Config{}, newInbox()
			if secure {
				config.Auth = sharedKeyring(t)("osd.1")
			}
			var mux msgr.Mux
			mux.Handle(0, msgr.Fast(acknowledge))
			mux.Handle(1, got)
			serving := config
			serving.Dispatcher = &mux
			slow := msgrtest.NewFaulty(stack, msgrtest.Plan{Delay: 10 * time.Millisecond})
			server := startOn(t, slow, addrB, serving)
			c := startOn(t, stack, "", config).connect(addrB)
			require.NoError(t, callWith(t.Context(), c, &msgr.Message{}))
			want := pattern(16<<20, 4)
			require.NoError(t, c.Send(t.Context(), &msgr.Message{Type: 1, Front: []byte("front"), Data: want}))
			time.Sleep(15 * time.Millisecond) // Its first fragments have left, and the rest take three round trips more.

			require.NoError(t, callWith(t.Context(), c, &msgr.Message{Priority: msgr.PriorityHigh}))
			holders, err := server.Holders(t.Context())
			require.NoError(t, err)
			require.Len(t, holders, 1)
			assert.Equal(t, msgr.HoldArriving, holders[0].State)
			assert.True(t, bytes.Equal(want, got.next(t).Data))
		})
	}
}

func TestRoomThatIsNotUsedGoesBackToTheBudget(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
		kept := make(keeper, 100)
		var mux msgr.Mux
		mux.Handle(0, acknowledge)
		mux.Handle(1, kept)
		startOn(t, stack, addrB, msgr.Config{Dispatcher: &mux, Receive: msgr.Throttle{Bytes: 4 << 20}})
		for range 4 {
			c := startOn(t, stack, "", msgr.Config{}).connect(addrB)
			require.NoError(t, callWith(t.Context(), c, &msgr.Message{Data: make([]byte, 1<<20)}))
		}
		sendMany(t, startOn(t, stack, "", msgr.Config{}).connect(addrB), 4, msgr.Message{Type: 1, Data: make([]byte, 1<<20)})
		for range 4 {
			defer kept.next(t).Release()
		}
	})
}

// Ceph needs no promise of room, so its reply may lie behind messages for which there is none.
func TestCephsRepliesGetPastAFullBudget(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
		disk := make(stalled)
		defer close(disk)
		server := startOn(t, stack, addrB, msgr.Config{Dispatcher: retaining(disk), Receive: msgr.Throttle{Bytes: 1 << 20}})
		ceph := startOn(t, stack, "", msgr.Config{Dispatcher: acknowledge})
		ceph.SpeakAsCeph()
		require.NoError(t, <-sendMany(t, ceph.connect(addrB), 12, msgr.Message{Data: make([]byte, 100_000)}))
		synctest.Wait()
		assert.Less(t, server.Stats().ReceiveQueue.Bytes, 1_200_000)
		assert.NoError(t, callWith(patient(t), server.Conns()[0], &msgr.Message{}))
	})
}

func TestAPeerThatDiesWhileItIsNotBeingReadIsNoticed(t *testing.T) {
	eachStack(t, func(t *testing.T, stack msgr.Stack) {
		disk := make(stalled)
		defer close(disk)
		server := startOn(t, stack, "127.0.0.1:0", msgr.Config{Dispatcher: retaining(disk), Receive: msgr.Throttle{Bytes: 100_000}, Liveness: 2 * time.Second})
		ceph := startOn(t, stack, "", msgr.Config{Liveness: time.Hour})
		ceph.SpeakAsCeph()
		require.NoError(t, <-sendMany(t, ceph.connect(server.addr), 10, msgr.Message{Data: make([]byte, 100_000)}))
		eventually(t, func() bool { return server.Stats().Pauses > 0 })
		_ = ceph.Close() // Its stack may still hold some of the messages.
		assert.ErrorIs(t, server.await(msgr.EventReset).Err, msgr.ErrReset)
	})
}

type logLines chan string

func (l logLines) Write(line []byte) (int, error) {
	l <- string(line)
	return len(line), nil
}

func TestAStallIsLoggedOnceWithWhatHoldsTheRoom(t *testing.T) {
	for limit, config := range map[string]msgr.Config{
		"ConnReceive": {ConnReceive: msgr.Throttle{Messages: 3}},
		"Receive":     {Receive: msgr.Throttle{Bytes: 7 << 19}},
	} {
		t.Run(limit, func(t *testing.T) {
			inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
				lines, kept := make(logLines, 100), make(keeper, 100)
				config.Logger, config.Dispatcher = zerolog.New(lines).Level(zerolog.WarnLevel), kept
				n := startOn(t, stack, addrA, config)
				sendMany(t, startOn(t, stack, addrB, msgr.Config{}).connect(addrA), 5, msgr.Message{Type: 7, Data: make([]byte, 1<<20)})
				time.Sleep(4 * time.Second)
				require.Empty(t, lines)
				time.Sleep(time.Minute)
				require.Len(t, lines, 1)
				line := testenv.Receive(t, lines)
				assert.Contains(t, line, `"limit":"`+limit+`"`)
				assert.Contains(t, line, "3 messages of 3 MiB, retained, of type 7, the oldest for 5")
				assert.EqualValues(t, 1, n.Stats().Stalls)
				require.NoError(t, n.Close())
				for len(kept) > 0 {
					kept.next(t).Release()
				}
			})
		})
	}
}
