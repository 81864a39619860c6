package prom_test

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/msgrtest"
	"github.com/asyncmsgr/asyncmsgr/msgr/peers"
	"github.com/asyncmsgr/asyncmsgr/msgr/prom"
)

func TestTheSickOfALargeSetHaveSeriesAndTheRestAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stack := msgrtest.NewMemory()
		answerAfter := func(delay time.Duration) peers.Peer {
			_, addr := serve(t, stack, msgr.DispatcherFunc(func(ctx context.Context, m *msgr.Message) error {
				time.Sleep(delay)
				return m.Reply(ctx, &msgr.Message{})
			}))
			return peers.Peer{Addr: addr}
		}
		const slow, down, alsoDown = "slow \"one\"\n", "\xff", "\xfe"
		healthy := answerAfter(time.Millisecond)
		members := map[string]peers.Peer{slow: answerAfter(time.Second), down: {Addr: "127.0.0.1:1"}, alsoDown: {Addr: "127.0.0.1:2"}}
		for i := range prom.MaxPeers {
			members[fmt.Sprint("osd.", i)] = healthy
		}
		client, _ := serve(t, stack, nil)
		set := peers.New(client, peers.Config{})
		set.Update(members)

		registry := prometheus.NewRegistry()
		registry.MustRegister(prom.NewCollector(client), prom.NewPeersCollector("osds", set), prom.NewPeersCollector("others", peers.New(client, peers.Config{})))
		assert.Empty(t, scrape(t, registry)["asyncmsgr_peer_up"], "none has been called")
		for _, id := range set.IDs() {
			_, _ = set.Call(t.Context(), id, &msgr.Message{})
		}

		all := scrape(t, registry)
		of := func(id string) string { return fmt.Sprintf(`messenger="client.?" peer=%q set="osds"`, id) }
		assert.Len(t, all["asyncmsgr_peer_up"], prom.MaxPeers)
		assert.InDelta(t, 1, all["asyncmsgr_peer_latency_seconds"][of(slow)], 0.01)
		assert.InDelta(t, 0.001, all["asyncmsgr_peer_latency_seconds"][of("osd.0")], 0.0005)
		assert.InDelta(t, 1, all["asyncmsgr_peer_slow"][of(slow)], 0)
		assert.InDelta(t, 1, all["asyncmsgr_peer_calls_total"][of(slow)], 0)
		assert.InDelta(t, 1, all["asyncmsgr_peer_down"][of(`"\xff"`)], 0)
		assert.InDelta(t, 2, all["asyncmsgr_peers_down"][`messenger="client.?" set="osds"`], 0)
		assert.Equal(t, []string{"PeerDown", "PeerSlow"}, firing(t, all, all))

		problems, err := testutil.GatherAndLint(registry)
		require.NoError(t, err)
		assert.Empty(t, problems)
	})
}
