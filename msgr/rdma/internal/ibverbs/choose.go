package ibverbs

import (
	"bytes"
	"fmt"
	"math"
	"net"
	"net/netip"
	"strconv"
	"strings"

	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

// A fit says how well a GID suits a selector. Greater is better.
type fit int

const (
	unfit        fit = iota
	linkLocalGID     // reaches only its own link
	otherGID         // of the other IP version, or RoCE v1
	likelyGID        // lacks the local address, but should reach the peer
	ownRoCEv1        // has the local address
	exact
)

// A wish is a selector, with what the host knows of its local address.
type wish struct {
	verbs.Selector
	// ipoib returns the hardware address of the local address's interface, if
	// that is IP over InfiniBand.
	ipoib func() net.HardwareAddr
}

// choose returns the port and GID that suit w best. Of equals it takes the first.
func (w wish) choose(devices []DeviceInfo) (best verbs.Port, bestFit fit) {
	for _, d := range devices {
		for _, p := range d.Ports {
			if !w.allows(d, p) || p.State != PortActive || p.Fabric == IWARP && !w.CM {
				continue
			}
			for _, g := range p.GIDs {
				if f := w.fit(p, g); f > bestFit {
					best = verbs.Port{Device: d.Name, Number: p.Number, GIDIndex: g.Index, GID: g.GID, LID: p.LID, MTU: p.MTU}
					bestFit = f
				}
			}
		}
	}
	return best, bestFit
}

func (w wish) allows(d DeviceInfo, p PortInfo) bool {
	return (w.Device == "" || w.Device == d.Name) && (w.Port == 0 || w.Port == p.Number)
}

func (w wish) fit(p PortInfo, g GIDInfo) fit {
	// An address handle has only a byte for the index.
	if g.Index > math.MaxUint8 || w.GIDIndex != nil && *w.GIDIndex != g.Index {
		return unfit
	}
	if p.Fabric == InfiniBand {
		// An IPoIB address ends with its port's GUID, as a GID does. Any other
		// port will do too: InfiniBand does not route by IP address.
		if bytes.HasSuffix(w.ipoib(), g.GID[8:]) {
			return exact
		}
		return likelyGID
	}

	switch addr := g.Addr(); {
	case w.isLocal(g) && (g.RoCEVersion == 2 || w.GIDIndex != nil):
		return exact
	case w.isLocal(g):
		return ownRoCEv1
	case w.Local.IsValid() && w.Device == "" && w.GIDIndex == nil:
		// The peer is reached by another network. Only an operator can say that
		// this one leads there too.
		return unfit
	case addr.IsLinkLocalUnicast():
		return linkLocalGID
	case g.RoCEVersion == 2 && addr.Is4() == (!w.Local.IsValid() || w.Local.Unmap().Is4()):
		return likelyGID
	default:
		return otherGID
	}
}

func (w wish) isLocal(g GIDInfo) bool {
	return g.Addr() == w.Local.Unmap().WithZone("") && (w.Local.Zone() == "" || int(zoneIndex(w.Local.Zone())) == g.Interface)
}

// explain says why nothing among the devices suits w.
func (w wish) explain(devices []DeviceInfo) error {
	var names, reasons []string
	for _, d := range devices {
		names = append(names, d.Name)
		if w.Device != "" && w.Device != d.Name {
			continue
		}
		before := len(reasons)
		for _, p := range d.Ports {
			if w.allows(d, p) {
				reasons = append(reasons, fmt.Sprintf("%s port %d %s", d.Name, p.Number, w.objection(p)))
			}
		}
		if d.Err != nil {
			reasons = append(reasons, d.Err.Error())
		} else if len(reasons) == before {
			reasons = append(reasons, fmt.Sprintf("%s has no port %d", d.Name, w.Port))
		}
	}
	if len(reasons) == 0 {
		return fmt.Errorf("%w: none is named %q; this host has %s", verbs.ErrNoDevice, w.Device, strings.Join(names, ", "))
	}
	return fmt.Errorf("%w: %s", verbs.ErrNoDevice, strings.Join(reasons, "; "))
}

func (w wish) objection(p PortInfo) string {
	switch {
	case p.State != PortActive:
		return "is " + string(p.State)
	case p.Fabric == IWARP && !w.CM:
		return "is iWARP, which needs the rdma_cm set-up"
	case w.GIDIndex != nil:
		return fmt.Sprintf("has no usable GID at index %d", *w.GIDIndex)
	case len(p.GIDs) == 0:
		return "has no GID"
	default:
		return fmt.Sprintf("does not have the address %v", w.Local)
	}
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

// ipoibAddress returns the hardware address of the IPoIB interface that has
// local, or nil.
func ipoibAddress(local netip.Addr) net.HardwareAddr {
	const ipoibAddressLength = 20
	links, _ := net.Interfaces() // With no answer, any port will do.
	for _, link := range links {
		if len(link.HardwareAddr) != ipoibAddressLength {
			continue
		}
		addrs, _ := link.Addrs()
		for _, addr := range addrs {
			if prefix, ok := addr.(*net.IPNet); ok && prefix.IP.Equal(local.AsSlice()) {
				return link.HardwareAddr
			}
		}
	}
	return nil
}
