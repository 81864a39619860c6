//go:build linux

package rdma_test

import (
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv/softroce"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma"
)

// assertDialDelaysNothing pings on one conn while a dial from the same loop fails.
//
// A loop that waits in the kernel for such a peer stops for a second or more, in
// every round. A busy host stops it in some, so one round without a stop will do.
func assertDialDelaysNothing(t *testing.T, device softroce.Device, stack rdma.Stack, unreachable string) {
	const (
		dialTime = 3 * time.Second
		stop     = 800 * time.Millisecond
		rounds   = 8
	)
	config := msgr.Config{Loops: 1, HandshakeTimeout: dialTime}
	addr, err := newMessenger(t, stack, config).Listen(device.AnyPort())
	require.NoError(t, err)
	client, ctx := newMessenger(t, stack, config), patient(t)
	var bystander *msgr.Conn
	for bystander == nil || bystander.Ready(ctx) != nil { // On a busy host, dialTime may be too short.
		require.NoError(t, ctx.Err())
		bystander, err = client.ConnectNew(addr.String())
		require.NoError(t, err)
	}

	var worst []time.Duration
	for range rounds {
		doomed, err := client.ConnectNew(unreachable)
		require.NoError(t, err)
		var slowest time.Duration
		for afterwards := 0; afterwards < 10; time.Sleep(20 * time.Millisecond) { // Teardown counts too.
			started := time.Now()
			_, err := bystander.Ping(ctx)
			require.NoError(t, err)
			slowest = max(slowest, time.Since(started))
			if doomed.Err() != nil {
				afterwards++
			}
		}
		t.Logf("the slowest ping took %v, and the dial ended with: %v", slowest, doomed.Err())
		if slowest < stop {
			return
		}
		worst = append(worst, slowest)
	}
	assert.Fail(t, "each dial held up the other conn", "by %v", worst)
}

func TestGuestPairUnreachableDialDelaysNoOtherConn(t *testing.T) {
	cable := softroce.Cables(t, 1)[0]
	// Its set-up connection comes by another link, and so the peer offers a GID
	// that nothing answers for.
	peer := net.JoinHostPort(softroce.PeerAddr, "7000")
	softroce.OnPeer(t, "ip link set "+cable.Link+" arp off")
	softroce.StartOnPeer(t, "msgrbench", "serve", "--stack", "rdma", "--provider", "verbs", "--device", cable.Name, "--listen", peer).Await("listening")

	t.Run("tcp", func(t *testing.T) {
		assertDialDelaysNothing(t, cable.Device, rdma.Stack{Provider: rdma.Verbs, Device: cable.Name}, peer)
	})
	t.Run("cm", func(t *testing.T) {
		assertDialDelaysNothing(t, cable.Device, byCM, netip.AddrPortFrom(cable.Far, 7000).String())
	})
}

func TestGuestSilentIWARPPeerDelaysNoOtherConn(t *testing.T) {
	device := softroce.IWARP(t)
	silent := silentIWARPPeer(t, device)
	defer silent.Close()
	assertDialDelaysNothing(t, device, byCM, silent.Addr().String())
}
