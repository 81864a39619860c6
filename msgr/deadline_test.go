package msgr_test

import (
	"bytes"
	"context"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/internal/testproxy"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/msgrtest"
)

func within(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

func TestADeadlineAndACancelReachTheEndOfAChain(t *testing.T) {
	for name, size := range map[string]int{"bundled": 8, "whole": 4 << 10, "in fragments": 2 << 20} {
		t.Run(name, func(t *testing.T) {
			inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
				contexts := make(chan context.Context, 1)
				replica := startOn(t, stack, "127.0.0.1:0", msgr.Config{Dispatcher: msgr.Concurrent(1, handler(func(ctx context.Context, _ *msgr.Message) error {
					contexts <- ctx
					<-ctx.Done()
					return ctx.Err()
				}))})
				_, c := pairOn(t, stack, msgr.Config{Dispatcher: msgr.Concurrent(1, handler(func(ctx context.Context, m *msgr.Message) error {
					to, _ := m.Conn().Messenger().Connect(replica.addr)
					return callWith(ctx, to, m)
				}))})
				request := &msgr.Message{Data: make([]byte, size)}

				ctx := within(t, time.Hour)
				err := callWith(ctx, c, request)
				assert.ErrorIs(t, err, context.DeadlineExceeded)
				assert.NotErrorIs(t, err, msgr.ErrNotRun)
				theirs := <-contexts
				<-theirs.Done()
				want, _ := ctx.Deadline()
				got, _ := theirs.Deadline()
				assert.WithinDuration(t, want, got, time.Millisecond)
				assert.Equal(t, context.DeadlineExceeded, theirs.Err())

				for _, end := range []func(cancel func()){func(cancel func()) { cancel() }, func(func()) { c.MarkDown() }} {
					ctx, cancel := context.WithCancel(t.Context())
					done := inBackground(func() error { return callWith(ctx, c, request) })
					theirs = <-contexts
					_, timed := theirs.Deadline()
					assert.False(t, timed)
					end(cancel)
					assert.Error(t, <-done)
					<-theirs.Done()
					assert.Equal(t, context.Canceled, theirs.Err())
					cancel()
				}
			})
		})
	}
}

func TestCallsThatNobodyWaitsForAreShed(t *testing.T) {
	for name, wrap := range map[string]func(msgr.Dispatcher) msgr.Dispatcher{
		"plain":      func(d msgr.Dispatcher) msgr.Dispatcher { return d },
		"concurrent": func(d msgr.Dispatcher) msgr.Dispatcher { return msgr.Concurrent(1, d) },
	} {
		t.Run(name, func(t *testing.T) {
			inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
				var ran atomic.Int32
				server, c := pairOn(t, stack, msgr.Config{Dispatcher: wrap(handler(func(ctx context.Context, m *msgr.Message) error {
					ran.Add(1)
					time.Sleep(50 * time.Millisecond)
					return m.Reply(ctx, m)
				}))})
				var callers sync.WaitGroup
				for i := range 60 {
					ctx := within(t, 120*time.Millisecond)
					if i%2 == 0 { // It has no deadline to send.
						cancellable, cancel := context.WithCancel(t.Context())
						context.AfterFunc(ctx, cancel)
						ctx = cancellable
					}
					callers.Go(func() { _ = callWith(ctx, c, &msgr.Message{}) })
				}
				callers.Wait()
				start := time.Now()
				mustEcho(t, c, "next")
				assert.Less(t, time.Since(start), 100*time.Millisecond)
				assert.EqualValues(t, 3+1, ran.Load())
				assert.EqualValues(t, 57, server.Stats().Shed)
			})
		})
	}
}

func TestAnUnsentCallIsWithdrawnAndSaysSo(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
		g := newGate()
		_, c := pairOn(t, stack, msgr.Config{Dispatcher: g, ConnReceive: msgr.Throttle{Messages: 1}})
		require.NoError(t, c.Send(t.Context(), &msgr.Message{}))
		var callers sync.WaitGroup
		for i := range 300 {
			request := &msgr.Message{Type: msgr.MessageType(i % 2), Data: make([]byte, []int{0, 10, 5000, 100_000, 20}[i%5])}
			callers.Go(func() {
				if request.Type == 0 {
					assert.ErrorContains(t, callWith(t.Context(), c, request), "without a reply")
					return
				}
				err := callWith(within(t, time.Duration(1000+i*37%300)*time.Millisecond), c, request)
				assert.ErrorIs(t, err, context.DeadlineExceeded)
				assert.ErrorIs(t, err, msgr.ErrNotRun)
			})
		}
		time.Sleep(2 * time.Second)
		assert.Equal(t, 150, c.Stats().Calls)
		close(g.tokens)
		callers.Wait()
		require.Len(t, g.inbox, 151)
		for range 151 {
			assert.Zero(t, g.next(t).Type)
		}
	})
}

func TestAReplyWaitsOnlyAsLongAsItsCallLives(t *testing.T) {
	replied := make(chan error, 3)
	g := newGate()
	server := start(t, msgr.Config{ConnSend: msgr.Throttle{Messages: 1}, Policy: msgr.StatefulServer, Dispatcher: retaining(handler(func(ctx context.Context, m *msgr.Message) error {
		_ = g.Dispatch(ctx, m)
		replied <- m.Reply(context.Background(), &msgr.Message{})
		return nil
	}))})
	proxy := testproxy.Start(t, server.addr, testproxy.Config{})
	c := start(t, msgr.Config{Policy: msgr.LosslessClient}).connect(proxy.Addr().String())
	require.NoError(t, c.Ready(patient(t)))
	for range cap(replied) {
		callInBackground(within(t, time.Second), c)
		testenv.Receive(t, g.entered)
	}
	proxy.Down()
	close(g.tokens)
	for range cap(replied) {
		assert.NoError(t, testenv.Receive(t, replied))
	}
}

func TestAReplyToAFrozenPeerEndsWithItsContextAndLeavesItsMemoryAlone(t *testing.T) {
	for _, size := range []int{100 << 10, 300 << 10, 1 << 20} { // Some are copied, while there is room, and the rest lent.
		t.Run(strconv.Itoa(size), func(t *testing.T) {
			inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
				const calls = 40
				want, replied := pattern(size, 1), make(chan error, calls)
				startOn(t, stack, addrB, msgr.Config{ConnSend: msgr.Throttle{Bytes: 1 << 20}, Dispatcher: msgr.Concurrent(calls, handler(func(ctx context.Context, m *msgr.Message) error {
					time.Sleep(time.Second)
					ctx, cancel := context.WithTimeout(ctx, time.Second)
					defer cancel()
					block := bytes.Clone(want)
					err := m.Reply(ctx, &msgr.Message{Data: block})
					clear(block)
					replied <- err
					return err
				}))})
				frozen := msgrtest.NewFaulty(stack, msgrtest.Plan{})
				c := startOn(t, frozen, "", msgr.Config{}).connect(addrB)
				var callers sync.WaitGroup
				var answered atomic.Int32
				for range calls {
					callers.Go(func() {
						if reply, err := c.Call(t.Context(), &msgr.Message{}); err == nil {
							assert.True(t, bytes.Equal(want, reply.Data))
							answered.Add(1)
						}
					})
				}
				time.Sleep(time.Second / 2)
				frozen.Stall()
				var sent int32
				for range calls {
					if err := <-replied; err == nil {
						sent++
					} else {
						assert.ErrorIs(t, err, context.DeadlineExceeded)
					}
				}
				frozen.Resume()
				callers.Wait()
				assert.Less(t, sent, int32(calls), "some had to wait")
				assert.Equal(t, sent, answered.Load())
			})
		})
	}
}

// freezable is a stack's server whose loop can be stopped, as a frozen process's is.
func freezable(t *testing.T, stack msgr.Stack, d msgr.Dispatcher) (c *msgr.Conn, freeze func() (thaw func())) {
	const typeFreeze = 99
	frozen, thawed := make(chan struct{}), make(chan struct{})
	var mux msgr.Mux
	mux.Handle(0, d)
	mux.Handle(typeFreeze, msgr.Fast(handler(func(context.Context, *msgr.Message) error {
		frozen <- struct{}{}
		<-thawed
		return nil
	})))
	_, c = pairOn(t, stack, msgr.Config{Dispatcher: &mux, Policy: msgr.LosslessPeer, Loops: 1})
	return c, func() func() {
		require.NoError(t, c.Send(t.Context(), &msgr.Message{Type: typeFreeze}))
		testenv.Receive(t, frozen)
		return func() { thawed <- struct{}{} }
	}
}

func TestAFrozenPeerCannotKeepACallersMemory(t *testing.T) {
	eachStack(t, func(t *testing.T, stack msgr.Stack) {
		var poisoned atomic.Bool
		c, freeze := freezable(t, stack, msgr.Concurrent(4, handler(func(ctx context.Context, m *msgr.Message) error {
			if !bytes.Equal(m.Data, pattern(len(m.Data), 1)) {
				poisoned.Store(true)
			}
			return m.Reply(ctx, &msgr.Message{})
		})))
		for _, size := range []int{2 << 10, 100 << 10, 6 << 20} {
			for _, lend := range []bool{false, true} {
				require.NoError(t, callWith(patient(t), c, &msgr.Message{Data: pattern(size, 1)}), "so that the peer has promised room")
				memory, returned := pattern(size, 1), !lend
				request := &msgr.Message{Data: memory}
				if lend {
					request = &msgr.Message{Bufs: []chunkpool.Buf{chunkpool.Lend(memory, func() { returned = true })}}
				}
				thaw := freeze()
				bystander := inBackground(func() error { return callWith(patient(t), c, &msgr.Message{Data: pattern(size, 1)}) })
				assert.ErrorIs(t, callWith(within(t, 30*time.Millisecond), c, request), context.DeadlineExceeded)
				if lend {
					request.Bufs[0].Release()
				}
				assert.True(t, returned)
				clear(memory)
				thaw()
				require.NoError(t, testenv.Receive(t, bystander))
			}
		}
		require.NoError(t, callWith(patient(t), c, &msgr.Message{}))
		assert.False(t, poisoned.Load())
		assert.Zero(t, c.Stats().Faults)
	})
}

func TestAReplysDataLandsInTheCallersBuffer(t *testing.T) {
	eachStack(t, func(t *testing.T, stack msgr.Stack) {
		_, c := pairOn(t, stack, msgr.Config{Dispatcher: echo})
		for _, size := range []int{0, 1, 5000, 16 << 10, 70_000, 1500_000} {
			for _, front := range [][]byte{nil, []byte("front"), pattern(300_000, 3)} {
				pooled, err := c.Messenger().Pool().Get(size + 10)
				require.NoError(t, err)
				for _, into := range []chunkpool.Buf{pooled, chunkpool.Lend(make([]byte, size+10), nil)} {
					data := pattern(size, len(front))
					reply, err := c.Call(patient(t), &msgr.Message{Front: front, Data: data, Into: into})
					require.NoError(t, err)
					assert.True(t, bytes.Equal(front, reply.Front) && bytes.Equal(data, reply.Data) && bytes.Equal(data, into.Bytes()[:size]))
					reply.Release()
				}
				pooled.Release()
			}
		}
		_, err := c.Call(patient(t), &msgr.Message{Data: make([]byte, 1<<20), Into: chunkpool.Lend(make([]byte, 100), nil)})
		assert.ErrorIs(t, err, msgr.ErrTooLarge)
		assert.NotErrorIs(t, err, msgr.ErrNotRun)
	})
}

func TestLandingTakesNoMemoryAndEndsWithItsCall(t *testing.T) {
	const size = 4 << 20
	for _, front := range []string{"", "front", strings.Repeat("a front that is still arriving", 20_000)} {
		server := start(t, msgr.Config{Dispatcher: handler(func(ctx context.Context, m *msgr.Message) error {
			return m.Reply(ctx, &msgr.Message{Front: []byte(front), Data: bytes.Repeat([]byte{1}, size)})
		})})
		proxy := testproxy.Start(t, server.addr, testproxy.Config{Rate: 1 << 20})
		client := start(t, msgr.Config{})
		c, page := client.connect(proxy.Addr().String()), make([]byte, size)
		ctx, cancel := context.WithCancel(t.Context())
		done := inBackground(func() error {
			return callWith(ctx, c, &msgr.Message{Into: chunkpool.Lend(page, nil)})
		})
		eventually(t, func() bool { return server.Stats().MessagesSent > 0 })
		time.Sleep(100 * time.Millisecond)
		assert.Less(t, client.Stats().Pool.InUseBytes, size/2)

		cancel()
		require.ErrorIs(t, testenv.Receive(t, done), context.Canceled)
		clear(page)
		proxy.Set(testproxy.Config{})
		require.NoError(t, callWith(patient(t), c, &msgr.Message{}))
		assert.Equal(t, -1, bytes.IndexByte(page, 1), "it was written after its call had returned")
		assert.Zero(t, c.Stats().Faults)
	}
}

func TestACallThatWasNeverWrittenDidNotRun(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
		c := startOn(t, stack, "", msgr.Config{}).connect("127.0.0.1:1")
		for range 2 { // Before the conn's end, and after.
			err := callWith(t.Context(), c, &msgr.Message{Data: make([]byte, 1<<20)})
			assert.ErrorIs(t, err, msgr.ErrNotRun)
			assert.ErrorIs(t, err, msgr.CodeUnavailable)
		}

		server, c := pairOn(t, stack, msgr.Config{Dispatcher: newGate()})
		done := callInBackground(t.Context(), c)
		synctest.Wait()
		server.MarkDownAll()
		assert.NotErrorIs(t, <-done, msgr.ErrNotRun)
	})
}

func TestACallThatRanDoesNotInheritAnothersRefusal(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
		_, c := pairOn(t, stack, msgr.Config{Dispatcher: newGate()})
		ctx, cancel := context.WithCancelCause(t.Context())
		done := callInBackground(ctx, c)
		synctest.Wait()
		cancel(callWith(ctx, startOn(t, stack, "", msgr.Config{}).connect("127.0.0.1:1"), &msgr.Message{}))
		err := <-done
		assert.ErrorIs(t, err, context.Canceled)
		assert.NotErrorIs(t, err, msgr.ErrNotRun)
	})
}
