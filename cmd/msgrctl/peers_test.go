package main

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/cli"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/msgrtest"
	"github.com/asyncmsgr/asyncmsgr/msgr/peers"
)

func TestPeersSaysWhichDaemonIsSlowAndWhichIsDown(t *testing.T) {
	r := newAdminRig(t, msgrtest.NewMemory())
	assert.Contains(t, r.run(cli.OK, "peers"), "ShowPeers")
	set := peers.New(r.client, peers.Config{})
	set.Update(map[string]peers.Peer{"a": {Addr: r.peer}, "b\x1b": {Addr: r.other}, "c": {Addr: "127.0.0.1:1"}})
	r.socket.ShowPeers("osds", set)

	_, err := set.Call(t.Context(), "a", &msgr.Message{})
	require.NoError(t, err)
	_, err = set.Call(t.Context(), "c", &msgr.Message{})
	require.Error(t, err)
	go set.Call(t.Context(), "b\x1b", &msgr.Message{Type: typeHung}) //nolint:errcheck // It ends with the test.

	r.await("peers", `\nosds +c +127.0.0.1:1 +down .*connection refused\n`+
		`osds +b\\x1b +`+r.other+` +slow +[\d.]+m?s +1 +0 +1 +0 +0 +0 +-\nosds +a +`+r.peer+` +up `)
	r.await("top --count 1 --interval 10ms --peers 2", `HEDGES/S\nosds +c +down .*\nosds +b\\x1b +slow +[\d.]+m?s +1 .*\n\n`)
	r.run(cli.BadUsage, "top --peers -1")

	r.socket.ShowPeers("osds", nil)
	assert.Equal(t, "[]\n", r.run(cli.OK, "peers --json"))
}

func TestTopShowsWhatEachPeerDidInTheInterval(t *testing.T) {
	at := func(n uint64) sample {
		stats := peers.PeerStats{ID: "a", State: peers.StateUp, Stragglers: 2, StragglerBytes: 1 << 20, Calls: 50 * n, Errors: n, Hedges: 3 * n}
		return sample{taken: time.Unix(int64(n), 0), members: []member{{"osds", stats}}}
	}
	assert.Regexp(t, `\nosds +a +up +- +0 +2 \(1 MiB\) +50.0 +1.0 +3.0\n`, newReport(at(3), at(5), rowLimits{peers: 1}).String())
}
