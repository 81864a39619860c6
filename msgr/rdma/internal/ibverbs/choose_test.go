package ibverbs

import (
	"errors"
	"fmt"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

func gid(index int, addr string, version, link int) GIDInfo {
	return GIDInfo{Index: index, GID: netip.MustParseAddr(addr).As16(), RoCEVersion: version, Interface: link}
}

func onePort(name string, fabric Fabric, state PortState, gids ...GIDInfo) DeviceInfo {
	return DeviceInfo{Name: name, Ports: []PortInfo{{Number: 1, Fabric: fabric, State: state, GIDs: gids}}}
}

func TestChoose(t *testing.T) {
	ethernet := []DeviceInfo{
		onePort("down", RoCE, PortDown, gid(0, "10.0.9.1", 2, 9)),
		onePort("iw", IWARP, PortActive, gid(0, "207:43ff:fe00::", 0, 4)),
		{Name: "locked", Err: errors.New("opening locked: permission denied")},
		onePort("mlx5_0", RoCE, PortActive,
			gid(0, "fe80::1", 1, 2), gid(1, "fe80::1", 2, 2), gid(2, "10.0.0.1", 1, 2), gid(3, "10.0.0.1", 2, 2),
			gid(6, "2001:db8::1", 1, 2), gid(7, "2001:db8::1", 2, 2), gid(9, "fe80::1", 2, 5), gid(300, "10.0.3.1", 2, 2)),
		onePort("mlx4_0", RoCE, PortActive, gid(0, "10.0.1.1", 1, 3)),
	}
	infiniband := []DeviceInfo{
		onePort("ib0", InfiniBand, PortInitializing, gid(0, "fe80::a", 0, 0)),
		onePort("ib1", InfiniBand, PortActive, gid(0, "fe80::b", 0, 0)),
		onePort("ib2", InfiniBand, PortActive, gid(0, "fe80::c", 0, 0)),
		onePort("roce", RoCE, PortActive, gid(1, "10.0.0.1", 2, 2)),
	}
	addr := netip.MustParseAddr
	infiniband[2].Ports[0].Partitions = []uint16{0xffff, 0x0001, 0x8001, 0x0002}
	ib2 := append([]byte{0, 0, 1, 2}, addr("fe80::c").AsSlice()...)
	ipoib := map[netip.Addr]ipoibLink{
		addr("10.9.0.1"): {ib2, 0xffff}, addr("10.9.1.1"): {ib2, 0x8001}, addr("10.9.2.1"): {ib2, 0x8002}, addr("10.9.3.1"): {ib2, 0x8003},
	}
	// A pod sees the host's entries too, and they come first.
	pod := []DeviceInfo{onePort("mlx5_0", RoCE, PortActive, gid(1, "10.0.0.1", 2, 2), gid(3, "10.0.5.1", 2, 2), gid(5, "10.0.5.1", 2, 7))}
	pod[0].Ports[0].GIDs[0].Foreign, pod[0].Ports[0].GIDs[1].Foreign = true, true
	efa := []DeviceInfo{onePort("efa_0", Unreliable, PortActive, gid(0, "fe80::e", 0, 0))}

	for _, test := range []struct {
		devices  []DeviceInfo
		selector verbs.Selector
		want     string
	}{
		{ethernet, verbs.Selector{Local: addr("10.0.0.1")}, "mlx5_0 GID 3"},
		{ethernet, verbs.Selector{Local: addr("::ffff:10.0.0.1")}, "mlx5_0 GID 3"},
		{ethernet, verbs.Selector{Local: addr("2001:db8::1")}, "mlx5_0 GID 7"},
		{ethernet, verbs.Selector{Local: addr("fe80::1%5")}, "mlx5_0 GID 9"},
		{ethernet, verbs.Selector{Local: addr("10.0.1.1")}, "mlx4_0 GID 0"},
		{ethernet, verbs.Selector{Local: addr("10.0.0.1"), GIDIndex: new(2)}, "mlx5_0 GID 2"},
		{ethernet, verbs.Selector{Local: addr("10.0.1.1"), GIDIndex: new(0)}, "mlx4_0 GID 0"},
		{ethernet, verbs.Selector{Local: addr("192.0.2.1"), Device: "mlx5_0"}, "mlx5_0 GID 3"},
		{ethernet, verbs.Selector{Local: addr("2001:db8:1::1"), Device: "mlx5_0"}, "mlx5_0 GID 7"},
		{ethernet, verbs.Selector{Device: "iw", CM: true}, "iw GID 0"},
		{ethernet, verbs.Selector{}, "mlx5_0 GID 3"},
		{infiniband, verbs.Selector{Local: addr("10.9.0.1")}, "ib2 GID 0"},
		{infiniband, verbs.Selector{Local: addr("192.0.2.1")}, "ib1 GID 0"},
		{infiniband, verbs.Selector{Local: addr("10.0.0.1")}, "roce GID 1"},
		{infiniband, verbs.Selector{Local: addr("10.9.1.1")}, "ib2 GID 0, partition 2"},
		{infiniband, verbs.Selector{Local: addr("10.9.2.1")}, "ib2 GID 0, partition 3"},
		{pod, verbs.Selector{}, "mlx5_0 GID 5"},
		{pod, verbs.Selector{Local: addr("10.0.5.1")}, "mlx5_0 GID 5"},
		{pod, verbs.Selector{Local: addr("192.0.2.1"), Device: "mlx5_0"}, "mlx5_0 GID 5"},
		{pod, verbs.Selector{GIDIndex: new(1)}, "mlx5_0 GID 1"},

		{ethernet, verbs.Selector{Local: addr("10.0.9.1")}, "no RDMA device: down port 1 is down; iw port 1 is iWARP, which needs the rdma_cm set-up; " +
			"opening locked: permission denied; mlx5_0 port 1 does not have the address 10.0.9.1; mlx4_0 port 1 does not have the address 10.0.9.1"},
		{ethernet, verbs.Selector{Device: "mlx5_0", GIDIndex: new(4)}, "no RDMA device: mlx5_0 port 1 has no usable GID at index 4"},
		{ethernet, verbs.Selector{Device: "mlx5_0", GIDIndex: new(300)}, "no RDMA device: mlx5_0 port 1 has no usable GID at index 300"},
		{ethernet, verbs.Selector{Device: "mlx5_0", Port: 2}, "no RDMA device: mlx5_0 has no port 2"},
		{infiniband, verbs.Selector{Device: "ib0"}, "no RDMA device: ib0 port 1 is initializing"},
		{infiniband, verbs.Selector{Device: "ib2", Local: addr("10.9.3.1")}, "no RDMA device: ib2 port 1 is not in partition 0x8003, which 10.9.3.1 is on"},
		{efa, verbs.Selector{}, "no RDMA device: efa_0 port 1 has no reliable, connected queue pairs (EFA and usNIC lack them): use the TCP stack"},
		{infiniband, verbs.Selector{Device: "ib9"}, `no RDMA device: none is named "ib9"; this host has ib0, ib1, ib2, roce`},
	} {
		w := wish{test.selector, func() ipoibLink { return ipoib[test.selector.Local] }}
		port, fit := w.choose(test.devices)
		got := fmt.Sprintf("%s GID %d", port.Device, port.GIDIndex)
		if port.PKeyIndex != 0 {
			got += fmt.Sprint(", partition ", port.PKeyIndex)
		}
		if fit == unfit {
			got = w.explain(test.devices).Error()
		}
		assert.Equal(t, test.want, got, "%+v", test.selector)
	}
}
