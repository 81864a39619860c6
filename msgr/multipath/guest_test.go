package multipath_test

import (
	"testing"

	"github.com/stretchr/testify/require"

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
