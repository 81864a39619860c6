package msgr_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/msgr"
)

func failing(err error) msgr.Dispatcher {
	return handler(func(context.Context, *msgr.Message) error { return err })
}

func TestAHandlersCodeReachesItsCaller(t *testing.T) {
	var mux msgr.Mux
	c := start(t, msgr.Config{}).connect(start(t, msgr.Config{Dispatcher: &mux}).addr)
	fail := func(err error) error {
		mux.Handle(0, failing(err))
		return callWith(patient(t), c, &msgr.Message{})
	}
	for code := msgr.CodeCanceled; code <= msgr.CodeUnauthenticated; code++ {
		err := fail(fmt.Errorf("chunk 7: %w", code))
		assert.ErrorIs(t, err, code)
		assert.Equal(t, code, msgr.CodeOf(err))
		assert.NotErrorIs(t, err, msgr.ErrNotRun)
		assert.NotErrorIs(t, err, msgr.ErrUnhandled)
		var remote *msgr.RemoteError
		require.ErrorAs(t, err, &remote)
		assert.Equal(t, "chunk 7: "+code.String(), remote.Text)
	}
	assert.Equal(t, msgr.CodeUnknown, msgr.CodeOf(fail(errors.New("plain"))))
	assert.Equal(t, msgr.CodeUnknown, msgr.CodeOf(fail(msgr.CodeOK)))

	_, missing := os.Open("/no/such/chunk")
	assert.ErrorIs(t, fail(missing), fs.ErrNotExist)

	sent := &msgr.Error{Code: msgr.CodeAborted, Text: "stale", Details: pattern(msgr.MaxDetails, 0), Metadata: msgr.Metadata{"leader": {"osd.2"}}}
	var got *msgr.Error
	require.ErrorAs(t, fail(sent), &got)
	assert.Equal(t, sent, got)

	err := fail(&msgr.Error{Code: msgr.CodeAborted, Details: make([]byte, msgr.MaxDetails+1)})
	assert.ErrorIs(t, err, msgr.CodeInternal)
	assert.ErrorContains(t, err, "too large")
}

func TestARetainedCallCanBeFailed(t *testing.T) {
	k := make(keeper, 1)
	c := start(t, msgr.Config{}).connect(start(t, msgr.Config{Dispatcher: msgr.Fast(k)}).addr)
	done := callInBackground(patient(t), c)
	m := k.next(t)
	m.Fail(msgr.CodeDataLoss)
	assert.ErrorIs(t, <-done, msgr.CodeDataLoss)
	m.Release()
}

func TestAReplicasRefusalIsNotThePrimarys(t *testing.T) {
	replica := start(t, msgr.Config{})
	primary := start(t, msgr.Config{Dispatcher: handler(func(ctx context.Context, m *msgr.Message) error {
		to, _ := m.Conn().Messenger().Connect(string(m.Front))
		return fmt.Errorf("replicate: %w", callWith(ctx, to, &msgr.Message{}))
	})})
	client := start(t, msgr.Config{})

	err := callWith(patient(t), client.connect(replica.addr), &msgr.Message{})
	assert.ErrorIs(t, err, msgr.ErrNotRun)
	assert.ErrorIs(t, err, msgr.CodeUnimplemented)

	_, err = call(patient(t), client.connect(primary.addr), 0, replica.addr)
	assert.ErrorIs(t, err, msgr.CodeInternal)
	assert.NotErrorIs(t, err, msgr.ErrUnhandled)
	assert.NotErrorIs(t, err, msgr.ErrNotRun)

	require.NoError(t, replica.Close())
	_, err = call(patient(t), client.connect(primary.addr), 0, replica.addr)
	assert.ErrorIs(t, err, msgr.CodeUnavailable)
	assert.NotErrorIs(t, err, msgr.ErrNotRun)
}

func TestMetadataTravelsOneHopEachWay(t *testing.T) {
	md := msgr.Metadata{"trace": {"a", "", "\x00\xff"}, "": {"no key"}}
	for _, wrap := range []func(msgr.Dispatcher) msgr.Dispatcher{msgr.Fast, retaining, func(d msgr.Dispatcher) msgr.Dispatcher {
		return msgr.Concurrent(1, handler(func(ctx context.Context, m *msgr.Message) error {
			assert.Equal(t, m.Metadata, msgr.MetadataFrom(ctx))
			return d.Dispatch(ctx, m)
		}))
	}} {
		c := start(t, msgr.Config{}).connect(start(t, msgr.Config{Dispatcher: wrap(handler(func(ctx context.Context, m *msgr.Message) error {
			if m.Type == 1 {
				return m.Reply(ctx, m)
			}
			return m.Reply(ctx, &msgr.Message{Front: m.Front, Data: m.Data, Metadata: m.Metadata})
		}))}).addr)
		for _, size := range []int{0, 10, 3000, 1 << 20} {
			request := &msgr.Message{Front: pattern(size, 1), Data: pattern(size, 2), Metadata: md}
			for _, want := range []msgr.Metadata{md, nil} {
				reply, err := c.Call(patient(t), request)
				require.NoError(t, err)
				assert.Equal(t, want, reply.Metadata)
				assert.Equal(t, clone(request).Front, clone(reply).Front)
				assert.Equal(t, clone(request).Data, clone(reply).Data)
				reply.Release()
				request.Type++
			}
		}
		for _, tooMuch := range []msgr.Metadata{{"k": {strings.Repeat("x", msgr.MaxMetadata)}}, {"k": make([]string, msgr.MaxMetadataValues+1)}} {
			err := callWith(patient(t), c, &msgr.Message{Metadata: tooMuch})
			assert.ErrorIs(t, err, msgr.ErrTooLarge)
			assert.ErrorIs(t, err, msgr.ErrNotRun)
		}
		assert.ErrorContains(t, c.Send(patient(t), &msgr.Message{Metadata: md}), "only calls")
	}
}

func TestCallMiddlewareSeesEveryCallAndStream(t *testing.T) {
	sign := func(m *msgr.Message) { m.Metadata = msgr.Metadata{"token": {"t"}} }
	server := start(t, msgr.Config{Dispatcher: handler(func(ctx context.Context, m *msgr.Message) error {
		return m.Reply(ctx, &msgr.Message{Front: []byte(m.Metadata.Get("token"))})
	})})
	c := start(t, msgr.Config{
		WrapCall: func(next msgr.CallFunc) msgr.CallFunc {
			return func(ctx context.Context, c *msgr.Conn, m *msgr.Message) (*msgr.Message, error) {
				sign(m)
				return next(ctx, c, m)
			}
		},
		WrapOpen: func(next msgr.OpenFunc) msgr.OpenFunc {
			return func(ctx context.Context, c *msgr.Conn, m *msgr.Message) (*msgr.Stream, error) {
				sign(m)
				return next(ctx, c, m)
			}
		},
	}).connect(server.addr)
	request := &msgr.Message{}
	for _, call := range []func() (*msgr.Message, error){
		func() (*msgr.Message, error) { return c.Call(patient(t), request) },
		openStream(t, c, request).Finish,
	} {
		reply, err := call()
		require.NoError(t, err)
		assert.Equal(t, "t", string(reply.Front))
		reply.Release()
	}
	assert.Nil(t, request.Metadata)
}

func TestWhatCephCannotDoIsRefusedWithTheReason(t *testing.T) {
	server := start(t, msgr.Config{Dispatcher: echo})
	server.SpeakAsCeph()
	c := start(t, msgr.Config{}).connect(server.addr)

	_, streamErr := openStream(t, c, &msgr.Message{}).Finish()
	for _, err := range []error{streamErr, callWith(patient(t), c, &msgr.Message{Metadata: msgr.Metadata{"k": {"v"}}, Data: make([]byte, 1<<20)})} {
		assert.ErrorIs(t, err, msgr.ErrIncompatible)
		assert.ErrorIs(t, err, msgr.ErrNotRun)
		assert.ErrorIs(t, err, msgr.CodeUnimplemented)
	}
	mustEcho(t, c, "a plain call")
}
