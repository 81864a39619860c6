package ibverbs

import (
	"net/netip"

	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

// A Fabric is the kind of network that a port is on.
type Fabric string

// The fabrics. Unreliable is any that has no reliable, connected queue pairs, such
// as Amazon's EFA or Cisco's usNIC. We cannot use it.
const (
	InfiniBand Fabric = "InfiniBand"
	RoCE       Fabric = "RoCE"
	IWARP      Fabric = "iWARP"
	Unreliable Fabric = "unreliable"
)

// PortState is a port's logical state.
type PortState string

// The states of a port. On InfiniBand, a subnet manager takes a port from
// PortInitializing to PortActive.
const (
	PortDown         PortState = "down"
	PortInitializing PortState = "initializing"
	PortActive       PortState = "active"
)

// DeviceInfo describes a device.
type DeviceInfo struct {
	Name string
	// Err says why the device could not be examined. The rest is then zero.
	Err          error
	Driver       string // the kernel's, for the PCI function; empty for a software device
	Vendor, Part uint32 // as the device gives them: PCI ids, or an IEEE company id
	Firmware     string
	Limits       verbs.Limits
	ClockKHz     uint64 // zero if it does not time its completions
	Ports        []PortInfo
}

// PortInfo describes a port.
type PortInfo struct {
	Number      uint8
	Fabric      Fabric
	State       PortState
	LID         uint16
	MTU, MaxMTU int
	GIDs        []GIDInfo
	Partitions  []uint16 // InfiniBand's table of partition keys, in which zero is a gap
}

// mtuFor returns the MTU that suits one of the port's GIDs. On RoCE it is below the
// port's if the GID is of a VLAN that takes less than the interface beneath it.
func (p PortInfo) mtuFor(g GIDInfo) int {
	const mostHeaderBytes, leastMTU = 96, 256
	mtu := p.MTU
	for p.Fabric == RoCE && g.LinkMTU != 0 && mtu+mostHeaderBytes > g.LinkMTU && mtu > leastMTU {
		mtu /= 2
	}
	return mtu
}

// mtuAt is mtuFor the GID of a local address, if the port has one.
func (p PortInfo) mtuAt(local netip.Addr) int {
	for _, g := range p.GIDs {
		if !g.Foreign && g.Addr() == local.WithZone("") {
			return p.mtuFor(g)
		}
	}
	return p.MTU
}

// GIDInfo is an entry of a port's GID table.
type GIDInfo struct {
	Index       int
	GID         verbs.GID
	RoCEVersion int // 1 or 2, or zero on other fabrics
	Interface   int // the index of its network interface, or zero
	// Foreign says that the interface is in another network namespace. Its index
	// then means nothing here, and its address cannot be bound.
	Foreign bool
	// LinkMTU is the MTU of the interface, or zero if that is not known.
	LinkMTU int
}

// Addr returns the GID as an IP address, which on RoCE it is.
func (g GIDInfo) Addr() netip.Addr { return netip.AddrFrom16(g.GID).Unmap() }
