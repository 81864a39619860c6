package msgr_test

import (
	"bytes"
	"context"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/msgr"
)

func TestEveryShapeOfMessageArrivesWhole(t *testing.T) {
	bothWays(t, func(t *testing.T, wrap func(msgr.Dispatcher) msgr.Dispatcher) {
		testenv.NoLeaks(t)
		got := newInbox()
		server := start(t, msgr.Config{Dispatcher: wrap(echo)})
		c := start(t, msgr.Config{Dispatcher: wrap(got)}).connect(server.addr)
		sizes := []int{0, 1, 1000, 5000, 70_000}
		for _, front := range sizes {
			for _, middle := range sizes {
				for _, data := range append(sizes, 1<<20) {
					sent := &msgr.Message{
						Type: 7, Version: 3, CompatVersion: 2, Priority: 100, TID: 99,
						Front: pattern(front, 1), Middle: pattern(middle, 2), Data: pattern(data, 3),
					}
					require.NoError(t, c.Send(patient(t), sent))
					require.True(t, assert.ObjectsAreEqual(sent, got.next(t)), "%d, %d and %d bytes", front, middle, data)
				}
			}
		}
	})
}

// A long payload is checksummed in stretches, which end anywhere in its segments
// and pieces. Pings, short messages and cuts must all wait for a frame's end.
func TestLongMessagesArriveWholeThroughCuts(t *testing.T) {
	rng, got := testenv.Rand(t), newInbox()
	server := start(t, msgr.Config{Dispatcher: got, Policy: msgr.StatefulServer})
	tap := startWiretap(t, server.addr)
	c := start(t, msgr.Config{Policy: msgr.LosslessClient}).connect(tap.addr)
	for i := range 12 {
		part := func() []byte { return pattern(rng.IntN(2)*rng.IntN(3<<20), rng.Int()) }
		want := &msgr.Message{Priority: 100, Front: part(), Middle: part(), Data: pattern(2<<20+rng.IntN(3), i)}
		sent := &msgr.Message{Priority: 100, Front: want.Front, Middle: want.Middle}
		for rest := want.Data; len(rest) > 0; {
			n := min(len(rest), 1+rng.IntN(1<<rng.IntN(22)))
			sent.Bufs, rest = append(sent.Bufs, chunkpool.Lend(rest[:n], nil)), rest[n:]
		}
		require.NoError(t, c.Send(patient(t), sent))
		require.NoError(t, c.Send(patient(t), &msgr.Message{Priority: 100, Type: 1}))
		if i%3 == 0 {
			tap.cut()
		}
		_, err := c.Ping(patient(t))
		require.NoError(t, err)
		require.True(t, assert.ObjectsAreEqual(want, got.next(t)))
		require.EqualValues(t, 1, got.next(t).Type)
	}
}

func TestAConnThatEndsWithinALongMessageLetsGoOfIt(t *testing.T) {
	// The first message fills the server's throttle, so it does not read the second.
	kept := make(chan *msgr.Message, 1)
	server := start(t, msgr.Config{Receive: msgr.Throttle{Messages: 1}, Dispatcher: msgr.DispatcherFunc(func(_ context.Context, m *msgr.Message) error {
		m.Retain()
		kept <- m
		return nil
	})})
	c := start(t, msgr.Config{}).connect(server.addr)
	require.NoError(t, c.Send(patient(t), &msgr.Message{}))
	defer testenv.Receive(t, kept).Release()

	returned := make(chan struct{})
	long := chunkpool.Lend(make([]byte, 60<<20), func() { close(returned) })
	require.NoError(t, c.Send(patient(t), &msgr.Message{Bufs: []chunkpool.Buf{long}}))
	long.Release()
	require.Eventually(t, func() bool { return c.Stats().MessagesSent == 2 }, testenv.Patience, time.Millisecond)
	c.MarkDown()
	testenv.Receive(t, returned)
}

func TestSendHasFinishedWithSlicesWhenItReturns(t *testing.T) {
	got := newInbox()
	server := start(t, msgr.Config{Dispatcher: got})
	c := start(t, msgr.Config{}).connect(server.addr)
	for _, size := range []int{10, 100_000} {
		data := pattern(size, 1)
		require.NoError(t, c.Send(patient(t), &msgr.Message{Data: data}))
		clear(data)
		assert.True(t, bytes.Equal(pattern(size, 1), got.next(t).Data))
	}
}

func TestBufsFollowDataAndLentMemoryComesBack(t *testing.T) {
	got := newInbox()
	server := start(t, msgr.Config{Dispatcher: got, Policy: msgr.StatefulServer})
	client := start(t, msgr.Config{Policy: msgr.LosslessClient})
	pooled, err := client.Pool().Get(50_000)
	require.NoError(t, err)
	copy(pooled.Bytes(), pattern(50_000, 1))
	returned := make(chan struct{})
	lent := chunkpool.Lend(pattern(300, 2), func() { close(returned) })

	m := &msgr.Message{Data: []byte("first"), Bufs: []chunkpool.Buf{pooled, {}, lent}}
	require.NoError(t, client.connect(server.addr).Send(patient(t), m))
	pooled.Release()
	lent.Release()

	want := append(append([]byte("first"), pattern(50_000, 1)...), pattern(300, 2)...)
	assert.True(t, bytes.Equal(want, got.next(t).Data))
	testenv.Receive(t, returned)
}

func TestBulkDataIsPageAlignedAndCanBePassedOnUncopied(t *testing.T) {
	bothWays(t, func(t *testing.T, wrap func(msgr.Dispatcher) msgr.Dispatcher) {
		server := start(t, msgr.Config{Dispatcher: wrap(msgr.DispatcherFunc(func(ctx context.Context, m *msgr.Message) error {
			data := m.DataBuf()
			defer data.Release()
			assert.Zero(t, uintptr(unsafe.Pointer(&m.Data[0]))%chunkpool.PageSize)
			assert.Same(t, &m.Data[0], &data.Bytes()[0])
			return m.Reply(ctx, &msgr.Message{Bufs: []chunkpool.Buf{data}})
		}))})
		c := start(t, msgr.Config{}).connect(server.addr)
		for _, front := range []int{0, 1, 4095, 4097} {
			reply, err := c.Call(patient(t), &msgr.Message{Front: pattern(front, 0), Data: pattern(16<<10, front)})
			require.NoError(t, err)
			assert.True(t, bytes.Equal(pattern(16<<10, front), reply.Data))
			reply.Release()
		}
	})
}

func TestRetainedMessagesOutliveTheMessengerAndSmallOnesPinNoChunk(t *testing.T) {
	bothWays(t, func(t *testing.T, wrap func(msgr.Dispatcher) msgr.Dispatcher) {
		testenv.NoLeaks(t)
		kept := make(chan *msgr.Message, 1000)
		server := start(t, msgr.Config{Pool: newPool(t, chunkpool.Config{}), Dispatcher: wrap(msgr.DispatcherFunc(func(_ context.Context, m *msgr.Message) error {
			m.Retain()
			kept <- m
			return nil
		}))})
		c := start(t, msgr.Config{}).connect(server.addr)
		sizes := append(make([]int, 0, 502), 5000, 100_000)
		for range 500 {
			sizes = append(sizes, 64)
		}
		var messages []*msgr.Message
		for i, size := range sizes {
			require.NoError(t, c.Send(patient(t), &msgr.Message{Front: []byte("f"), Data: pattern(size, i)}))
			messages = append(messages, testenv.Receive(t, kept))
		}
		require.NoError(t, server.Close())
		assert.Equal(t, 2, server.Pool().Stats().InUseChunks)
		for i, m := range messages {
			assert.Equal(t, "f", string(m.Front))
			assert.True(t, bytes.Equal(pattern(sizes[i], i), m.Data))
			m.Release()
		}
		assert.Panics(t, messages[0].Release)
	})
}

func TestOversizeMessagesAreRefusedAndTheConnGoesOn(t *testing.T) {
	server := start(t, msgr.Config{Dispatcher: echo, MaxMessageSize: 1000})
	c := start(t, msgr.Config{MaxMessageSize: 2000}).connect(server.addr)
	err := callWith(patient(t), c, &msgr.Message{Data: make([]byte, 1001)}) // The peer's limit is not known yet.
	require.ErrorIs(t, err, msgr.ErrTooLarge)
	require.ErrorIs(t, err, msgr.ErrNotRun)

	err = c.Send(patient(t), &msgr.Message{Data: make([]byte, 2001)})
	require.ErrorIs(t, err, msgr.ErrTooLarge)
	err = c.Send(patient(t), &msgr.Message{Data: make([]byte, 1001)})
	require.ErrorContains(t, err, "the peer's limit is 1000")

	reply, err := c.Call(patient(t), &msgr.Message{Data: make([]byte, 1000)})
	require.NoError(t, err)
	reply.Release()
}

func TestSendingToOneself(t *testing.T) {
	bothWays(t, func(t *testing.T, wrap func(msgr.Dispatcher) msgr.Dispatcher) {
		n := start(t, msgr.Config{Name: msgr.OSD(3), Dispatcher: wrap(echo)})
		self, err := n.Self()
		require.NoError(t, err)
		assert.Same(t, self, n.connect(n.addr))
		for _, size := range []int{0, 64, 5 << 20} {
			reply, err := self.Call(patient(t), &msgr.Message{Data: pattern(size, 1)})
			require.NoError(t, err)
			assert.True(t, bytes.Equal(pattern(size, 1), reply.Data))
			reply.Release()
		}
		assert.Equal(t, msgr.OSD(3), self.Peer().Name)
		assert.Equal(t, "self", self.Stats().Socket.Stack)
		assert.NoError(t, self.Close(patient(t)))
	})
}
