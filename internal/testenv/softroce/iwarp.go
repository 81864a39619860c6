package softroce

import (
	"fmt"
	"net/netip"
	"os"
	"testing"
)

// IWARPAddr6 is the IPv6 address of the device that [IWARP] returns.
var IWARPAddr6 = netip.MustParseAddr("2001:db8::1")

// IWARP adds a Soft-iWARP device, which reaches only itself, for the length of a
// test. In a child process it returns the parent's.
func IWARP(tb testing.TB) Device {
	tb.Helper()
	requireGuest(tb)
	d := Device{Name: "siw0", Link: "path2", Addr: netip.MustParseAddr("198.18.0.1")}
	if _, err := os.Stat("/sys/class/infiniband/" + d.Name); err == nil {
		return d
	}
	shell(tb, fmt.Sprintf(`ip link add %[1]s mtu 9000 type dummy
		ip addr add %[2]v/24 dev %[1]s
		ip addr add %[3]v/64 dev %[1]s nodad
		ip link set %[1]s up
		rdma link add %[4]s type siw netdev %[1]s
		chmod -R a+rw /dev/infiniband`, d.Link, d.Addr, IWARPAddr6, d.Name))
	tb.Cleanup(func() { shell(tb, fmt.Sprintf("rdma link delete %s; ip link delete %s", d.Name, d.Link)) })
	return d
}
