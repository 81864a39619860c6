package multipath_test

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os/signal"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv/softroce"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/multipath"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp"
)

// guestRig returns a rig, not yet connected, whose default stack is given.
func guestRig(t *testing.T, first string) *rig {
	stack := multipath.Stack{
		Stacks:  map[string]msgr.Stack{"tcp": tcp.Stack{}, "rdma": rdma.Stack{Provider: rdma.Verbs}},
		Default: first,
	}
	return newRig(t, options{client: stack, server: stack})
}

// pairRig is guestRig with the patience that two emulated guests on one host need.
func pairRig(t *testing.T) *rig {
	stack := multipath.Stack{
		Stacks:  map[string]msgr.Stack{"rdma": rdma.Stack{Provider: rdma.Verbs}},
		Default: "rdma", ConnectTimeout: testenv.Patience, Heartbeat: 250 * time.Millisecond,
	}
	start := func(dispatch msgr.DispatcherFunc) *node {
		config := msgr.Config{Dispatcher: msgr.Fast(dispatch), HandshakeTimeout: testenv.Patience, Liveness: 2 * testenv.Patience}
		return startNode(t, stack, config)
	}
	r := &rig{tb: t, payload: make([]byte, mib), credits: make(chan struct{}, 1024)}
	_, _ = rand.NewChaCha8([32]byte{}).Read(r.payload)
	r.server, r.client = start(r.serve), start(r.tally)
	return r
}

func (r *rig) pathOn(dev softroce.Device) multipath.Path {
	return multipath.Path{Stack: "rdma", Source: dev.Addr, Addr: r.server.listen("rdma://" + dev.AnyPort())}
}

// loseDevice deletes the device under the second path, and adds it again, while
// a lossy conn is under load.
func (r *rig) loseDevice(dev softroce.Device) {
	info := r.client.socket().Paths[1].Info
	require.Equal(r.tb, []string{"verbs", dev.Name}, []string{info.Provider, info.Device})

	finish := r.load(4, 64, 4*kib, 64, 40*kib, 64, 300*kib)
	r.awaitShare(1, 0.1)
	restore := dev.Remove(r.tb)
	r.client.await(r.paths[1], multipath.Down)
	r.progress(20)
	restore()
	r.awaitShare(1, 0.1)
	finish()
}

func TestGuestLosesOneOfTwoDevices(t *testing.T) {
	kept, lost := softroce.Devices(t)
	r := guestRig(t, "rdma")
	r.connect(r.pathOn(kept), r.pathOn(lost))
	require.Equal(t, kept.Name, r.client.socket().Paths[0].Info.Device)
	r.loseDevice(lost)
}

func TestGuestLosesRDMABesideTCP(t *testing.T) {
	lost, _ := softroce.Devices(t)
	r := guestRig(t, "tcp")
	r.connect(multipath.Path{Addr: r.server.listen(anyPort)}, r.pathOn(lost))
	r.loseDevice(lost)
}

// The second guest runs this test too, as the server.
func TestGuestPairLosesOneOfTwoLinks(t *testing.T) {
	const port = 7000
	if testenv.InChild() {
		stopped, stop := signal.NotifyContext(t.Context(), syscall.SIGTERM)
		defer stop()
		r := pairRig(t)
		fmt.Println("listening on", r.server.listen(fmt.Sprint(":", port)))
		<-stopped.Done()
		fmt.Printf("received %d messages\n", r.received.Load())
		return
	}

	cables := softroce.Cables(t, 2)
	server := softroce.StartOnPeer(t, testenv.ChildCommand(t)...)
	server.Await("listening")
	over := func(c softroce.Cable) multipath.Path {
		return multipath.Path{Stack: "rdma", Source: c.Addr, Addr: netip.AddrPortFrom(c.Far, port).String()}
	}
	r := pairRig(t)
	r.connect(over(cables[0]), over(cables[1]))
	finish := r.load(4, 64, 4*kib, 64, 40*kib)

	// The kernel tells us of a link that goes down here. One that goes down there
	// just falls silent.
	for i, takeDown := range []func(testing.TB) (restore func()){cables[0].Down, cables[1].DownAtFarEnd} {
		require.Equal(t, cables[i].Name, r.client.socket().Paths[i].Info.Device)
		r.awaitShare(i, 0.1)
		restore := takeDown(t)
		r.client.await(r.paths[i], multipath.Down)
		r.progress(20)
		restore()
		r.awaitShare(i, 0.1)
	}
	finish()

	output, status := server.Stop()
	require.Zero(t, status, output)
	require.Contains(t, output, fmt.Sprintf("received %d messages", r.answered.Load()))
}
