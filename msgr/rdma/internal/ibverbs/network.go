package ibverbs

import (
	"bytes"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// What the host's network interfaces say about GIDs and addresses.

// A link is a network interface, with its addresses.
type link struct {
	net.Interface
	addrs []netip.Addr
}

func describeLink(of net.Interface) link {
	l := link{Interface: of}
	addrs, _ := of.Addrs() // One that has just gone has none.
	for _, addr := range addrs {
		if prefix, err := netip.ParsePrefix(addr.String()); err == nil {
			l.addrs = append(l.addrs, prefix.Addr())
		}
	}
	return l
}

// linkAt returns our interface with an index, or the zero link.
func linkAt(index int) link {
	of, err := net.InterfaceByIndex(index)
	if err != nil {
		return link{}
	}
	return describeLink(*of)
}

// owns reports whether a GID that has l's index is l's. A GID table holds the
// entries of every network namespace, and each of those numbers its interfaces anew.
func (l link) owns(fabric Fabric, g GIDInfo) bool {
	if fabric != RoCE {
		return l.Index != 0 // The GID is no address, so nothing more can be told.
	}
	// An interface has a link-local GID that ends as its hardware address does,
	// whether or not it has that address.
	isDefault := g.Addr().IsLinkLocalUnicast() && bytes.HasSuffix(l.HardwareAddr, g.GID[13:])
	return isDefault || slices.Contains(l.addrs, g.Addr())
}

// describeGIDs completes the port's GIDs, given a way to look up their interfaces.
func (p *PortInfo) describeGIDs(lookUp func(index int) link) {
	links := map[int]link{}
	for i, g := range p.GIDs {
		if g.Interface == 0 {
			continue
		}
		if _, known := links[g.Interface]; !known {
			links[g.Interface] = lookUp(g.Interface)
		}
		if l := links[g.Interface]; l.owns(p.Fabric, g) {
			p.GIDs[i].LinkMTU = l.MTU
		} else {
			p.GIDs[i].Foreign = true
		}
	}
}

// An ipoibLink is an interface that carries IP over InfiniBand. The zero value is
// none.
type ipoibLink struct {
	hardwareAddr net.HardwareAddr // ends with its port's GUID, as a GID does
	partition    uint16           // zero if unknown
}

// ipoibLinkOf returns the IPoIB interface that has an address.
func ipoibLinkOf(local netip.Addr) ipoibLink {
	const ipoibAddressLength = 20
	all, _ := net.Interfaces() // With no answer, any port will do.
	for _, of := range all {
		if len(of.HardwareAddr) == ipoibAddressLength && slices.Contains(describeLink(of).addrs, local.Unmap().WithZone("")) {
			return ipoibLink{of.HardwareAddr, readPartition(filepath.Join("/sys/class/net", of.Name))}
		}
	}
	return ipoibLink{}
}

// readPartition returns the partition key in an interface's sysfs directory, or zero.
func readPartition(dir string) uint16 {
	text, _ := os.ReadFile(filepath.Join(dir, "pkey"))
	key, _ := strconv.ParseUint(strings.TrimSpace(string(text)), 0, 16)
	return uint16(key)
}

// zoneIndex returns the index of the interface that an IPv6 zone names, or zero.
func zoneIndex(zone string) uint32 {
	if index, err := strconv.ParseUint(zone, 10, 32); err == nil || zone == "" {
		return uint32(index)
	}
	if link, err := net.InterfaceByName(zone); err == nil {
		return uint32(link.Index)
	}
	return 0
}
