package msgr_test

import (
	"bytes"
	"net/netip"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/internal/testproxy"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/msgrtest"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp"
)

const (
	addrA = "192.0.2.1:6800"
	addrB = "192.0.2.2:6800"
)

func TestLosslessDeliversOnceAndInOrderThroughCutsAndDamage(t *testing.T) {
	bothWays(t, func(t *testing.T, wrap func(msgr.Dispatcher) msgr.Dispatcher) {
		testenv.NoLeaks(t)
		r := testenv.Rand(t)
		stack := msgrtest.NewFaulty(tcp.Stack{}, msgrtest.Plan{Seed: r.Uint64(), CutEvery: 600_000, CorruptEvery: 600_000})
		got := newInbox()
		server := startOn(t, stack, "127.0.0.1:0", msgr.Config{Dispatcher: wrap(got), Policy: msgr.StatefulServer, Loops: 3})
		client := startOn(t, stack, "", msgr.Config{Policy: msgr.LosslessClient, MinBackoff: 1, ConnSend: msgr.Throttle{Bytes: 300_000}})
		c := client.connect(server.addr)
		sizes := make([]int, 2000)
		for i := range sizes {
			sizes[i] = r.IntN([]int{100, 3000, 40_000}[i%3])
			require.NoError(t, c.Send(patient(t), &msgr.Message{TID: msgr.TID(i), Data: pattern(sizes[i], i)}))
		}
		require.NoError(t, c.Close(patient(t)))
		for i, size := range sizes {
			m := got.next(t)
			require.EqualValues(t, i, m.TID)
			require.True(t, bytes.Equal(pattern(size, i), m.Data))
		}
		assert.Empty(t, got)
		assert.Positive(t, c.Stats().Replayed)
	})
}

func TestSimultaneousConnectsEndInOneConn(t *testing.T) {
	for range 30 {
		gotA, gotB := make(inbox, 1), make(inbox, 1)
		a := start(t, msgr.Config{Dispatcher: gotA, Policy: msgr.LosslessPeer, Loops: 2, OnEvent: func(msgr.Event) {}})
		b := start(t, msgr.Config{Dispatcher: gotB, Policy: msgr.LosslessPeer, Loops: 2, OnEvent: func(msgr.Event) {}})
		toB, toA := a.connect(b.addr), b.connect(a.addr)
		require.NoError(t, toB.Send(patient(t), &msgr.Message{Type: 1}))
		require.NoError(t, toA.Send(patient(t), &msgr.Message{Type: 2}))
		assert.EqualValues(t, 1, gotB.next(t).Type)
		assert.EqualValues(t, 2, gotA.next(t).Type)
		assert.Equal(t, []*msgr.Conn{toB}, a.Conns())
		assert.Equal(t, []*msgr.Conn{toA}, b.Conns())
		assert.Zero(t, a.Stats().RemoteResets+b.Stats().RemoteResets)
		require.NoError(t, a.Close())
		require.NoError(t, b.Close())
	}
}

func TestALossyConnEndsAtItsFirstFault(t *testing.T) {
	stack := msgrtest.NewFaulty(tcp.Stack{}, msgrtest.Plan{})
	server := start(t, msgr.Config{Dispatcher: echo})
	client := startOn(t, stack, "", msgr.Config{})
	c := client.connect(server.addr)
	mustEcho(t, c, "x")
	stack.Cut()

	event := client.await(msgr.EventReset)
	assert.Same(t, c, event.Conn)
	assert.ErrorIs(t, event.Err, msgr.ErrReset)
	assert.ErrorIs(t, c.Err(), msgr.ErrReset)
	server.await(msgr.EventReset)

	again := client.connect(server.addr)
	assert.NotSame(t, c, again)
	mustEcho(t, again, "y")
}

func TestPolicyGoesByThePeersTypeAndBothEndsMustBeLossless(t *testing.T) {
	server := start(t, msgr.Config{
		Name: msgr.OSD(0), Policy: msgr.StatelessServer,
		Policies: map[msgr.EntityType]msgr.Policy{msgr.EntityOSD: msgr.LosslessPeer},
	})
	for _, tc := range []struct {
		name     msgr.Name
		policy   msgr.Policy
		lossless bool
	}{
		{msgr.OSD(1), msgr.LosslessPeer, true},
		{msgr.OSD(2), msgr.LossyClient, false},
		{msgr.Client(3), msgr.LosslessClient, false},
	} {
		policies := map[msgr.EntityType]msgr.Policy{msgr.EntityOSD: tc.policy}
		c := start(t, msgr.Config{Name: tc.name, Policies: policies}).connect(server.addr)
		require.NoError(t, c.Ready(patient(t)))
		accepted := server.await(msgr.EventAccepted).Conn.Peer()
		assert.Equal(t, tc.name, accepted.Name)
		assert.Equal(t, tc.lossless, accepted.Lossless)
		assert.Equal(t, tc.lossless, c.Peer().Lossless)
	}
}

func TestARestartIsARemoteResetThatNothingCrosses(t *testing.T) {
	stack := msgrtest.NewMemory()
	requests := make(keeper, 1)
	a := startOn(t, stack, addrA, msgr.Config{Dispatcher: requests, Policy: msgr.LosslessPeer})
	b := startOn(t, stack, addrB, msgr.Config{Policy: msgr.LosslessPeer})
	callInBackground(patient(t), b.connect(addrA))
	request := requests.next(t)
	defer request.Release()
	c := request.Conn()

	require.NoError(t, b.Close())
	a.await(msgr.EventInterrupted)
	require.NoError(t, c.Send(patient(t), &msgr.Message{Type: 5, Front: []byte("lost"), Data: pattern(50_000, 1)}))
	pending := callInBackground(patient(t), c)
	require.ErrorIs(t, a.await(msgr.EventRefused).Err, syscall.ECONNREFUSED)
	require.Eventually(t, func() bool { return c.Stats().Calls == 1 }, testenv.Patience, time.Millisecond)

	got := newInbox()
	startOn(t, stack, addrB, msgr.Config{Dispatcher: got, Policy: msgr.LosslessPeer})
	event := a.await(msgr.EventRemoteReset)
	require.Len(t, event.Unacked, 2)
	assert.Equal(t, "lost", string(event.Unacked[0].Front))
	assert.True(t, bytes.Equal(pattern(50_000, 1), event.Unacked[0].Data))
	assert.ErrorIs(t, testenv.Receive(t, pending), msgr.ErrRemoteReset)
	assert.ErrorIs(t, request.Reply(patient(t), &msgr.Message{}), msgr.ErrRemoteReset)

	require.NoError(t, c.Send(patient(t), event.Unacked[0]))
	assert.Equal(t, "lost", string(got.next(t).Front))
}

func TestASessionExpiresAndReturnsItsMessages(t *testing.T) {
	client := startOn(t, msgrtest.NewMemory(), "", msgr.Config{Policy: msgr.LosslessClient, SessionExpiry: 300 * time.Millisecond})
	c := client.connect(addrB)
	err := c.Send(patient(t), &msgr.Message{Type: 5})
	event := client.await(msgr.EventReset)
	assert.ErrorIs(t, event.Err, msgr.ErrExpired)
	assert.ErrorIs(t, event.Err, syscall.ECONNREFUSED)
	assert.Equal(t, err == nil, len(event.Unacked) == 1, "a message that was taken is returned")
}

func TestARefusedLossyDialSaysSo(t *testing.T) {
	client := startOn(t, msgrtest.NewMemory(), "", msgr.Config{})
	assert.ErrorIs(t, client.connect(addrB).Ready(patient(t)), syscall.ECONNREFUSED)
	assert.ErrorIs(t, client.await(msgr.EventRefused).Err, syscall.ECONNREFUSED)
	assert.ErrorIs(t, client.await(msgr.EventReset).Err, msgr.ErrReset)
}

func TestAFrozenPeerIsNoticedAndTheSessionResumes(t *testing.T) {
	stack := msgrtest.NewFaulty(tcp.Stack{}, msgrtest.Plan{})
	server := startOn(t, stack, "127.0.0.1:0", msgr.Config{Dispatcher: echo, Policy: msgr.StatefulServer})
	client := start(t, msgr.Config{Policy: msgr.LosslessClient, Liveness: 300 * time.Millisecond})
	c := client.connect(server.addr)
	mustEcho(t, c, "before")

	stack.Stall()
	pending := callInBackground(patient(t), c)
	assert.ErrorIs(t, client.await(msgr.EventInterrupted).Err, msgr.ErrUnresponsive)
	stack.Resume()
	assert.NoError(t, testenv.Receive(t, pending))
	assert.True(t, client.await(msgr.EventConnected).Resumed)
}

func TestConnsWorkThroughAPortForwardAndByName(t *testing.T) {
	server := startOn(t, tcp.Stack{}, "127.0.0.1:0", msgr.Config{Dispatcher: echo, Policy: msgr.LosslessPeer, Nonce: 7})
	proxy := testproxy.Start(t, server.addr, testproxy.Config{})
	client := start(t, msgr.Config{Policy: msgr.LosslessPeer})
	private, err := client.ConnectNew(server.addr)
	require.NoError(t, err)
	byName := strings.Replace(server.addr, "127.0.0.1", "localhost", 1)
	conns := []*msgr.Conn{client.connect(proxy.Addr().String()), client.connect(byName), client.connect(server.addr), private}
	for range 2 {
		for _, c := range conns {
			mustEcho(t, c, "x")
		}
		proxy.Cut()
	}
	assert.Len(t, server.Conns(), len(conns), "each route is a session of its own")
	assert.Zero(t, client.Stats().RemoteResets)
	assert.Same(t, conns[2], client.connect("v2:"+server.addr+"/7"))

	wrong, err := client.ConnectNew("v2:" + server.addr + "/8")
	require.NoError(t, err)
	require.Eventually(t, func() bool { return server.Stats().Rejected > 0 }, testenv.Patience, time.Millisecond)
	assert.NotEqual(t, msgr.StateOpen, wrong.Stats().State)
}

func TestPeersOnWildcardOrAdvertisedAddressesShareAConn(t *testing.T) {
	stack := msgrtest.NewMemory()
	outside := netip.MustParseAddrPort("198.51.100.1:7000")
	a := startOn(t, stack, addrA, msgr.Config{Policy: msgr.LosslessPeer, Advertise: outside})
	b := startOn(t, stack, "0.0.0.0:6801", msgr.Config{Policy: msgr.LosslessPeer})
	require.NoError(t, a.connect("192.0.2.2:6801").Ready(patient(t)))
	assert.Same(t, b.await(msgr.EventAccepted).Conn, b.connect(outside.String()))
}

func TestFeaturesAreIntersectedAndRequired(t *testing.T) {
	server := start(t, msgr.Config{Features: 0b0110, RequiredFeatures: 0b0010})
	c := start(t, msgr.Config{Features: 0b1010}).connect(server.addr)
	require.NoError(t, c.Ready(patient(t)))
	assert.EqualValues(t, 0b0010, c.Peer().Features)

	for _, config := range []msgr.Config{{Features: 0b0100, Policy: msgr.LosslessClient}, {RequiredFeatures: 0b1010}} {
		err := start(t, config).connect(server.addr).Ready(patient(t))
		assert.ErrorIs(t, err, msgr.ErrIncompatible)
		assert.ErrorContains(t, err, "lacks the required features")
	}
}

func TestConnectRestsBetweenDialsToADeadPeer(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
		client, dials := startOn(t, stack, "", msgr.Config{}), map[*msgr.Conn]bool{}
		for range 5000 {
			c := client.connect(addrB)
			dials[c] = true
			err := callWith(t.Context(), c, &msgr.Message{})
			require.ErrorIs(t, err, msgr.ErrNotRun)
			require.ErrorIs(t, err, syscall.ECONNREFUSED)
			time.Sleep(time.Millisecond)
		}
		assert.Less(t, len(dials), 30)
		require.Len(t, client.FailedDials(), 1)

		startOn(t, stack, addrB, msgr.Config{Dispatcher: echo})
		time.Sleep(time.Second)
		mustEcho(t, client.connect(addrB), "it is back")
		assert.Empty(t, client.FailedDials())
	})
}
