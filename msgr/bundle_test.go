package msgr_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/internal/testproxy"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// burst sends messages from the conn's loop, so that none leaves before the last.
func burst(t *testing.T, config msgr.Config, addr string, messages []*msgr.Message) (*node, *msgr.Conn) {
	conns, sent := make(chan *msgr.Conn, 1), make(chan struct{})
	config.Loops = 1
	config.Dispatcher = msgr.Fast(msgr.DispatcherFunc(func(ctx context.Context, _ *msgr.Message) error {
		defer close(sent)
		c := <-conns
		for _, m := range messages {
			assert.NoError(t, c.Send(ctx, m))
		}
		return nil
	}))
	client := start(t, config)
	c := client.connect(addr)
	require.NoError(t, c.Ready(patient(t)))
	conns <- c
	self, err := client.Self()
	require.NoError(t, err)
	require.NoError(t, self.Send(patient(t), &msgr.Message{}))
	testenv.Receive(t, sent)
	return client, c
}

func numbered(n, size int) (messages []*msgr.Message) {
	for i := range n {
		messages = append(messages, &msgr.Message{Priority: msgr.PriorityDefault, TID: msgr.TID(i), Data: pattern(size, i)})
	}
	return messages
}

func TestSmallMessagesShareAFrame(t *testing.T) {
	for name, tc := range map[string]struct {
		server  msgr.Config
		framing int
	}{
		"by default":           {msgr.Config{}, wire.RecordHeaderSize},
		"unless they are bulk": {msgr.Config{BulkSize: 64}, 90},
	} {
		t.Run(name, func(t *testing.T) {
			const n, size, handshake = 1000, 64, 2000
			got := newInbox()
			tc.server.Dispatcher = msgr.Fast(got)
			tap := startWiretap(t, start(t, tc.server).addr)
			messages := numbered(n, size)
			burst(t, msgr.Config{}, tap.addr, messages)
			for _, want := range messages {
				require.Equal(t, want, got.next(t))
			}
			streams := tap.recordings()
			assert.InDelta(t, n*(size+tc.framing), max(len(streams[0]), len(streams[1])), handshake)
		})
	}
}

func TestBundledMessagesOfEveryShapeArriveWholeWhoeverKeepsThem(t *testing.T) {
	rng := testenv.Rand(t)
	var messages, want []*msgr.Message
	for i := range 3000 {
		part := func() []byte { return pattern(rng.IntN(3)*rng.IntN(200), rng.Int()) }
		m := &msgr.Message{
			Type: msgr.MessageType(rng.IntN(20) / 19), Version: uint16(rng.Uint32()), CompatVersion: uint16(rng.Uint32()),
			Priority: msgr.PriorityLow, TID: msgr.TID(i), Front: part(), Middle: part(), Data: part(),
		}
		messages, want = append(messages, m), append(want, clone(m))
		if half := len(m.Data) / 2; rng.IntN(4) == 0 {
			m.Data, m.Bufs = m.Data[:half], []chunkpool.Buf{chunkpool.Lend(m.Data[half:], nil)}
		}
	}
	got := [2]inbox{newInbox(), newInbox()}
	var mux msgr.Mux
	mux.Handle(1, got[1])
	mux.Handle(0, msgr.Fast(msgr.DispatcherFunc(func(_ context.Context, m *msgr.Message) error {
		if m.TID%7 != 0 {
			got[0] <- clone(m)
			return nil
		}
		m.Retain()
		got[0] <- m
		return nil
	})))
	server := start(t, msgr.Config{Pool: newPool(t, chunkpool.Config{}), Dispatcher: &mux})
	burst(t, msgr.Config{}, server.addr, messages)
	for _, w := range want {
		m := got[w.Type].next(t)
		require.Equal(t, w, clone(m))
		if w.Type == 0 && w.TID%7 == 0 {
			m.Release()
		}
	}
}

// A receiver may keep a whole window before it releases any of it.
func TestABundleIsCutToFitTheWindow(t *testing.T) {
	const window = 7
	kept := make(chan *msgr.Message, window)
	server := start(t, msgr.Config{
		ConnReceive: msgr.Throttle{Messages: window},
		Dispatcher: msgr.Fast(msgr.DispatcherFunc(func(_ context.Context, m *msgr.Message) error {
			m.Retain()
			kept <- m
			return nil
		})),
	})
	messages := numbered(20*window, 10)
	burst(t, msgr.Config{}, server.addr, messages)
	for len(messages) > 0 {
		var held []*msgr.Message
		for ; len(held) < window; messages = messages[1:] {
			held = append(held, testenv.Receive(t, kept))
			require.Equal(t, messages[0], clone(held[len(held)-1]))
		}
		for _, m := range held {
			m.Release()
		}
	}
}

func TestAThrottleStopsWithinABundleAndTheRestIsGivenUp(t *testing.T) {
	const n, taken = 50, 33 + 5 // The standing room, the budget, and one too many.
	kept := make(chan *msgr.Message, n)
	server := start(t, msgr.Config{
		Policy: msgr.StatefulServer, Receive: msgr.Throttle{Messages: 5},
		Dispatcher: msgr.Fast(msgr.DispatcherFunc(func(_ context.Context, m *msgr.Message) error {
			if m.TID < taken {
				m.Retain()
				kept <- m
			}
			return nil
		})),
	})
	server.SpeakAsCeph()
	messages := numbered(n, 10)
	client, c := burst(t, msgr.Config{Policy: msgr.LosslessClient}, server.addr, messages)
	require.Eventually(t, func() bool { return c.Stats().AwaitingAck == n-taken }, testenv.Patience, time.Millisecond)
	c.MarkDown()
	assert.Equal(t, messages[taken:], clones(client.await(msgr.EventReset).Unacked))
	require.Len(t, kept, taken)
	for range taken {
		(<-kept).Release()
	}
}

func clones(messages []*msgr.Message) (all []*msgr.Message) {
	for _, m := range messages {
		all = append(all, clone(m))
	}
	return all
}

func TestMessagesGetThroughSocketsThatNeverLastAWholeBundle(t *testing.T) {
	got := newInbox()
	server := start(t, msgr.Config{Dispatcher: msgr.Fast(got), Policy: msgr.StatefulServer})
	proxy := testproxy.Start(t, server.addr, testproxy.Config{CutEvery: 2500, Seed: testenv.Rand(t).Uint64()})
	messages := numbered(300, 64)
	burst(t, msgr.Config{Policy: msgr.LosslessClient, MinBackoff: 1, MaxBackoff: time.Millisecond}, proxy.Addr().String(), messages)
	for _, want := range messages {
		require.Equal(t, want, got.next(t))
	}
}
