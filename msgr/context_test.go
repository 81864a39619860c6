package msgr_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/msgr"
)

// eachMark runs a test on virtual time for each place where a handler can run.
func eachMark(t *testing.T, test func(t *testing.T, stack msgr.Stack, mark func(msgr.Dispatcher) msgr.Dispatcher)) {
	for name, mark := range map[string]func(msgr.Dispatcher) msgr.Dispatcher{
		"plain":      func(d msgr.Dispatcher) msgr.Dispatcher { return d },
		"concurrent": func(d msgr.Dispatcher) msgr.Dispatcher { return msgr.Concurrent(4, d) },
		"fast":       msgr.Fast,
	} {
		t.Run(name, func(t *testing.T) {
			inVirtualTime(t, func(t *testing.T, stack msgr.Stack) { test(t, stack, mark) })
		})
	}
}

func TestEveryHandlerHasItsCallersDeadlineAndMetadata(t *testing.T) {
	eachMark(t, func(t *testing.T, stack msgr.Stack, mark func(msgr.Dispatcher) msgr.Dispatcher) {
		ctx := within(t, time.Minute)
		want, _ := ctx.Deadline()
		_, c := pairOn(t, stack, msgr.Config{Dispatcher: mark(handler(func(ctx context.Context, m *msgr.Message) error {
			got, _ := ctx.Deadline()
			assert.WithinDuration(t, want, got, time.Millisecond)
			return m.Reply(ctx, &msgr.Message{Front: []byte(strings.Join(msgr.MetadataFrom(ctx)["tenant"], ""))})
		}))})
		for _, md := range []msgr.Metadata{{"tenant": {"a"}}, nil} {
			reply, err := c.Call(ctx, &msgr.Message{Metadata: md})
			require.NoError(t, err)
			assert.Equal(t, strings.Join(md["tenant"], ""), string(reply.Front))
		}
	})
}

func TestOnlyACallsContextEndsWhenItsSenderGoes(t *testing.T) {
	eachMark(t, func(t *testing.T, stack msgr.Stack, mark func(msgr.Dispatcher) msgr.Dispatcher) {
		contexts, kept := make(chan context.Context, 2), make(keeper, 2)
		_, c := pairOn(t, stack, msgr.Config{Dispatcher: mark(handler(func(ctx context.Context, m *msgr.Message) error {
			contexts <- ctx
			return kept.Dispatch(ctx, m)
		}))})
		ctx, cancel := context.WithCancel(t.Context())
		require.NoError(t, c.Send(ctx, &msgr.Message{}))
		oneWay := <-contexts
		pending := callInBackground(ctx, c)
		ofCall := <-contexts
		require.NoError(t, ofCall.Err())

		cancel()
		require.ErrorIs(t, <-pending, context.Canceled)
		<-ofCall.Done()
		assert.NoError(t, oneWay.Err())
		kept.next(t).Release()
		kept.next(t).Release()
	})
}

// Each end's handler waits for goroutines that send to the other, whose queue is full of such messages.
func TestAHandlersHelpersSendAsTheHandlerDoes(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
		const each = 50
		var handled sync.WaitGroup
		handled.Add(2 * each)
		few := msgr.Throttle{Messages: 2}
		config := msgr.Config{Policy: msgr.LosslessPeer, ConnSend: few, ConnReceive: few, Dispatcher: handler(func(ctx context.Context, m *msgr.Message) error {
			if m.Type == 1 {
				return nil
			}
			defer handled.Done()
			err := <-inBackground(func() error { return m.Conn().Send(context.WithoutCancel(ctx), &msgr.Message{Type: 1}) })
			if err != nil {
				assert.ErrorIs(t, err, msgr.ErrQueueFull)
			}
			return nil
		})}
		a, b := startOn(t, stack, addrA, config), startOn(t, stack, addrB, config)
		there, back := sendMany(t, a.connect(addrB), each, msgr.Message{}), sendMany(t, b.connect(addrA), each, msgr.Message{})
		assert.NoError(t, errors.Join(<-there, <-back))
		handled.Wait()
	})
}
