package peers_test

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/peers"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp"
)

// startEchoes returns a set of daemons that do as little as they can, and the open conn to each.
func startEchoes(tb testing.TB, stack msgr.Stack, n int) (set *peers.Set, ids []string, conns []*msgr.Conn) {
	launch := func(config msgr.Config) *msgr.Messenger {
		m, err := msgr.New(stack, config)
		require.NoError(tb, err)
		tb.Cleanup(func() { assert.NoError(tb, m.Close()) })
		return m
	}
	echo := msgr.Fast(msgr.DispatcherFunc(func(ctx context.Context, m *msgr.Message) error { return m.Reply(ctx, m) }))
	client, members := launch(msgr.Config{}), map[string]peers.Peer{}
	for i := range n {
		addr := listen(tb, launch(msgr.Config{Dispatcher: echo}), "127.0.0.1:0")
		conn, err := client.Reach(patient(tb), addr)
		require.NoError(tb, err)
		members[fmt.Sprint("osd.", i)], conns = peers.Peer{Addr: addr}, append(conns, conn)
	}
	set = peers.New(client, peers.Config{})
	set.Update(members)
	_, err := set.Quorum(patient(tb), set.IDs(), n, same(nil))
	require.NoError(tb, err)
	return set, set.IDs(), conns
}

// BenchmarkAnyBesideCall reports what Any takes, as a multiple of what Conn.Call does to one of the peers, and to
// each in turn. They alternate in short bursts, so that the machine's moods fall on all alike. With several
// peers the figures also show how calls batch, and which loops stay awake.
func BenchmarkAnyBesideCall(b *testing.B) {
	const burst = 256
	stacks := map[string]msgr.Stack{"tcp": tcp.Stack{}, "shm": rdma.Stack{Provider: rdma.SHM}}
	for _, name := range []string{"tcp", "shm"} {
		for _, shape := range []struct{ peers, callers int }{{1, 1}, {3, 1}, {3, 16}} {
			b.Run(fmt.Sprintf("%s/peers=%d/callers=%d", name, shape.peers, shape.callers), func(b *testing.B) {
				set, ids, conns := startEchoes(b, stacks[name], shape.peers)
				ctx, request := within(b, time.Hour), &msgr.Message{Data: make([]byte, 64)}
				timed := func(call func(i int) (*msgr.Message, error)) time.Duration {
					var callers sync.WaitGroup
					began := time.Now()
					for caller := range shape.callers {
						callers.Go(func() {
							for i := range burst {
								reply, err := call(caller + i)
								if err != nil {
									b.Error(err)
									return
								}
								reply.Release()
							}
						})
					}
					callers.Wait()
					return time.Since(began)
				}
				var one, inTurn, chosen time.Duration
				for b.Loop() {
					one += timed(func(int) (*msgr.Message, error) { return conns[0].Call(ctx, request) })
					inTurn += timed(func(i int) (*msgr.Message, error) { return conns[i%len(conns)].Call(ctx, request) })
					chosen += timed(func(int) (*msgr.Message, error) { return set.Any(ctx, ids, request) })
				}
				calls := float64(b.N * burst * shape.callers)
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(float64(chosen)/calls, "any-ns")
				b.ReportMetric(float64(chosen)/float64(one), "of-one")
				b.ReportMetric(float64(chosen)/float64(inTurn), "of-in-turn")
			})
		}
	}
}

// BenchmarkChoice is all that Any adds to a call.
func BenchmarkChoice(b *testing.B) {
	set, ids, _ := startEchoes(b, tcp.Stack{}, 3)
	ctx := b.Context()
	for b.Loop() {
		if _, err := set.AnyFunc(ctx, ids, func(context.Context, peers.Peer, *msgr.Conn) (*msgr.Message, error) { return nil, nil }); err != nil {
			b.Fatal(err)
		}
	}
}
