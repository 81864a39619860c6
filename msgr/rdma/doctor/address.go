package doctor

import (
	"bytes"
	"net"
	"net/netip"
	"slices"

	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/ibverbs"
)

// A link is a network interface of this process's network namespace.
type link struct {
	index    int
	name     string
	hardware net.HardwareAddr
	prefixes []netip.Prefix // each is an address, with the length of its subnet
}

type links []link

// hostLinks lists the interfaces. What the kernel will not tell is left out, and
// the ports concerned are then reported as having no address.
func hostLinks() (all links) {
	interfaces, _ := net.Interfaces()
	for _, i := range interfaces {
		l := link{index: i.Index, name: i.Name, hardware: i.HardwareAddr}
		addrs, _ := i.Addrs()
		for _, addr := range addrs {
			if prefix, err := netip.ParsePrefix(addr.String()); err == nil {
				l.prefixes = append(l.prefixes, prefix)
			}
		}
		all = append(all, l)
	}
	return all
}

func (all links) have(addr netip.Addr) bool {
	return slices.ContainsFunc(all, func(l link) bool {
		return slices.ContainsFunc(l.prefixes, func(p netip.Prefix) bool { return p.Addr() == addr })
	})
}

// ipoibLength is that of the hardware address of IP over InfiniBand, which ends
// with its port's GUID, as the port's GIDs do.
const ipoibLength = 20

// carries reports whether a GID of a port on the given fabric belongs to l. A RoCE
// port's table holds the GIDs of every network namespace.
func (l link) carries(fabric ibverbs.Fabric, g ibverbs.GIDInfo) bool {
	switch fabric {
	case ibverbs.InfiniBand:
		return len(l.hardware) == ipoibLength && bytes.HasSuffix(l.hardware, g.GID[8:])
	case ibverbs.IWARP:
		return len(l.hardware) > 0 && bytes.HasPrefix(g.GID[:], l.hardware) // Its GID is a MAC address.
	default:
		return !g.Foreign && l.index == g.Interface
	}
}

// describe returns a port with the addresses by which this process can use it.
func (all links) describe(p ibverbs.PortInfo) Port {
	port := Port{Number: p.Number, Fabric: string(p.Fabric), State: string(p.State), LID: p.LID, MTU: p.MTU, MaxMTU: p.MaxMTU, GIDs: []GID{}}
	for _, g := range p.GIDs {
		gid := GID{Index: g.Index, Addr: g.Addr(), RoCEVersion: g.RoCEVersion}
		for _, l := range all {
			if !l.carries(p.Fabric, g) {
				continue
			}
			gid.Interface = l.name
			for _, prefix := range l.prefixes {
				usable := !prefix.Addr().IsLinkLocalUnicast() && (p.Fabric != ibverbs.RoCE || prefix.Addr() == gid.Addr)
				if usable && !slices.Contains(port.Addrs, prefix) {
					port.Addrs = append(port.Addrs, prefix)
				}
			}
		}
		port.GIDs = append(port.GIDs, gid)
	}
	return port
}

// usable reports whether p could carry a conn, given an address.
func (p Port) usable() bool {
	return p.State == string(ibverbs.PortActive) && p.Fabric != string(ibverbs.Unreliable)
}

// address returns an IP address by which p can reach itself, if there is one.
func (p Port) address() netip.Addr {
	switch {
	case p.Fabric == string(ibverbs.InfiniBand):
		return loopback // It carries only the set-up.
	case len(p.Addrs) == 0:
		return netip.Addr{}
	}
	return p.Addrs[0].Addr()
}

// hasForeignAddress reports whether p has a routable GID on no interface of this
// network namespace.
func (p Port) hasForeignAddress() bool {
	return slices.ContainsFunc(p.GIDs, func(g GID) bool {
		return g.RoCEVersion != 0 && g.Interface == "" && !g.Addr.IsLinkLocalUnicast()
	})
}

// roceVersion returns the highest version that p has for an address, or zero.
func (p Port) roceVersion(addr netip.Addr) (version int) {
	for _, g := range p.GIDs {
		if g.Addr == addr {
			version = max(version, g.RoCEVersion)
		}
	}
	return version
}
