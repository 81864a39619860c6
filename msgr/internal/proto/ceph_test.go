package proto_test

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/sim"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// A cephWorld has one of our nodes, and one that plays Ceph. That one sends no
// keepalives of its own.
type cephWorld struct {
	*sim.World
	sim.Indifferent
	ours, ceph *sim.Node
	// delivered has the numbers of the messages that reached either node.
	delivered []wire.Seq
	ended     error // our conn's cause
}

func newCephWorld(t *testing.T, cephType wire.EntityType) *cephWorld {
	pool, err := chunkpool.New(chunkpool.Config{})
	require.NoError(t, err)
	w := &cephWorld{}
	w.World = sim.NewWorld(rand.New(rand.NewPCG(1, 1)), pool.NewCache(), w)
	t.Cleanup(func() { w.Close(); _ = pool.Close() })
	w.ours, w.ceph = w.AddNode("ours", proto.Policy{Lossy: true}), w.AddNode("ceph", proto.Policy{Lossy: true})
	c := &w.ceph.Config
	c.Type, c.AsCeph, c.Liveness, w.ceph.Window.Messages = cephType, true, 24*time.Hour, 2
	return w
}

func (w *cephWorld) Received(_ *sim.Conn, m *proto.Incoming) {
	w.delivered = append(w.delivered, m.Header.Seq)
}

func (w *cephWorld) Event(c *sim.Conn, event proto.Event) {
	if c.Node == w.ours && event.Kind == proto.Ended {
		w.ended = event.Err
	}
}

func (w *cephWorld) run(d time.Duration) {
	for end := w.Now + d; w.Now < end; {
		if i := slices.IndexFunc(w.Ends, (*sim.End).Pending); i >= 0 {
			w.Ends[i].Step(len(w.Ends[i].Inbound))
		} else {
			w.Advance(end - w.Now)
		}
	}
}

func (w *cephWorld) endOf(n *sim.Node) *sim.End {
	return w.Ends[slices.IndexFunc(w.Ends, func(e *sim.End) bool { return e.Node == n })]
}

func sendSome(c *sim.Conn, n int) {
	for range n {
		c.Send(wire.Header{}, []byte("x"), nil, nil)
	}
}

const (
	linuxFeatures wire.Features = 0x2f018fb87aa4aafe
	cephFeatures  wire.Features = 0x3f01cfbdfffdffff
)

func TestThrottlingDaemonHasCephsIdleLimit(t *testing.T) {
	w := newCephWorld(t, wire.EntityOSD)
	sendSome(w.ours.Connect(w.ceph), 3)
	w.run(14 * time.Minute)
	require.NoError(t, w.ended)
	require.Len(t, w.delivered, 2)
	w.run(2 * time.Minute)
	require.ErrorIs(t, w.ended, proto.ErrUnresponsive)
}

func TestSilentMonitorIsGivenUpWithinLiveness(t *testing.T) {
	w := newCephWorld(t, wire.EntityMon)
	sendSome(w.ours.Connect(w.ceph), 3)
	w.run(w.ours.Config.Liveness)
	require.ErrorIs(t, w.ended, proto.ErrUnresponsive)
}

func TestDaemonThatHasReadEverythingIsGivenUpWithinLiveness(t *testing.T) {
	w := newCephWorld(t, wire.EntityOSD)
	sendSome(w.ours.Connect(w.ceph), 1)
	w.run(time.Minute)
	require.NoError(t, w.ended)
	w.endOf(w.ours).Cut(0, false)
	w.run(w.ours.Config.Liveness)
	require.ErrorIs(t, w.ended, proto.ErrUnresponsive)
}

func TestLinuxGetsAcksInPlaceOfKeepalives(t *testing.T) {
	for features, want := range map[wire.Features]wire.Tag{linuxFeatures: wire.TagAck, cephFeatures: wire.TagKeepalive} {
		w := newCephWorld(t, wire.EntityClient)
		w.ceph.Config.Features = features
		w.ceph.Connect(w.ours)
		w.run(time.Second)
		w.Advance(time.Minute)
		var p wire.Preamble
		require.NoError(t, p.Parse(w.endOf(w.ceph).Inbound))
		require.Equal(t, want, p.Tag)
		w.run(10 * time.Minute)
		require.NoError(t, w.ended)
	}
}

func TestOnlyLinuxMaySkipNumbers(t *testing.T) {
	for features, want := range map[wire.Features][]wire.Seq{linuxFeatures: {1, 3}, cephFeatures: {1}} {
		w := newCephWorld(t, wire.EntityClient)
		w.ceph.Config.Features = features
		c := w.ceph.Connect(w.ours)
		sendSome(c, 1)
		w.run(time.Second)
		sendSome(c, 1)
		w.endOf(w.ours).Inbound = nil // It is revoked.
		sendSome(c, 1)
		w.run(time.Second)
		require.Equal(t, want, w.delivered)
		require.Equal(t, features == cephFeatures, w.ended != nil)
	}
}
