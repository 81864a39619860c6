package ibverbs

import (
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

func TestForeignGIDs(t *testing.T) {
	eth0 := link{
		Interface: net.Interface{Index: 2, HardwareAddr: net.HardwareAddr{0, 1, 2, 0xa, 0xb, 0xc}},
		addrs:     []netip.Addr{netip.MustParseAddr("10.0.0.1")},
	}
	for _, test := range []struct {
		fabric  Fabric
		gid     GIDInfo
		foreign bool
	}{
		{RoCE, gid(0, "10.0.0.1", 2, 2), false},
		{RoCE, gid(0, "fe80::201:2ff:fe0a:b0c", 2, 2), false},
		{RoCE, gid(0, "10.0.0.2", 2, 2), true},
		{RoCE, gid(0, "fe80::1", 2, 2), true},
		{RoCE, gid(0, "10.0.0.1", 2, 3), true},
		{RoCE, gid(0, "10.0.0.2", 2, 0), false},
		{IWARP, gid(0, "1:20a:b0c::", 0, 2), false},
		{IWARP, gid(0, "1:20a:b0c::", 0, 3), true},
	} {
		port := PortInfo{Fabric: test.fabric, GIDs: []GIDInfo{test.gid}}
		port.describeGIDs(func(index int) link { return map[int]link{2: eth0}[index] })
		assert.Equal(t, test.foreign, port.GIDs[0].Foreign, "%v on interface %d", test.gid.Addr(), test.gid.Interface)
	}
}

func TestMTUOfAVLAN(t *testing.T) {
	local := netip.MustParseAddr("10.0.0.1")
	for linkMTU, want := range map[int]int{9000: 4096, 4192: 4096, 4191: 2048, 1500: 1024, 68: 256} {
		d := onePort("mlx5_0", RoCE, PortActive, gid(0, "10.0.0.1", 2, 2))
		port := &d.Ports[0]
		port.MTU = 4096
		port.describeGIDs(func(int) link { return link{net.Interface{Index: 2, MTU: linkMTU}, []netip.Addr{local}} })

		chosen, _ := wish{Selector: verbs.Selector{Local: local}}.choose([]DeviceInfo{d})
		assert.Equal(t, want, chosen.MTU, "for the set-up over TCP, at %d", linkMTU)
		assert.Equal(t, want, port.mtuAt(local), "for rdma_cm, at %d", linkMTU)
	}
}

func TestReadPartition(t *testing.T) {
	dir := t.TempDir()
	assert.Zero(t, readPartition(dir))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "pkey"), []byte("0x8001\n"), 0o600))
	assert.EqualValues(t, 0x8001, readPartition(dir))
}
