package msgr_test

import (
	"bytes"
	"context"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/msgrtest"
)

// A hungDisk is a handler that heeds no context, and answers once the channel is closed.
type hungDisk chan struct{}

func (d hungDisk) Dispatch(ctx context.Context, m *msgr.Message) error {
	<-d
	return acknowledge(ctx, m)
}

// callMany makes calls at once, and returns their errors.
func callMany(ctx context.Context, c *msgr.Conn, n int, m *msgr.Message) []error {
	errs := make([]error, n)
	var callers sync.WaitGroup
	for i := range errs {
		callers.Go(func() { errs[i] = callWith(ctx, c, m) })
	}
	callers.Wait()
	return errs
}

func TestCallsThatTimeOutBehindAHungDiskHoldNothing(t *testing.T) {
	for name, callerFreezes := range map[string]bool{"the caller says so": false, "by the server's own clock": true} {
		t.Run(name, func(t *testing.T) {
			inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
				const slots, size = 2, 64 << 10
				disk := make(hungDisk)
				defer close(disk)
				var mux msgr.Mux
				mux.Handle(0, msgr.Concurrent(slots, echo))
				mux.Handle(1, msgr.Concurrent(slots, disk))
				faulty := msgrtest.NewFaulty(stack, msgrtest.Plan{})
				server := startOn(t, faulty, addrB, msgr.Config{Dispatcher: &mux, ConnReceive: msgr.Throttle{Bytes: 16 * size}})
				c := startOn(t, stack, "", msgr.Config{}).connect(addrB)
				if callerFreezes {
					time.AfterFunc(time.Second/2, faulty.Stall)
				}
				for _, err := range callMany(within(t, time.Second), c, 40, &msgr.Message{Type: 1, Data: make([]byte, size)}) {
					require.Error(t, err)
				}
				time.Sleep(10 * time.Millisecond)
				assert.Equal(t, msgr.Throttle{Bytes: slots * size, Messages: slots}, server.Stats().ReceiveQueue)
				assert.Zero(t, c.Stats().SendQueue)
				assert.Zero(t, c.Stats().Calls)

				faulty.Resume()
				assert.NoError(t, callWith(within(t, time.Second), c, &msgr.Message{Data: make([]byte, 8*size)}))
				// The room of those that are shed may let in others, which are refused just as they are withdrawn.
				assert.LessOrEqual(t, c.Stats().LateReplies, server.Stats().Refused, "nobody is sent an error for a call that they gave up")
			})
		})
	}
}

func TestCallsThatTimeOutBehindALongReplyLeaveTheSessionAlone(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
		few, frozen := msgr.Throttle{Messages: 8}, msgrtest.NewFaulty(stack, msgrtest.Plan{})
		server := startOn(t, stack, addrB, msgr.Config{Policy: msgr.StatefulServer, ConnSend: few, Dispatcher: msgr.Concurrent(4, echo)})
		c := startOn(t, frozen, "", msgr.Config{Policy: msgr.LosslessClient}).connect(addrB)
		mustEcho(t, c, "hello")
		frozen.Stall()
		long := inBackground(func() error { return callWith(t.Context(), c, &msgr.Message{Data: make([]byte, 10_000)}) })
		for range 10 {
			callMany(within(t, 100*time.Millisecond), c, 100, &msgr.Message{})
		}
		frozen.Resume()
		require.NoError(t, <-long)
		mustEcho(t, c, "still here")
		assert.Zero(t, server.Stats().Faults+c.Stats().RemoteResets)
	})
}

func TestRepliesNeedNotBeReleased(t *testing.T) {
	eachStack(t, func(t *testing.T, stack msgr.Stack) {
		server := startOn(t, stack, "127.0.0.1:0", msgr.Config{Dispatcher: msgr.Concurrent(4, echo)})
		client := startOn(t, stack, "", msgr.Config{Pool: smallPool(t)})
		c, want := client.connect(server.addr), pattern(1<<20, 1)
		first, err := c.Call(patient(t), &msgr.Message{Data: want})
		require.NoError(t, err)
		kept := first.Data
		for i := range 24 {
			_, err := c.Call(patient(t), &msgr.Message{Data: pattern(1<<20, i+2)})
			require.NoError(t, err)
		}
		runtime.GC()
		require.NoError(t, client.Close())
		assert.True(t, bytes.Equal(want, kept))
	})
}

func TestAKeptMessagePinsOnlyItself(t *testing.T) {
	const kept, between = 200, 100
	keep := make(keeper, kept)
	var mux msgr.Mux
	mux.Handle(0, handler(func(context.Context, *msgr.Message) error { return nil }))
	mux.Handle(1, keep)
	c := start(t, msgr.Config{}).connect(start(t, msgr.Config{Dispatcher: &mux, Pool: newPool(t, chunkpool.Config{})}).addr)
	for range kept {
		require.NoError(t, <-sendMany(t, c, between, msgr.Message{Data: make([]byte, 64)}))
		require.NoError(t, c.Send(patient(t), &msgr.Message{Type: 1, Data: make([]byte, 64)}))
	}
	eventually(t, func() bool { return len(keep) == kept })
	var before, after runtime.MemStats
	runtime.GC()
	runtime.GC()
	runtime.ReadMemStats(&before)
	for range kept {
		keep.next(t).Release()
	}
	_, err := c.Ping(patient(t)) // The loop then forgets them.
	require.NoError(t, err)
	runtime.GC()
	runtime.ReadMemStats(&after)
	assert.Less(t, int(before.HeapAlloc)-int(after.HeapAlloc), kept*between*64)
}
