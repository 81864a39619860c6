package main

import (
	"context"
	"net/netip"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/bench"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp"
)

// A fault returns what a relay passes on in place of two requests.
type fault func(first, second *msgr.Message) []*msgr.Message

// relay passes one client's messages to a server and back, and applies a fault to
// the tenth and eleventh requests. It works above the checksums, as a bug in the
// messenger would.
func relay(t *testing.T, server string, apply fault) netip.AddrPort {
	var client, upstream atomic.Pointer[msgr.Conn]
	var requests int
	var held *msgr.Message
	m, err := msgr.New(tcp.Stack{}, msgr.Config{Dispatcher: msgr.DispatcherFunc(func(ctx context.Context, in *msgr.Message) error {
		out := []*msgr.Message{{Type: in.Type, TID: in.TID, Front: in.Front, Data: slices.Clone(in.Data)}}
		if in.Conn() == upstream.Load() {
			return client.Load().Send(ctx, out[0])
		}
		if client.Store(in.Conn()); len(in.Data) > 0 {
			switch requests++; requests {
			case 10:
				held, out = out[0], nil
			case 11:
				out = apply(held, out[0])
			}
		}
		for _, message := range out {
			if err := upstream.Load().Send(ctx, message); err != nil {
				return err
			}
		}
		return nil
	})})
	require.NoError(t, err)
	t.Cleanup(func() { m.Close() })
	conn, err := m.Connect(server)
	require.NoError(t, err)
	upstream.Store(conn)
	addr, err := m.Listen("127.0.0.1:0")
	require.NoError(t, err)
	return addr
}

func TestVerifyFailsOnEachKindOfFault(t *testing.T) {
	t.Parallel()
	_, addrs := serve(t, "")
	for want, apply := range map[bench.Faults]fault{
		{Lost: 1}:       func(_, b *msgr.Message) []*msgr.Message { return []*msgr.Message{b} },
		{Duplicated: 1}: func(a, b *msgr.Message) []*msgr.Message { return []*msgr.Message{a, a, b} },
		{Reordered: 1}:  func(a, b *msgr.Message) []*msgr.Message { return []*msgr.Message{b, a} },
		{Corrupt: 1}:    func(a, b *msgr.Message) []*msgr.Message { a.Data[33] ^= 4; return []*msgr.Message{a, b} },
	} {
		p := start(t, "run --connect %s --verify --window 4 --count 50 --warmup 0 --json", relay(t, addrs[0], apply)).exits(1)
		assert.Equal(t, &want, p.results()[0].Faults)
		p.says(want.Summary())
	}
}
