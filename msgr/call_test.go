package msgr_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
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

// call makes a call, and returns the reply's front.
func call(ctx context.Context, c *msgr.Conn, t msgr.MessageType, front string) (string, error) {
	reply, err := c.Call(ctx, &msgr.Message{Type: t, Front: []byte(front)})
	if err != nil {
		return "", err
	}
	defer reply.Release()
	return string(reply.Front), nil
}

func mustEcho(t *testing.T, c *msgr.Conn, front string) {
	t.Helper()
	got, err := call(patient(t), c, 0, front)
	require.NoError(t, err)
	require.Equal(t, front, got)
}

// keeper is a dispatcher that retains each message for the test.
type keeper chan *msgr.Message

func (k keeper) Dispatch(_ context.Context, m *msgr.Message) error {
	m.Retain()
	k <- m
	return nil
}

func (k keeper) next(t testing.TB) *msgr.Message {
	t.Helper()
	return testenv.Receive[*msgr.Message](t, k)
}

func inBackground(fn func() error) chan error {
	done := make(chan error, 1)
	go func() { done <- fn() }()
	return done
}

func callInBackground(ctx context.Context, c *msgr.Conn) chan error {
	return inBackground(func() error {
		_, err := call(ctx, c, 0, "")
		return err
	})
}

func TestCallsBothWaysGetTheirOwnRepliesThroughCuts(t *testing.T) {
	bothWays(t, func(t *testing.T, wrap func(msgr.Dispatcher) msgr.Dispatcher) {
		testenv.NoLeaks(t)
		stack := msgrtest.NewFaulty(tcp.Stack{}, msgrtest.Plan{Seed: testenv.Rand(t).Uint64(), CutEvery: 20_000})
		config := msgr.Config{Dispatcher: wrap(echo), Policy: msgr.LosslessPeer, Loops: 2, MinBackoff: 1}
		a, b := startOn(t, stack, "127.0.0.1:0", config), startOn(t, stack, "127.0.0.1:0", config)
		var callers sync.WaitGroup
		for i, c := range []*msgr.Conn{a.connect(b.addr), b.connect(a.addr)} {
			for j := range 8 {
				callers.Go(func() {
					for k := range 200 {
						want := fmt.Sprint(i, j, k)
						got, err := call(patient(t), c, 0, want)
						if !assert.NoError(t, err) || !assert.Equal(t, want, got) {
							return
						}
					}
				})
			}
		}
		callers.Wait()
		assert.Positive(t, a.Stats().Reconnects)
		assert.Len(t, a.Conns(), 1)
		assert.Len(t, b.Conns(), 1)
	})
}

func TestACallThatIsNotAnsweredFailsAtOnce(t *testing.T) {
	bothWays(t, func(t *testing.T, wrap func(msgr.Dispatcher) msgr.Dispatcher) {
		var mux msgr.Mux
		handle := func(t msgr.MessageType, err error) {
			mux.Handle(t, wrap(msgr.DispatcherFunc(func(context.Context, *msgr.Message) error { return err })))
		}
		handle(1, nil)
		handle(2, errors.New("disk full\n"+strings.Repeat("x", 5000)))
		mux.Handle(3, wrap(echo))
		server := start(t, msgr.Config{Dispatcher: &mux})
		c := start(t, msgr.Config{}).connect(server.addr)

		_, err := call(patient(t), c, 1, "")
		require.ErrorContains(t, err, "without a reply")

		_, err = call(patient(t), c, 2, "")
		var remote *msgr.RemoteError
		require.ErrorAs(t, err, &remote)
		assert.Len(t, remote.Text, 1024)
		assert.Contains(t, err.Error(), `"disk full\nxxx`, "the peer's text is quoted")

		got, err := call(patient(t), c, 3, "hello")
		require.NoError(t, err)
		assert.Equal(t, "hello", got)

		mux.Handle(3, nil)
		_, err = call(patient(t), c, 3, "")
		require.ErrorIs(t, err, msgr.ErrUnhandled)
		assert.EqualValues(t, 1, server.Stats().Unhandled)
		assert.EqualValues(t, 1, server.Stats().DispatchErrors)
	})
}

func TestALateReplyGoesToNoOtherCall(t *testing.T) {
	requests, stray := make(keeper, 2), newInbox()
	server := start(t, msgr.Config{Dispatcher: requests})
	client := start(t, msgr.Config{Dispatcher: stray})
	c := client.connect(server.addr)

	ctx, cancel := context.WithCancel(patient(t))
	cancelled := callInBackground(ctx, c)
	first := requests.next(t)
	assert.True(t, first.IsCall())
	cancel()
	require.ErrorIs(t, testenv.Receive(t, cancelled), context.Canceled)
	require.Eventually(t, func() bool { return c.Stats().Calls == 0 }, testenv.Patience, time.Millisecond)

	go func() {
		second := requests.next(t)
		assert.NoError(t, first.Reply(t.Context(), &msgr.Message{Front: []byte("late"), Data: make([]byte, 100_000)}))
		first.Release()
		defer second.Release()
		assert.NoError(t, second.Reply(t.Context(), &msgr.Message{Front: []byte("second")}))
	}()
	mustEcho(t, c, "second")
	require.NoError(t, client.Close())
	assert.Empty(t, stray)
}

func TestCallsFailWhenTheConnEnds(t *testing.T) {
	requests := make(keeper, 1)
	server := start(t, msgr.Config{Dispatcher: requests})
	c := start(t, msgr.Config{}).connect(server.addr)
	pending := callInBackground(patient(t), c)
	request := requests.next(t)
	defer request.Release()

	request.Conn().MarkDown()
	require.ErrorIs(t, testenv.Receive(t, pending), msgr.ErrReset)
	assert.ErrorIs(t, request.Reply(patient(t), &msgr.Message{}), msgr.ErrClosed)
	assert.ErrorIs(t, c.Send(patient(t), &msgr.Message{}), msgr.ErrReset)
}

// The dispatcher holds all of the conn's credit, so the reply has to pass the
// messages that wait for more.
func TestADispatcherCanCallItsPeerWhileThrottled(t *testing.T) {
	answers := make(chan string, 10)
	server := start(t, msgr.Config{
		ConnReceive: msgr.Throttle{Messages: 1},
		Dispatcher: msgr.DispatcherFunc(func(ctx context.Context, m *msgr.Message) error {
			answer, err := call(ctx, m.Conn(), 0, string(m.Front))
			answers <- answer
			return err
		}),
	})
	c := start(t, msgr.Config{Dispatcher: echo}).connect(server.addr)
	for i := range 10 {
		require.NoError(t, c.Send(patient(t), &msgr.Message{Front: fmt.Append(nil, i)}))
	}
	for i := range 10 {
		assert.Equal(t, fmt.Sprint(i), testenv.Receive(t, answers))
	}
}

func TestAFastDispatcherCannotWait(t *testing.T) {
	errs := make(chan error, 3)
	server := start(t, msgr.Config{Dispatcher: msgr.Fast(msgr.DispatcherFunc(func(_ context.Context, m *msgr.Message) error {
		_, err := call(t.Context(), m.Conn(), 0, "")
		errs <- err
		_, err = m.Conn().Ping(t.Context())
		errs <- err
		errs <- m.Conn().Wait(t.Context())
		return nil
	}))})
	require.NoError(t, start(t, msgr.Config{}).connect(server.addr).Send(patient(t), &msgr.Message{}))
	for range 3 {
		assert.ErrorContains(t, testenv.Receive(t, errs), "a fast dispatcher cannot wait")
	}
}

func TestPingIsAnsweredWithoutADispatcher(t *testing.T) {
	c := start(t, msgr.Config{}).connect(start(t, msgr.Config{}).addr)
	for range 3 {
		roundTrip, err := c.Ping(patient(t))
		require.NoError(t, err)
		assert.Positive(t, roundTrip)
	}
	c.MarkDown()
	_, err := c.Ping(patient(t))
	assert.ErrorIs(t, err, msgr.ErrClosed)
}

func TestWhatWaitsForAPeerLearnsAtOnceThatItRestarted(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
		config := msgr.Config{Policy: msgr.LosslessPeer, Dispatcher: newGate()}
		a, b := startOn(t, stack, addrA, config), startOn(t, stack, addrB, config)
		pending := callInBackground(t.Context(), a.connect(addrB))
		time.Sleep(time.Second) // The request has been acknowledged, so nothing is left to send.
		require.NoError(t, b.Close())
		startOn(t, stack, addrB, config)
		restarted := time.Now()
		assert.ErrorIs(t, <-pending, msgr.ErrRemoteReset)
		assert.Less(t, time.Since(restarted), time.Second)
	})
}

func TestAnErrorsTextIsCutToWhatBothEndsTake(t *testing.T) {
	verbose := handler(func(context.Context, *msgr.Message) error { return errors.New(strings.Repeat("x", 900)) })
	for _, limits := range [][2]int{{100, 0}, {0, 100}} {
		server := start(t, msgr.Config{MaxMessageSize: limits[0], Dispatcher: verbose})
		_, err := call(patient(t), start(t, msgr.Config{MaxMessageSize: limits[1]}).connect(server.addr), 0, "")
		var remote *msgr.RemoteError
		require.ErrorAs(t, err, &remote)
		assert.InDelta(t, 100, len(remote.Text), 2, "its code takes the rest")
	}
}
