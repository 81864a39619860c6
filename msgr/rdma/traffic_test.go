//go:build linux

package rdma_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"net/netip"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv/softroce"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma"
)

// A traffic is a client that sends numbered messages, and a server that checks
// that each arrives once, whole and in order.
type traffic struct {
	t              *testing.T
	client, server *msgr.Messenger
	addr           netip.AddrPort
	pattern        []byte // message n carries a part of it that depends on n
	sizes          []int  // taken in turn

	sent     uint64
	received atomic.Uint64
	slow     atomic.Bool // holds up the server's loop, and so its reposting of receives
	resets   chan error  // of the client's conns
}

// startTraffic fails the test if, at its end, anything is left on the device.
func startTraffic(t *testing.T, device softroce.Device, stack msgr.Stack, config msgr.Config, sizes ...int) *traffic {
	before := device.Resources(t)
	t.Cleanup(func() { assert.Equal(t, before, device.Resources(t)) })
	return startTrafficAt(t, device.AnyPort(), stack, config, sizes...)
}

func startTrafficAt(t *testing.T, addr string, stack msgr.Stack, config msgr.Config, sizes ...int) *traffic {
	tr := &traffic{t: t, sizes: sizes, resets: make(chan error, 1)}
	seed := make([]byte, 4099)
	for i, random := 0, testenv.Rand(t); i < len(seed); i++ {
		seed[i] = byte(random.Uint32())
	}
	tr.pattern = bytes.Repeat(seed, slices.Max(sizes)/len(seed)+2)

	config.Loop.MaxSpin = -1 // On an emulated processor, spinning starves the device.
	config.Liveness, config.HandshakeTimeout = 2*testenv.Patience, testenv.Patience
	server, client := config, config
	server.Dispatcher = msgr.Fast(msgr.DispatcherFunc(tr.check))
	if client.Policy == msgr.LosslessClient {
		server.Policy = msgr.StatefulServer
	}
	client.OnEvent = func(e msgr.Event) {
		if e.Kind == msgr.EventReset || e.Kind == msgr.EventRemoteReset {
			select {
			case tr.resets <- e.Err:
			default:
			}
		}
	}
	tr.server, tr.client = newMessenger(t, stack, server), newMessenger(t, stack, client)
	var err error
	tr.addr, err = tr.server.Listen(addr)
	require.NoError(t, err)
	return tr
}

// newMessenger returns a messenger that must end with every chunk returned.
func newMessenger(t *testing.T, stack msgr.Stack, config msgr.Config) *msgr.Messenger {
	var err error
	config.Pool, err = chunkpool.New(chunkpool.Config{})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, config.Pool.Close()) })
	config.Insecure = true
	m, err := msgr.New(stack, config)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, m.Close()) })
	return m
}

func (tr *traffic) data(n uint64) []byte {
	return tr.pattern[n%4099:][:tr.sizes[n%uint64(len(tr.sizes))]]
}

// check answers a call with its own data, and checks any other message.
func (tr *traffic) check(ctx context.Context, m *msgr.Message) error {
	if m.IsCall() {
		return m.Reply(ctx, &msgr.Message{Data: m.Data})
	}
	if tr.slow.Load() {
		time.Sleep(2 * time.Millisecond)
	}
	want := tr.received.Load()
	if got := binary.LittleEndian.Uint64(m.Front); got != want || !bytes.Equal(m.Data, tr.data(want)) {
		tr.t.Errorf("message %d is wrong: it is numbered %d and has %d bytes", want, got, len(m.Data))
	}
	tr.received.Add(1)
	return nil
}

func patient(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 3*testenv.Patience)
	t.Cleanup(cancel)
	return ctx
}

func (tr *traffic) connect() *msgr.Conn {
	conn, err := tr.client.ConnectNew(tr.addr.String())
	require.NoError(tr.t, err)
	return conn
}

// sendUntil sends messages until done says so, and waits for them to arrive.
func (tr *traffic) sendUntil(conn *msgr.Conn, done func() bool) {
	ctx := patient(tr.t)
	for ; !done(); tr.sent++ {
		require.NoError(tr.t, conn.Send(ctx, &msgr.Message{Front: binary.LittleEndian.AppendUint64(nil, tr.sent), Data: tr.data(tr.sent)}))
	}
	tr.call(ctx, conn, 0)
	require.Equal(tr.t, tr.sent, tr.received.Load())
}

func (tr *traffic) send(conn *msgr.Conn, count uint64) {
	end := tr.sent + count
	tr.sendUntil(conn, func() bool { return tr.sent == end })
}

// call has the data of message n echoed. Any goroutine may use it.
func (tr *traffic) call(ctx context.Context, conn *msgr.Conn, n uint64) {
	data := tr.data(n)
	reply, err := conn.Call(ctx, &msgr.Message{Data: data[:min(len(data), 64<<10)]})
	if assert.NoError(tr.t, err) {
		assert.True(tr.t, len(reply.Data) > 0 && bytes.HasPrefix(data, reply.Data))
		reply.Release()
	}
}

func stats(m *msgr.Messenger) rdma.Stats { return rdma.Networks(m.Network())[0].Stats() }

// awaitNoSockets waits until neither end has a queue pair.
func (tr *traffic) awaitNoSockets() {
	require.Eventually(tr.t, func() bool { return stats(tr.client).Sockets+stats(tr.server).Sockets == 0 }, testenv.Patience, 10*time.Millisecond)
}
