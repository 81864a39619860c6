package msgr_test

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp"
)

// eachCallback runs a test with a Config that calls back in each way that a messenger can.
// The conn is nil where the callback is given none.
func eachCallback(t *testing.T, test func(t *testing.T, configure func(callback func(*msgr.Conn)) msgr.Config)) {
	dispatcher := func(callback func(*msgr.Conn)) msgr.Dispatcher {
		return handler(func(_ context.Context, m *msgr.Message) error { callback(m.Conn()); return nil })
	}
	for name, configure := range map[string]func(func(*msgr.Conn)) msgr.Config{
		"queued":  func(f func(*msgr.Conn)) msgr.Config { return msgr.Config{Dispatcher: dispatcher(f)} },
		"fast":    func(f func(*msgr.Conn)) msgr.Config { return msgr.Config{Dispatcher: msgr.Fast(dispatcher(f))} },
		"OnEvent": func(f func(*msgr.Conn)) msgr.Config { return msgr.Config{OnEvent: func(e msgr.Event) { f(e.Conn) }} },
		"Trace":   func(f func(*msgr.Conn)) msgr.Config { return msgr.Config{Trace: func(e msgr.Trace) { f(e.Conn) }} },
		"Authorize": func(f func(*msgr.Conn)) msgr.Config {
			return msgr.Config{Authorize: func(msgr.Peer) error { f(nil); return nil }}
		},
	} {
		t.Run(name, func(t *testing.T) { test(t, configure) })
	}
}

func TestEndingAnythingFromAnyCallbackNeverHangs(t *testing.T) {
	bg := context.Background()
	for name, end := range map[string]func(*node, *msgr.Conn){
		"Messenger.Close": func(n *node, _ *msgr.Conn) { _ = n.Close() },
		"Shutdown":        func(n *node, _ *msgr.Conn) { _ = n.Shutdown(bg) },
		"Conn.Close":      func(_ *node, c *msgr.Conn) { _ = c.Close(bg) },
		"Conn.Wait":       func(_ *node, c *msgr.Conn) { c.MarkDown(); _ = c.Wait(bg) },
	} {
		t.Run(name, func(t *testing.T) {
			eachCallback(t, func(t *testing.T, configure func(func(*msgr.Conn)) msgr.Config) {
				inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
					var server *node
					var first atomic.Bool
					started, returned := make(chan struct{}), make(chan struct{})
					server = startOn(t, stack, addrB, configure(func(c *msgr.Conn) {
						if <-started; first.CompareAndSwap(false, true) {
							if c == nil {
								c, _ = server.Self()
							}
							end(server, c)
							close(returned)
						}
					}))
					close(started)
					c := startOn(t, stack, "", msgr.Config{}).connect(addrB)
					calls := []chan error{callInBackground(bg, c), callInBackground(bg, c)}
					testenv.Receive(t, returned)
					for _, pending := range calls {
						assert.Error(t, testenv.Receive(t, pending))
					}
				})
			})
		})
	}
}

func TestDispatchersThatWaitForEachOthersConnsGetAnError(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
		var server *node
		errs := make(chan error, 2)
		server = startOn(t, stack, addrB, msgr.Config{Dispatcher: handler(func(_ context.Context, m *msgr.Message) error {
			time.Sleep(time.Second)
			errs <- server.Conns()[2-m.Conn().ID()].Wait(context.Background())
			return nil
		})})
		for range 2 {
			require.NoError(t, startOn(t, stack, "", msgr.Config{}).connect(addrB).Send(t.Context(), &msgr.Message{}))
		}
		assert.ErrorContains(t, testenv.Receive(t, errs), "waits for a conn for only a second")
	})
}

func TestAFastDispatchersCallIsRefusedOnEveryLoop(t *testing.T) {
	back, errs := start(t, msgr.Config{Dispatcher: acknowledge}), make(chan error, 8)
	var conns []*msgr.Conn
	ready := make(chan struct{})
	middle := start(t, msgr.Config{Loops: 2, Dispatcher: msgr.Fast(handler(func(context.Context, *msgr.Message) error {
		<-ready
		for _, c := range conns {
			_, err := call(t.Context(), c, 0, "")
			errs <- err
		}
		return nil
	}))})
	for _, from := range []*node{middle, middle, start(t, msgr.Config{})} {
		c, err := from.ConnectNew(back.addr)
		require.NoError(t, err)
		conns = append(conns, c)
	}
	close(ready)
	require.NoError(t, start(t, msgr.Config{}).connect(middle.addr).Send(patient(t), &msgr.Message{}))
	for range conns {
		assert.ErrorContains(t, testenv.Receive(t, errs), "a fast dispatcher cannot wait")
	}
	assert.Zero(t, back.Stats().MessagesReceived)
}

func TestGoexitInAnyCallbackHangsNothing(t *testing.T) {
	eachCallback(t, func(t *testing.T, configure func(func(*msgr.Conn)) msgr.Config) {
		testenv.NoLeaks(t)
		server := start(t, configure(func(*msgr.Conn) { runtime.Goexit() }))
		c := start(t, msgr.Config{}).connect(server.addr)
		for range 3 {
			_, err := call(patient(t), c, 0, "")
			require.Error(t, err)
			require.NotErrorIs(t, err, context.DeadlineExceeded)
		}
	})
}

// The callers and the dispatchers share a loop, so the callers run it at times.
func TestGoexitInADispatcherLosesNoMessageAndEndsNoCaller(t *testing.T) {
	eachStack(t, func(t *testing.T, stack msgr.Stack) {
		bothWays(t, func(t *testing.T, wrap func(msgr.Dispatcher) msgr.Dispatcher) {
			const rounds, burst = 50, 4
			var seen []msgr.TID
			n := startOn(t, stack, "127.0.0.1:0", msgr.Config{Loops: 1, Dispatcher: wrap(handler(func(_ context.Context, m *msgr.Message) error {
				if !m.IsCall() {
					seen = append(seen, m.TID)
				}
				runtime.Goexit()
				return nil
			}))})
			c, err := n.ConnectNew(n.addr)
			require.NoError(t, err)
			var caller sync.WaitGroup
			var want []msgr.TID
			caller.Go(func() {
				for range rounds {
					for i := range burst {
						want = append(want, msgr.TID(len(want)))
						assert.NoError(t, c.Send(patient(t), &msgr.Message{TID: want[len(want)-1], Data: make([]byte, i*i*3000)}))
					}
					_, err := call(patient(t), c, 0, "")
					assert.ErrorContains(t, err, "without a reply")
				}
			})
			caller.Wait()
			require.NoError(t, n.Close())
			assert.Len(t, want, rounds*burst, "the caller's goroutine was ended")
			assert.Equal(t, want, seen)
		})
	})
}

// A fast dispatcher that blocks is a pause of its loop.
func TestOurOwnPauseIsNotThePeersSilence(t *testing.T) {
	const liveness = 2 * time.Second
	resumed := make(chan struct{})
	server := startOn(t, tcp.Stack{}, "127.0.0.1:0", msgr.Config{Liveness: liveness, Loops: 1, Dispatcher: msgr.Fast(handler(func(context.Context, *msgr.Message) error {
		time.Sleep(liveness * 5 / 4)
		close(resumed)
		return nil
	}))})
	client := start(t, msgr.Config{Liveness: time.Hour})
	var conns []*msgr.Conn
	for range 300 { // More than one turn takes events for.
		c, err := client.ConnectNew(server.addr)
		require.NoError(t, err)
		require.NoError(t, c.Ready(patient(t)))
		conns = append(conns, c)
	}
	require.NoError(t, conns[0].Send(patient(t), &msgr.Message{}))
	testenv.Receive(t, resumed)
	for _, c := range conns {
		_, err := c.Ping(patient(t))
		require.NoError(t, err)
	}
}

func TestAHandlerThatNeverReturnsHasNotSucceeded(t *testing.T) {
	const typeRetained = 1
	eachMark(t, func(t *testing.T, stack msgr.Stack, mark func(msgr.Dispatcher) msgr.Dispatcher) {
		retained := make(keeper, 1)
		_, c := pairOn(t, stack, msgr.Config{Dispatcher: mark(handler(func(ctx context.Context, m *msgr.Message) error {
			if m.Stream(); m.Type == typeRetained {
				_ = retained.Dispatch(ctx, m)
			}
			runtime.Goexit()
			return nil
		}))})
		_, err := openStream(t, c, &msgr.Message{}).Receive()
		assert.ErrorIs(t, err, msgr.CodeInternal)
		assert.ErrorIs(t, callWith(patient(t), c, &msgr.Message{}), msgr.CodeInternal)
		assert.ErrorIs(t, callWith(patient(t), c, &msgr.Message{Type: typeRetained}), msgr.CodeInternal)
		retained.next(t).Release()
	})
}
