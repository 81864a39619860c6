package msgr_test

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/msgr"
)

// inProgress returns a line for each of a node's oldest calls.
func inProgress(t *testing.T, n *node, limit int) (lines []string, total int) {
	calls, total, err := n.OldestCalls(t.Context(), limit)
	require.NoError(t, err)
	for _, k := range calls {
		line := fmt.Sprintf("type %d %s for %v", k.Type, k.State, k.Age.Round(time.Second/10))
		if k.Left != 0 {
			line += fmt.Sprintf(", %v left", k.Left.Round(time.Second/10))
		}
		if k.Stream {
			line += ", a stream"
		}
		if k.Abandoned {
			line += ", abandoned"
		}
		lines = append(lines, line)
	}
	return lines, total
}

func TestBothEndsListTheirOldestCalls(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
		proceed, retained := make(chan struct{}), make(chan *msgr.Message, 1)
		wait := handler(func(context.Context, *msgr.Message) error {
			<-proceed
			return nil
		})
		var mux msgr.Mux
		mux.Handle(1, wait)
		mux.Handle(2, msgr.Concurrent(1, wait))
		mux.Handle(3, msgr.Fast(handler(func(_ context.Context, m *msgr.Message) error {
			m.Retain()
			retained <- m
			return nil
		})))
		server := startOn(t, stack, "127.0.0.1:0", msgr.Config{Name: msgr.OSD(1), Dispatcher: &mux, Loops: 2})
		client := startOn(t, stack, "", msgr.Config{Loops: 2})
		c := client.connect(server.addr)

		var callers sync.WaitGroup
		call := func(messageType msgr.MessageType, timeout time.Duration) {
			callers.Go(func() {
				ctx, cancel := context.WithTimeout(t.Context(), timeout)
				defer cancel()
				_ = callCode(ctx, c, messageType)
			})
			time.Sleep(time.Second)
		}
		call(1, 2*time.Second)
		call(1, time.Minute)
		stream, err := c.OpenStream(t.Context(), &msgr.Message{Type: 2})
		require.NoError(t, err)
		defer stream.Close()
		require.NoError(t, c.Send(t.Context(), &msgr.Message{Type: 1}), "it is no call")
		time.Sleep(time.Second)
		call(2, time.Minute)
		call(3, time.Minute)

		lines, _ := inProgress(t, server, 10)
		assert.Equal(t, []string{
			"type 1 running for 5s, -3s left, abandoned", "type 1 queued for 4s, 56s left", "type 2 running for 3s, a stream",
			"type 2 queued for 2s, 58s left", "type 3 retained for 1s, 59s left",
		}, lines)
		lines, total := inProgress(t, client, 2)
		assert.Equal(t, []string{"type 1 sent for 4s, 56s left", "type 2 sent for 3s, a stream"}, lines)
		assert.Equal(t, 4, total)

		ours, _, _ := client.OldestCalls(t.Context(), 1)
		theirs, _, _ := server.OldestCalls(t.Context(), 2)
		assert.Equal(t, ours[0].TID, theirs[1].TID)
		assert.True(t, ours[0].Ours && !theirs[1].Ours)
		assert.Equal(t, []any{c.ID(), server.addr, msgr.OSD(1)}, []any{ours[0].Conn, ours[0].Peer, ours[0].PeerName})

		m := <-retained
		m.Fail(msgr.CodeAborted)
		close(proceed)
		callers.Wait()
		synctest.Wait()
		lines, _ = inProgress(t, server, 10)
		assert.Equal(t, []string{"type 3 answered for 1s, 59s left"}, lines)
		m.Release()
		for _, n := range []*node{server, client} {
			_, total = inProgress(t, n, 10)
			assert.Zero(t, total)
		}
	})
}

func TestCallsThatCannotLeaveAreListed(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
		client := startOn(t, stack, "", msgr.Config{Policy: msgr.LosslessClient, ConnSend: msgr.Throttle{Messages: 1}})
		c := client.connect("127.0.0.1:9") // Nothing listens on this stack.
		ctx, cancel := context.WithCancel(t.Context())
		first, cancelFirst := context.WithCancel(ctx)
		var callers sync.WaitGroup
		for i, ctx := range []context.Context{first, ctx} {
			callers.Go(func() { _ = callCode(ctx, c, msgr.MessageType(i)) })
			time.Sleep(time.Second)
		}
		lines, _ := inProgress(t, client, 10)
		assert.Equal(t, []string{"type 0 unsent for 2s", "type 1 unsent for 1s"}, lines)

		cancelFirst()
		time.Sleep(time.Second)
		lines, _ = inProgress(t, client, 10)
		assert.Equal(t, []string{"type 1 unsent for 2s"}, lines)

		cancel()
		callers.Wait()
		_, total := inProgress(t, client, 10)
		assert.Zero(t, total)
	})
}

func TestListingDoesNotDisturbCalls(t *testing.T) {
	const callers = 8
	eachStack(t, func(t *testing.T, stack msgr.Stack) {
		server := startOn(t, stack, "127.0.0.1:0", msgr.Config{Dispatcher: msgr.Concurrent(2, acknowledge), Loops: 2})
		client := startOn(t, stack, "", msgr.Config{Loops: 2})
		c := client.connect(server.addr)
		var running sync.WaitGroup
		for range callers {
			running.Go(func() {
				for range 50 {
					assert.Equal(t, msgr.CodeOK, callCode(patient(t), c, 1))
					for _, n := range []*node{client, server} {
						calls, _, err := n.OldestCalls(patient(t), callers)
						assert.NoError(t, err)
						for _, k := range calls {
							assert.EqualValues(t, 1, k.Type)
						}
					}
				}
			})
		}
		running.Wait()
	})
}
