package multipath_test

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/msgrtest"
	"github.com/asyncmsgr/asyncmsgr/msgr/multipath"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp"
)

func TestChangingPathsUnderLoad(t *testing.T) {
	testenv.NoLeaks(t)
	r := proxied(t, options{}, plain)
	first, second := r.paths[0], r.addProxy(plain)
	second.Source = netip.MustParseAddr("127.0.0.9")
	before := r.client.socket()
	finish := r.load(8, mixedSizes...)

	require.NoError(t, r.client.AddPath(r.peer, second))
	r.awaitShare(1, 0.1)
	assert.Equal(t, second.Source, r.client.socket().Paths[1].Info.Local.Addr())

	require.NoError(t, r.client.DisconnectPath(r.peer, first))
	assert.Equal(t, multipath.Disconnected, r.client.socket().Paths[0].State)
	assert.Zero(t, r.share(0, func() { r.progress(20) }))

	for range 2 { // The second finds it connected.
		require.NoError(t, r.client.ReconnectPath(r.peer, first))
		r.awaitShare(0, 0.1)
	}
	assert.GreaterOrEqual(t, r.client.socket().Paths[0].Reconnects, uint64(2))

	require.NoError(t, r.client.RemovePath(r.peer, first))
	r.progress(20)
	eventually(t, "the server forgets the path", func() bool { return len(r.server.socket().Paths) == 1 })
	finish()

	after := r.client.socket()
	require.Len(t, after.Paths, 1)
	assert.Equal(t, second, after.Paths[0].Path)
	before.Paths, after.Paths = nil, nil
	assert.Equal(t, before, after, "the socket, and its addresses, outlive the path that opened it")
}

func TestAllPathsDisconnectedForAWhile(t *testing.T) {
	r := proxied(t, options{}, plain)
	finish := r.load(8, mixedSizes...)
	require.NoError(t, r.client.DisconnectPath(r.peer, r.paths[0]))
	eventually(t, "the server notices", func() bool { return r.server.socket().Paths[0].State == multipath.Down })
	require.NoError(t, r.client.ReconnectPath(r.peer, r.paths[0]))
	r.progress(20)
	finish()
}

func TestBothEndsFollowTheDiallersPolicy(t *testing.T) {
	r := proxied(t, options{
		client: multipath.Stack{Policy: multipath.MinInflight}, server: multipath.Stack{Policy: multipath.MinLatency},
	}, plain, plain)
	await := func(want multipath.Policy) {
		assert.Equal(t, want, r.client.socket().Policy)
		eventually(t, "the server follows", func() bool { return r.server.socket().Policy == want })
	}
	await(multipath.MinInflight)
	require.NoError(t, r.client.SetPolicy(r.peer, multipath.RoundRobin))
	await(multipath.RoundRobin)
	require.NoError(t, r.client.SetPolicy("other.example:1", multipath.MinInflight))
	await(multipath.RoundRobin)
	require.NoError(t, r.client.SetPolicy("", multipath.MinLatency))
	await(multipath.MinLatency)
}

// TestChangesOutliveTheSocket also has the session resume from another address,
// at another listener.
func TestChangesOutliveTheSocket(t *testing.T) {
	r := proxied(t, options{lossless: true, client: multipath.Stack{ReconnectAttempts: -1}}, plain)
	second := r.addProxy(plain)
	second.Source = netip.MustParseAddr("127.0.0.9")
	finish := r.load(8, mixedSizes...)
	require.NoError(t, r.client.AddPath(r.peer, second))
	r.client.await(second, multipath.Connected)
	require.NoError(t, r.client.RemovePath(r.peer, r.paths[0]))
	require.NoError(t, r.client.SetPolicy(r.peer, multipath.MinLatency))

	r.proxies[1].Cut()
	eventually(t, "the conn has a new socket", func() bool { return r.client.socket().ID > 1 })
	r.progress(20)
	finish()
	socket := r.client.socket()
	assert.Equal(t, multipath.MinLatency, socket.Policy)
	require.Len(t, socket.Paths, 1)
	assert.Equal(t, second, socket.Paths[0].Path)
}

func TestBadChanges(t *testing.T) {
	const peer = "127.0.0.1:1"
	n := startNode(t, multipath.Stack{}, msgr.Config{})
	own, other := multipath.Path{Addr: peer}, multipath.Path{Addr: "127.0.0.1:2"}
	assert.ErrorIs(t, n.AddPath(peer, multipath.Path{Stack: "tcp", Addr: "127.0.0.1:01"}), multipath.ErrPathExists)
	assert.ErrorIs(t, n.RemovePath(peer, own), multipath.ErrLastPath)
	assert.ErrorIs(t, n.RemovePath(peer, other), multipath.ErrUnknownPath)
	assert.ErrorIs(t, n.DisconnectPath(peer, other), multipath.ErrUnknownPath)
	assert.ErrorIs(t, n.ReconnectPath(peer, other), multipath.ErrUnknownPath)
	assert.ErrorContains(t, n.AddPath(peer, multipath.Path{Stack: "ib", Addr: peer}), `no stack is named "ib": the choices are tcp`)
	assert.ErrorContains(t, n.AddPath(peer, multipath.Path{}), "missing port")
	assert.ErrorContains(t, n.AddPath("nowhere", other), `peer "nowhere"`)
	assert.ErrorContains(t, n.SetPolicy(peer, 3), "the choices are")
	for port := 2; port <= 16; port++ {
		require.NoError(t, n.AddPath(peer, multipath.Path{Addr: fmt.Sprint("127.0.0.1:", port)}))
	}
	assert.ErrorContains(t, n.AddPath(peer, multipath.Path{Addr: "127.0.0.1:99"}), "at most 16 paths")
}

func TestBadSettings(t *testing.T) {
	path := multipath.Path{Addr: "127.0.0.1:1"}
	for want, stack := range map[string]multipath.Stack{
		"Window":               {Window: 1},
		"Heartbeat":            {Heartbeat: -time.Second},
		"MaxMisses":            {MaxMisses: -1},
		"ConnectTimeout":       {ConnectTimeout: -1},
		"MaxOutage":            {MaxOutage: -1},
		"MinBackoff":           {MinBackoff: 2, MaxBackoff: 1},
		"unknown policy":       {Policy: 7},
		`no stack is named "x`: {Default: "x"},
		"is nil":               {Stacks: map[string]msgr.Stack{"tcp": nil}},
		"cannot be":            {Stacks: map[string]msgr.Stack{"a b": multipath.Stack{}}},
		"open inner":           {Stacks: map[string]msgr.Stack{"inner": multipath.Stack{Window: 1}}},
		"has no paths":         {Paths: map[string][]multipath.Path{"a:1": nil}},
		"exists already":       {Paths: map[string][]multipath.Path{"a:1": {path, path}}},
		"listed twice":         {Paths: map[string][]multipath.Path{"a:1": {path}, "A:1": {path}}},
		`peer "a"`:             {Paths: map[string][]multipath.Path{"a": {path}}},
	} {
		_, err := msgr.New(stack, msgr.Config{})
		assert.ErrorContains(t, err, want)
	}
}

func TestStats(t *testing.T) {
	r := proxied(t, options{}, plain, plain)
	finish := r.load(4, 64*kib)
	r.progress(20)
	finish()
	var client, server multipath.SocketStats
	eventually(t, "nothing is in flight", func() bool {
		client, server = r.client.socket(), r.server.socket()
		return client.Paths[0].InFlight+client.Paths[1].InFlight == 0
	})
	assert.Equal(t, r.peer, client.Peer)
	assert.Empty(t, server.Peer)
	assert.Greater(t, client.Paths[0].SentBytes+client.Paths[1].SentBytes, r.answered.Load()*64*kib)
	for i, path := range client.Paths {
		assert.Equal(t, r.paths[i].Addr, path.Info.Remote.String())
		assert.Positive(t, path.SentBytes)
		assert.Positive(t, server.Paths[i].ReceivedBytes)
	}

	text, err := json.Marshal(client)
	require.NoError(t, err)
	var decoded multipath.SocketStats
	require.NoError(t, json.Unmarshal(text, &decoded))
	assert.Equal(t, client, decoded)
}

func TestFind(t *testing.T) {
	_, ok := multipath.Find(startMessenger(t, msgrtest.NewFaulty(multipath.Stack{}, msgrtest.Plan{}), msgr.Config{}).Network())
	assert.True(t, ok)
	_, ok = multipath.Find(startMessenger(t, msgrtest.NewFaulty(tcp.Stack{}, msgrtest.Plan{}), msgr.Config{}).Network())
	assert.False(t, ok)
}
