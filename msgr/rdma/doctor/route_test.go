package doctor

import (
	"fmt"
	"net"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/ibverbs"
)

// hostWith returns the endpoints of ports that are written "FABRIC [PREFIX...]".
func hostWith(ports ...string) []endpoint {
	var devices []Device
	for i, text := range ports {
		words := strings.Fields(text)
		port := Port{Number: 1, Fabric: words[0], State: "active"}
		for _, word := range words[1:] {
			port.Addrs = append(port.Addrs, netip.MustParsePrefix(word))
		}
		devices = append(devices, Device{Name: fmt.Sprint(i), Ports: []Port{port}})
	}
	return endpointsOf(devices)
}

func TestPlanRoutes(t *testing.T) {
	for name, test := range map[string]struct {
		dialler, listener []endpoint
		want              []string
	}{
		"by subnet": {
			hostWith("RoCE 10.1.0.1/24", "RoCE 10.2.0.1/24"), hostWith("RoCE 10.2.0.2/24", "RoCE 10.1.0.2/24"),
			[]string{"0-1 [tcp cm]", "1-0 [tcp cm]"},
		},
		"one subnet": {
			hostWith("RoCE 10.1.0.1/24"), hostWith("RoCE 10.1.0.2/24 10.1.0.9/24", "RoCE 10.1.0.3/24"),
			[]string{"0-0 [tcp cm]", "0-1 [tcp cm]"},
		},
		"routed, in order": {
			hostWith("RoCE 10.1.0.1/24", "RoCE 10.2.0.1/24"), hostWith("RoCE 10.3.0.2/24", "RoCE 10.4.0.2/24"),
			[]string{"0-0 [tcp cm] routed", "1-1 [tcp cm] routed"},
		},
		"each family": {
			hostWith("iWARP 10.1.0.1/24 fd00::1/64"), hostWith("iWARP fd00::2/64 10.1.0.2/24"),
			[]string{"0-0 [cm]", "0-0 [cm]"},
		},
		"InfiniBand with and without IPoIB": {
			hostWith("InfiniBand 10.1.0.1/24", "InfiniBand"), hostWith("InfiniBand 10.1.0.2/24", "InfiniBand"),
			[]string{"0-0 [tcp cm]", "1-1 [tcp]"},
		},
		"nothing in common": {hostWith("RoCE 10.1.0.1/24", "RoCE"), hostWith("iWARP 10.1.0.2/24", "RoCE fd00::2/64"), nil},
	} {
		var got []string
		for _, r := range planRoutes(test.dialler, test.listener) {
			got = append(got, fmt.Sprintf("%s-%s %v%s", r.from.Device, r.to.Device, r.setups(), map[bool]string{true: " routed"}[r.routed()]))
		}
		assert.Equal(t, test.want, got, name)
	}
}

func TestAPortHasOnlyThisNamespacesAddresses(t *testing.T) {
	prefixes := func(text string) []netip.Prefix { return []netip.Prefix{netip.MustParsePrefix(text)} }
	gid := func(addr string, link int) ibverbs.GIDInfo {
		return ibverbs.GIDInfo{GID: netip.MustParseAddr(addr).As16(), Interface: link}
	}
	pod := links{
		{index: 2, name: "eth0", hardware: net.HardwareAddr{2, 0, 0, 0, 0, 1}, prefixes: prefixes("10.0.0.7/24")},
		{index: 3, name: "net1", prefixes: prefixes("10.1.0.7/24")},
		{index: 4, name: "ib0", hardware: append(make(net.HardwareAddr, 19), 9), prefixes: prefixes("10.2.0.7/24")},
	}
	for _, test := range []struct {
		fabric ibverbs.Fabric
		gids   []ibverbs.GIDInfo
		want   []netip.Prefix
	}{
		{ibverbs.RoCE, []ibverbs.GIDInfo{gid("fe80::1", 2), gid("10.1.0.1", 2), gid("10.1.0.7", 3)}, prefixes("10.1.0.7/24")},
		{ibverbs.RoCE, []ibverbs.GIDInfo{gid("10.1.0.1", 2)}, nil},
		{ibverbs.IWARP, []ibverbs.GIDInfo{gid("200:0:1::", 2)}, prefixes("10.0.0.7/24")},
		{ibverbs.IWARP, []ibverbs.GIDInfo{gid("200:0:2::", 2)}, nil},
		{ibverbs.InfiniBand, []ibverbs.GIDInfo{gid("fe80::9", 0)}, prefixes("10.2.0.7/24")},
	} {
		assert.Equal(t, test.want, pod.describe(ibverbs.PortInfo{Fabric: test.fabric, GIDs: test.gids}).Addrs, "%+v", test)
	}
}
