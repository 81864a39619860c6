package msgr_test

import (
	"context"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/msgrtest"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp"
)

// gate is a dispatcher that lets one message through to its inbox for each token,
// and all once it is closed.
type gate struct {
	inbox
	entered, tokens chan struct{}
}

func newGate() gate { return gate{newInbox(), make(chan struct{}, 1<<16), make(chan struct{})} }

func (g gate) Dispatch(ctx context.Context, m *msgr.Message) error {
	g.entered <- struct{}{}
	select {
	case <-g.tokens:
	case <-ctx.Done():
	}
	return g.inbox.Dispatch(ctx, m)
}

func eventually(t *testing.T, holds func() bool) {
	t.Helper()
	require.Eventually(t, holds, testenv.Patience, time.Millisecond)
}

func TestShutdownDeliversWhatIsQueued(t *testing.T) {
	for _, policy := range []msgr.Policy{msgr.LossyClient, msgr.LosslessPeer} {
		t.Run(policy.String(), func(t *testing.T) {
			testenv.NoLeaks(t)
			got := newInbox()
			server := start(t, msgr.Config{Dispatcher: got, Policy: policy})
			client := start(t, msgr.Config{Policy: policy})
			c := client.connect(server.addr)
			for i := range 300 {
				require.NoError(t, c.Send(patient(t), &msgr.Message{TID: msgr.TID(i), Data: make([]byte, 50_000)}))
			}
			require.NoError(t, client.Shutdown(patient(t)))

			assert.ErrorIs(t, server.await(msgr.EventReset).Err, msgr.ErrPeerClosed)
			assert.Len(t, got, 300)
			assert.ErrorIs(t, c.Send(patient(t), &msgr.Message{}), net.ErrClosed)
			_, err := client.Connect(server.addr)
			assert.ErrorIs(t, err, msgr.ErrClosed)
		})
	}
}

func TestCloseLetsCallsFinishBothWays(t *testing.T) {
	for _, closer := range []string{"caller", "callee"} {
		t.Run(closer, func(t *testing.T) {
			requests := make(keeper, 1)
			server := start(t, msgr.Config{Dispatcher: requests})
			c := start(t, msgr.Config{}).connect(server.addr)
			pending := callInBackground(patient(t), c)
			request := requests.next(t)
			defer request.Release()
			if closer == "callee" {
				c = request.Conn()
			}
			closed := inBackground(func() error { return c.Close(patient(t)) })
			eventually(t, func() bool { return c.Err() != nil })

			require.NoError(t, request.Reply(patient(t), &msgr.Message{}))
			assert.NoError(t, testenv.Receive(t, pending))
			assert.NoError(t, testenv.Receive(t, closed))
		})
	}
}

func TestCloseGivesUpAtItsDeadlineAndReturnsTheMessages(t *testing.T) {
	client := startOn(t, msgrtest.NewMemory(), "", msgr.Config{Policy: msgr.LosslessClient})
	c := client.connect(addrB)
	require.NoError(t, c.Send(patient(t), &msgr.Message{Type: 9}))
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	require.ErrorIs(t, c.Close(ctx), context.DeadlineExceeded)
	unacked := client.await(msgr.EventReset).Unacked
	require.Len(t, unacked, 1)
	assert.EqualValues(t, 9, unacked[0].Type)
}

func TestCloseFailsIfThePeerRestartsMeanwhile(t *testing.T) {
	stack := msgrtest.NewMemory()
	server := startOn(t, stack, addrB, msgr.Config{Policy: msgr.StatefulServer, Dispatcher: echo})
	c := startOn(t, stack, "", msgr.Config{Policy: msgr.LosslessClient}).connect(addrB)
	mustEcho(t, c, "x")
	require.NoError(t, server.Close())
	require.NoError(t, c.Send(patient(t), &msgr.Message{}))
	closed := inBackground(func() error { return c.Close(patient(t)) })
	eventually(t, func() bool { return c.Err() != nil })

	startOn(t, stack, addrB, msgr.Config{Policy: msgr.StatefulServer})
	assert.ErrorIs(t, testenv.Receive(t, closed), msgr.ErrRemoteReset)
}

func TestMarkDownAndWaitFenceAPeer(t *testing.T) {
	entered, leave := make(chan *msgr.Conn, 10), make(chan struct{})
	server := start(t, msgr.Config{Dispatcher: msgr.DispatcherFunc(func(ctx context.Context, m *msgr.Message) error {
		entered <- m.Conn()
		<-ctx.Done()
		<-leave
		return nil
	})})
	c := start(t, msgr.Config{}).connect(server.addr)
	for range 10 {
		require.NoError(t, c.Send(patient(t), &msgr.Message{}))
	}
	accepted := testenv.Receive(t, entered)
	eventually(t, func() bool { return accepted.Stats().ReceiveQueue.Messages == 10 })

	assert.Equal(t, []*msgr.Conn{accepted}, server.MarkDownAll())
	brief, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	require.ErrorIs(t, accepted.Wait(brief), context.DeadlineExceeded, "a dispatcher is still running")
	close(leave)
	require.NoError(t, accepted.Wait(patient(t)))
	assert.Empty(t, entered)
	assert.Equal(t, 9, server.await(msgr.EventReset).Undispatched)
}

func TestCloseLeavesNothingWithTrafficInFlight(t *testing.T) {
	bothWays(t, func(t *testing.T, wrap func(msgr.Dispatcher) msgr.Dispatcher) {
		testenv.NoLeaks(t)
		r := testenv.Rand(t)
		for range 4 {
			config := msgr.Config{Dispatcher: wrap(echo), Policy: msgr.LosslessPeer, Loops: 2, ConnSend: msgr.Throttle{Bytes: 1 << 20}}
			a, b := start(t, config), start(t, config)
			c := a.connect(b.addr)
			var senders sync.WaitGroup
			for _, size := range []int{10, 5000, 300_000} {
				m := &msgr.Message{Data: make([]byte, size)}
				senders.Go(func() {
					for c.Send(t.Context(), m) == nil {
						if reply, err := c.Call(t.Context(), m); err == nil {
							reply.Release()
						}
					}
				})
			}
			time.Sleep(time.Duration(r.IntN(10_000)) * time.Microsecond) // To close at a different point each time.
			closed := inBackground(b.Close)
			assertAtMostUndelivered(t, a.Close())
			assertAtMostUndelivered(t, testenv.Receive(t, closed))
			senders.Wait()
			assert.Zero(t, a.Pool().Stats().InUseChunks+b.Pool().Stats().InUseChunks)
		}
	})
}

func TestADispatcherCanCloseItsMessenger(t *testing.T) {
	bothWays(t, func(t *testing.T, wrap func(msgr.Dispatcher) msgr.Dispatcher) {
		testenv.NoLeaks(t)
		self := make(chan *msgr.Messenger, 1)
		server, err := msgr.New(tcp.Stack{}, msgr.Config{Dispatcher: wrap(msgr.DispatcherFunc(func(context.Context, *msgr.Message) error {
			return (<-self).Close()
		}))})
		require.NoError(t, err)
		self <- server
		addr, err := server.Listen("127.0.0.1:0")
		require.NoError(t, err)
		client := start(t, msgr.Config{})
		require.NoError(t, client.connect(addr.String()).Send(patient(t), &msgr.Message{}))
		client.await(msgr.EventReset)
		require.NoError(t, server.Close())
		_, err = server.Listen("127.0.0.1:0")
		assert.ErrorIs(t, err, msgr.ErrClosed)
	})
}

func TestCloseDeliversWhatWasSentOrSaysThatItCouldNot(t *testing.T) {
	for _, policy := range []msgr.Policy{msgr.LossyClient, msgr.LosslessPeer} {
		eachStack(t, func(t *testing.T, stack msgr.Stack) {
			got := newInbox()
			server := startOn(t, stack, "127.0.0.1:0", msgr.Config{Dispatcher: got, Policy: policy})
			client := startOn(t, stack, "", msgr.Config{Policy: policy})
			require.NoError(t, <-sendMany(t, client.connect(server.addr), 10, msgr.Message{Data: make([]byte, 10_000)}))
			if err := client.Close(); err != nil {
				require.ErrorContains(t, err, "may not have delivered") // The machine has stood still for a second.
				return
			}
			for range 10 {
				got.next(t)
			}
		})
		inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
			client := startOn(t, stack, "", msgr.Config{Policy: policy})
			require.NoError(t, client.connect(msgrtest.Unanswered).Send(t.Context(), &msgr.Message{}))
			began := time.Now()
			assert.ErrorContains(t, client.Close(), "may not have delivered 1 one-way messages")
			assert.LessOrEqual(t, time.Since(began), time.Second)
		})
	}
}

// A handler's context, or an errgroup's, ends with what has happened to some other conn or call.
func TestACloseThatIsCutShortDoesNotSayThatACallDidNotRun(t *testing.T) {
	for _, cause := range []error{msgr.ErrNotRun, msgr.ErrPeerClosed, msgr.CodeNotFound} {
		inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
			requests := make(keeper, 1)
			_, c := pairOn(t, stack, msgr.Config{Dispatcher: requests})
			pending := callInBackground(t.Context(), c)
			defer requests.next(t).Release()
			ctx, cancel := context.WithCancelCause(t.Context())
			cancel(cause)
			assert.NotErrorIs(t, c.Close(ctx), msgr.ErrNotRun)
			err := <-pending
			assert.ErrorIs(t, err, msgr.ErrClosed)
			assert.NotErrorIs(t, err, msgr.ErrNotRun)
			assert.NotErrorIs(t, err, cause)
		})
	}
}
