package fleet_test

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv/authtest"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/msgrtest"
	"github.com/asyncmsgr/asyncmsgr/msgr/multipath"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma"
)

// A twoPorts is a lossless peer that has two addresses, 127.0.0.1 and 127.0.1.1.
type twoPorts struct {
	*daemon
	faults *msgrtest.Faulty
	paths  *multipath.Network
	addrs  [2]string
}

func startTwoPorts(t *testing.T, auth []msgr.Auth, wildcard bool) *twoPorts {
	p := &twoPorts{faults: msgrtest.NewFaulty(multipath.Stack{}, msgrtest.Plan{})}
	p.daemon = start(t, p.faults, msgr.Config{Policy: msgr.LosslessPeer, Auth: auth})
	p.paths, _ = multipath.Find(p.Network())
	if wildcard {
		port := portOf(p.listen("0.0.0.0:0"))
		p.addrs = [2]string{"127.0.0.1" + port, "127.0.1.1" + port}
	} else {
		p.addrs = [2]string{p.listen(anyPort), p.listen("127.0.1.1:0")}
	}
	return p
}

// pathsTo gives p a path from each of its addresses to the same of the peer's.
func (p *twoPorts) pathsTo(peer *twoPorts) [2]multipath.Path {
	second := multipath.Path{Source: netip.MustParseAddr("127.0.1.1"), Addr: peer.addrs[1]}
	require.NoError(p.t, p.paths.AddPath(peer.addrs[0], second))
	return [2]multipath.Path{{Addr: peer.addrs[0]}, second}
}

// use leaves p with only one path to the peer.
func (p *twoPorts) use(paths [2]multipath.Path, i int) {
	require.NoError(p.t, p.paths.ReconnectPath(paths[0].Addr, paths[i]))
	require.NoError(p.t, p.paths.DisconnectPath(paths[0].Addr, paths[1-i]))
	eventually(p.t, "the path is connected", func() bool {
		return !slices.ContainsFunc(p.paths.Stats(), func(s multipath.SocketStats) bool {
			return s.Peer != "" && s.Paths[i].State != multipath.Connected
		})
	})
}

func TestPathsDoNotChangeWhoAPeerIs(t *testing.T) {
	t.Parallel()
	ca := authtest.NewAuthority(t)
	for i := range 16 {
		wildcard, verified, first, later := i&1 != 0, i&2 != 0, i>>2&1, i>>3&1
		t.Run(fmt.Sprintf("wildcard=%v,verified=%v,paths=%d,%d", wildcard, verified, first, later), func(t *testing.T) {
			var authA, authB []msgr.Auth
			if verified {
				authA, authB = certified(t, ca, "a"), certified(t, ca, "b")
			}
			a, b := startTwoPorts(t, authA, wildcard), startTwoPorts(t, authB, wildcard)
			toB, toA := a.pathsTo(b), b.pathsTo(a)
			a.use(toB, first)
			b.use(toA, later)
			assert.Equal(t, b.addrs[0], a.reach(b.addrs[0]).Peer().Addr.String())
			assert.Equal(t, a.addrs[0], b.await(msgr.EventAccepted).Conn.Peer().Addr.String())

			// Each end in turn brings the session back, and then the other uses it.
			a.use(toB, later)
			a.faults.Cut()
			a.await(msgr.EventInterrupted)
			b.reach(a.addrs[0])
			a.reach(b.addrs[0])
			b.faults.Cut()
			b.await(msgr.EventInterrupted)
			a.reach(b.addrs[0])
			b.reach(a.addrs[0])

			for _, stats := range []msgr.Stats{a.Stats(), b.Stats()} {
				assert.Zero(t, stats.RemoteResets)
				assert.Zero(t, stats.Unacked)
				// A verified peer that comes from another host cannot prove its address.
				if !verified || first == 0 {
					assert.EqualValues(t, 1, stats.CreatedConns)
				}
			}
		})
	}
}

func TestAConnsSocketInfoFollowsAFailover(t *testing.T) {
	t.Parallel()
	stack := multipath.Stack{Stacks: map[string]msgr.Stack{"tcp": stacks["tcp"], "rdma": stacks["shm"]}, Default: "rdma"}
	server, client := start(t, stack, msgr.Config{}, anyPort), start(t, stack, msgr.Config{})
	c := client.reach(server.addr)
	accepted := server.await(msgr.EventAccepted).Conn
	assert.EqualValues(t, rdma.SHM, c.Stats().Socket.Provider)
	assert.Positive(t, c.Stats().Socket.WriteCost)

	paths, _ := multipath.Find(client.Network())
	spare := server.listen("tcp://" + anyPort)
	require.NoError(t, paths.AddPath(server.addr, multipath.Path{Stack: "tcp", Addr: spare}))
	require.NoError(t, paths.DisconnectPath(server.addr, multipath.Path{Addr: server.addr}))
	eventually(t, "both ends describe the spare path", func() bool {
		return c.Stats().Socket.Remote.String() == spare && accepted.Stats().Socket.Local.String() == spare
	})
	assert.Empty(t, c.Stats().Socket.Provider)
	assert.Zero(t, c.Stats().Socket.WriteCost)
	assert.Equal(t, server.addr, c.Peer().Addr.String())
}
