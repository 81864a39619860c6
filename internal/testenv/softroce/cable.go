package softroce

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// A Cable joins a Soft-RoCE device of this guest to one of the second guest. The
// two have the same names, and an MTU of 4096.
type Cable struct {
	Device
	// Far is the IPv4 address of the other end, and Far6 its IPv6 address.
	Far, Far6 netip.Addr
}

// Cables sets up one or two cables to the second guest, for the length of a test.
// Meanwhile neither guest has any other device. The suite boots that guest for
// tests that are named TestGuestPair*.
func Cables(tb testing.TB, count int) (cables []Cable) {
	tb.Helper()
	require.True(tb, strings.HasPrefix(tb.Name(), "TestGuestPair"), "a test that needs the second guest is named TestGuestPair*")
	first, second := Devices(tb)
	first.Remove(tb)
	second.Remove(tb)
	OnPeer(tb, "for name in $(ls /sys/class/infiniband); do rdma link delete $name; done")

	for n := 1; n <= count; n++ {
		cable := Cable{
			Device: Device{Name: fmt.Sprint("cable", n), Link: fmt.Sprint("eth", n), Addr: cableAddr(n, 1)},
			Far:    cableAddr(n, 2), Far6: cableAddr6(n, 2),
		}
		shell(tb, cable.plugIn(n, 1))
		OnPeer(tb, cable.plugIn(n, 2))
		tb.Cleanup(func() {
			shell(tb, cable.unplug())
			OnPeer(tb, cable.unplug())
		})
		cables = append(cables, cable)
	}
	return cables
}

func cableAddr(cable, guest int) netip.Addr {
	return netip.MustParseAddr(fmt.Sprintf("198.18.%d.%d", cable, guest))
}

func cableAddr6(cable, guest int) netip.Addr {
	return netip.MustParseAddr(fmt.Sprintf("2001:db8:%d::%d", cable, guest))
}

func (c Cable) plugIn(cable, guest int) string {
	return fmt.Sprintf(`ip link set %[1]s mtu 4200 arp on up
		ip addr add %[2]v/24 dev %[1]s
		ip addr add %[3]v/64 dev %[1]s nodad
		tc qdisc add dev %[1]s ingress
		rdma link add %[4]s type rxe netdev %[1]s`, c.Link, cableAddr(cable, guest), cableAddr6(cable, guest), c.Name)
}

func (c Cable) unplug() string {
	return fmt.Sprintf(`rdma link delete %[2]s
		tc qdisc delete dev %[1]s ingress
		ip addr flush dev %[1]s
		ip link set %[1]s down`, c.Link, c.Name)
}

// NoIPv4 takes the IPv4 addresses of both ends away.
func (c Cable) NoIPv4(tb testing.TB) { c.dropAddrs(tb, "-4") }

// NoIPv6 takes the IPv6 addresses of both ends away.
func (c Cable) NoIPv6(tb testing.TB) { c.dropAddrs(tb, "-6") }

func (c Cable) dropAddrs(tb testing.TB, family string) {
	tb.Helper()
	script := "ip " + family + " addr flush scope global dev " + c.Link
	shell(tb, script)
	OnPeer(tb, script)
}

// DropAtFarEnd drops the IPv4 packets that arrive there and match a selector of
// tc-u32(8).
func (c Cable) DropAtFarEnd(tb testing.TB, selector string) {
	tb.Helper()
	OnPeer(tb, fmt.Sprintf("tc filter add dev %s ingress protocol ip u32 %s action drop", c.Link, selector))
}

// DownAtFarEnd is [Device.Down] for the other end.
func (c Cable) DownAtFarEnd(tb testing.TB) (restore func()) {
	tb.Helper()
	OnPeer(tb, "ip link set "+c.Link+" down")
	return undo(tb, func() { OnPeer(tb, "ip link set "+c.Link+" up") })
}
