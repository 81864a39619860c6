package msgr_test

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/msgrtest"
)

// endedWithBacklog returns a server whose one conn has ended with 100 messages to dispatch.
func endedWithBacklog(t *testing.T, stack msgr.Stack, handled *atomic.Int64) *node {
	server := startOn(t, stack, addrB, msgr.Config{Policy: msgr.StatefulServer, Dispatcher: handler(func(context.Context, *msgr.Message) error {
		time.Sleep(100 * time.Millisecond)
		handled.Add(1)
		return nil
	})})
	c := startOn(t, stack, "", msgr.Config{Policy: msgr.LosslessClient}).connect(addrB)
	require.NoError(t, testenv.Receive(t, sendMany(t, c, 100, msgr.Message{})))
	require.NoError(t, c.Close(patient(t)))
	synctest.Wait()
	require.Empty(t, server.Conns())
	return server
}

func TestShutdownDispatchesWhatAnEndedConnAcknowledged(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
		var handled atomic.Int64
		require.NoError(t, endedWithBacklog(t, stack, &handled).Shutdown(t.Context()))
		assert.EqualValues(t, 100, handled.Load())
	})
}

func TestShutdownSaysWhatItHadNoTimeToDispatch(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
		var handled atomic.Int64
		server := endedWithBacklog(t, stack, &handled)
		ctx, cancel := context.WithTimeout(t.Context(), 950*time.Millisecond)
		defer cancel()
		err := server.Shutdown(ctx)
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.ErrorContains(t, err, "did not dispatch 90 messages")
	})
}

func TestMarkDownAllFencesAnEndedConn(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
		var handled atomic.Int64
		for _, c := range endedWithBacklog(t, stack, &handled).MarkDownAll() {
			require.NoError(t, c.Wait(t.Context()))
		}
		fenced := handled.Load()
		time.Sleep(time.Minute)
		assert.Equal(t, fenced, handled.Load())
	})
}

// Each call to the primary calls the replica, which calls the primary back.
func TestABusyPrimaryFinishesWhatItBeganAndRefusesTheRest(t *testing.T) {
	const typeWrite, typeCallBack = 0, 1
	for _, policy := range []msgr.Policy{msgr.LossyClient, msgr.LosslessPeer} {
		t.Run(policy.String(), func(t *testing.T) {
			eachStack(t, func(t *testing.T, stack msgr.Stack) {
				var begun, succeeded atomic.Int64
				var mux msgr.Mux
				primary := startOn(t, stack, "127.0.0.1:0", msgr.Config{Policy: policy, Loops: 2, Dispatcher: &mux})
				replica := startOn(t, stack, "127.0.0.1:0", msgr.Config{Policy: policy, Dispatcher: handler(func(ctx context.Context, m *msgr.Message) error {
					_, err := call(ctx, m.Conn(), typeCallBack, "")
					return errors.Join(err, acknowledge(ctx, m))
				})})
				mux.Handle(typeCallBack, acknowledge)
				mux.HandleFunc(typeWrite, func(ctx context.Context, m *msgr.Message) error {
					begun.Add(1)
					c, err := primary.ConnectNew(replica.addr)
					if err != nil {
						return err
					}
					defer c.MarkDown()
					if _, err := call(ctx, c, 0, ""); err != nil {
						return err
					}
					return acknowledge(ctx, m)
				})
				c := startOn(t, stack, "", msgr.Config{Policy: policy}).connect(primary.addr)
				var callers sync.WaitGroup
				for range 4 {
					callers.Go(func() {
						for {
							if _, err := call(patient(t), c, typeWrite, ""); err != nil {
								assert.ErrorIs(t, err, msgr.ErrGoingAway)
								return
							}
							succeeded.Add(1)
						}
					})
				}
				eventually(t, func() bool { return succeeded.Load() > 5 })
				require.NoError(t, primary.Shutdown(patient(t)))
				callers.Wait()
				assert.Equal(t, begun.Load(), succeeded.Load())
			})
		})
	}
}

func TestCloseEndsUnderSteadyCallsAndNoRefusedCallRan(t *testing.T) {
	bothWays(t, func(t *testing.T, wrap func(msgr.Dispatcher) msgr.Dispatcher) {
		var ran, succeeded atomic.Int64
		server := start(t, msgr.Config{Dispatcher: wrap(handler(func(ctx context.Context, m *msgr.Message) error {
			ran.Add(1)
			return acknowledge(ctx, m)
		}))})
		c := start(t, msgr.Config{}).connect(server.addr)
		var callers sync.WaitGroup
		for range 16 {
			callers.Go(func() {
				for c.Err() == nil {
					if _, err := call(patient(t), c, 0, ""); err == nil {
						succeeded.Add(1)
					} else if !assert.ErrorIs(t, err, msgr.ErrGoingAway) {
						return
					}
					runtime.Gosched()
				}
			})
		}
		eventually(t, func() bool { return succeeded.Load() > 100 })
		require.NoError(t, server.Conns()[0].Close(patient(t)))
		callers.Wait()
		assert.Equal(t, ran.Load(), succeeded.Load())
	})
}

func TestAClosingConnLetsAHandlerCallItsCallerBack(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
		server := startOn(t, stack, addrB, msgr.Config{Dispatcher: handler(func(ctx context.Context, m *msgr.Message) error {
			time.Sleep(time.Second)
			front, err := call(ctx, m.Conn(), 0, "back")
			if err != nil {
				return err
			}
			return m.Reply(ctx, &msgr.Message{Front: []byte(front)})
		})})
		c := startOn(t, stack, "", msgr.Config{Dispatcher: echo}).connect(addrB)
		pending := callInBackground(t.Context(), c)
		synctest.Wait()
		closed := inBackground(func() error { return c.Close(t.Context()) })
		assert.NoError(t, server.Conns()[0].Close(t.Context()))
		assert.NoError(t, errors.Join(<-pending, <-closed))
	})
}

func TestShutdownClosesTheListenersFirst(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, memory msgr.Stack) {
		requests, stack := make(keeper, 1), msgrtest.NewFaulty(memory, msgrtest.Plan{})
		server := startOn(t, stack, addrB, msgr.Config{Policy: msgr.StatefulServer, Dispatcher: requests})
		client := startOn(t, stack, "", msgr.Config{Policy: msgr.LosslessClient})
		callInBackground(t.Context(), client.connect(addrB))
		defer requests.next(t).Release()
		shutDown := inBackground(func() error { return server.Shutdown(t.Context()) })
		synctest.Wait()
		assert.ErrorIs(t, startOn(t, stack, "", msgr.Config{}).connect(addrB).Ready(t.Context()), syscall.ECONNREFUSED)

		// So a session that now loses its socket is not waited for.
		began := time.Now()
		stack.Cut()
		assert.NoError(t, <-shutDown)
		assert.Less(t, time.Since(began), time.Minute)
	})
}

func TestShutdownLetsACallOfOurOwnComeBackAndGoOn(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
		var n *node
		n = startOn(t, stack, "", msgr.Config{Dispatcher: handler(func(ctx context.Context, m *msgr.Message) error {
			c, err := n.Connect(addrA)
			if err != nil {
				return err
			}
			return errors.Join(callWith(ctx, c, &msgr.Message{}), acknowledge(ctx, m))
		})})
		startOn(t, stack, addrA, msgr.Config{Dispatcher: acknowledge})
		startOn(t, stack, addrB, msgr.Config{Dispatcher: handler(func(ctx context.Context, m *msgr.Message) error {
			time.Sleep(time.Second)
			return errors.Join(callWith(ctx, m.Conn(), &msgr.Message{}), acknowledge(ctx, m))
		})})
		pending := callInBackground(t.Context(), n.connect(addrB))
		synctest.Wait()
		require.NoError(t, n.Shutdown(t.Context()))
		assert.NoError(t, <-pending)
		assert.EqualValues(t, 3, n.Stats().MessagesSent, "the call, the onward call, and the reply")
	})
}

// The second message waits for the room of the first, whose handler waits for a call.
func TestAConnThatIsDeliveringItsLastMessagesStillRefusesCalls(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
		startOn(t, stack, addrB, msgr.Config{ConnReceive: msgr.Throttle{Messages: 1}, Dispatcher: handler(func(ctx context.Context, m *msgr.Message) error {
			time.Sleep(time.Second)
			assert.ErrorIs(t, callWith(ctx, m.Conn(), &msgr.Message{}), msgr.ErrGoingAway)
			return nil
		})})
		c := startOn(t, stack, "", msgr.Config{}).connect(addrB)
		require.NoError(t, <-sendMany(t, c, 2, msgr.Message{}))
		assert.NoError(t, c.Close(patient(t)))
		time.Sleep(2 * time.Second)
	})
}

func TestAStuckHandlerCannotHoldUpTheEnd(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
		disk := make(hungDisk)
		server, c := pairOn(t, stack, msgr.Config{Dispatcher: msgr.Concurrent(4, disk)})
		pending := callInBackground(t.Context(), c)
		synctest.Wait()

		began := time.Now()
		assert.ErrorIs(t, server.Shutdown(within(t, 200*time.Millisecond)), context.DeadlineExceeded)
		assert.Less(t, time.Since(began), 400*time.Millisecond)
		assert.ErrorContains(t, server.Close(), "has not returned")
		assert.Less(t, time.Since(began), 2*time.Second)
		assert.NotErrorIs(t, <-pending, msgr.ErrNotRun)

		close(disk)
		assert.NoError(t, server.Close(), "the rest is freed")
	})
}

func TestAStuckHandlerCostsNoOtherConnItsGoodbye(t *testing.T) {
	eachPolicy(t, func(t *testing.T, stack msgr.Stack, config msgr.Config) {
		disk := make(hungDisk)
		defer close(disk)
		server := startOn(t, stack, addrB, with(config, nil, disk))
		callInBackground(t.Context(), startOn(t, stack, "", config).connect(addrB))
		synctest.Wait()
		healthy := startOn(t, stack, "", config).connect(addrB)
		require.NoError(t, healthy.Ready(t.Context()))
		synctest.Wait()
		accepted := server.Conns()[1]

		err := server.Shutdown(within(t, 5*time.Second))
		require.ErrorIs(t, err, context.DeadlineExceeded)
		assert.NotContains(t, err.Error(), accepted.String())
		assert.ErrorIs(t, healthy.Err(), msgr.ErrPeerClosed)
	})
}

func TestShutdownWaitsOnlyASecondForAnIdlePeerThatIsFrozen(t *testing.T) {
	for _, policy := range []msgr.Policy{msgr.LossyClient, msgr.LosslessPeer} {
		inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
			frozen := msgrtest.NewFaulty(stack, msgrtest.Plan{})
			startOn(t, frozen, addrB, msgr.Config{Policy: policy, Dispatcher: echo})
			n := startOn(t, stack, addrA, msgr.Config{Policy: policy})
			mustEcho(t, n.connect(addrB), "hello")
			time.Sleep(time.Second)
			frozen.Stall()
			defer frozen.Resume()
			began := time.Now()
			assert.NoError(t, n.Shutdown(t.Context()))
			assert.InDelta(t, 1, time.Since(began).Seconds(), 0.2)
		})
	}
}

func TestAServerThatIsLeavingKeepsNoCallFromItsSuccessor(t *testing.T) {
	for _, policy := range []msgr.Policy{msgr.LossyClient, msgr.LosslessPeer} {
		inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
			config := msgr.Config{Policy: policy, Dispatcher: streaming(echoMessages)}
			leaving, client := startOn(t, stack, addrB, config), startOn(t, stack, addrA, config)
			watch := openStream(t, client.connect(addrB), &msgr.Message{})
			synctest.Wait()
			left := inBackground(func() error { return leaving.Shutdown(t.Context()) })
			synctest.Wait()

			startOn(t, stack, addrB, config)
			mustEcho(t, client.connect(addrB), "the successor")
			require.NoError(t, watch.Send(&msgr.Message{}))
			_, err := watch.Finish()
			assert.NoError(t, err)
			assert.NoError(t, <-left)
		})
	}
}
