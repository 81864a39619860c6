package ibverbs

import (
	"bytes"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

// A fit says how well a GID suits a selector. Greater is better.
type fit int

const (
	unfit        fit = iota
	linkLocalGID     // reaches only its own link
	foreignGID       // of another network namespace, whose routes it would take
	otherGID         // of the other IP version, or RoCE v1
	likelyGID        // lacks the local address, but should reach the peer
	ownRoCEv1        // has the local address
	exact
)

// A wish is a selector, with what the host knows of its local address.
type wish struct {
	verbs.Selector
	// ipoib returns the local address's interface, if that is IP over InfiniBand.
	ipoib func() ipoibLink
}

// choose returns the port and GID that suit w best. Of equals it takes the first.
func (w wish) choose(devices []DeviceInfo) (best verbs.Port, bestFit fit) {
	for _, d := range devices {
		for _, p := range d.Ports {
			if !w.allows(d, p) || !w.mayUse(p) {
				continue
			}
			for _, g := range p.GIDs {
				if f := w.fit(p, g); f > bestFit {
					best = verbs.Port{Device: d.Name, Number: p.Number, GIDIndex: g.Index, GID: g.GID, LID: p.LID, MTU: p.mtuFor(g)}
					best.PKeyIndex, _ = w.partition(p)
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

func (w wish) mayUse(p PortInfo) bool {
	return p.State == PortActive && p.Fabric != Unreliable && (p.Fabric != IWARP || w.CM)
}

// partition returns where an InfiniBand port's table has the local address's
// partition. Without one it is the first, as for an interface such as ib0.
func (w wish) partition(p PortInfo) (index int, member bool) {
	if p.Fabric != InfiniBand || w.ipoib().partition == 0 {
		return 0, true
	}
	// A key's top bit marks a full member, which alone can reach limited ones.
	const full = 0x8000
	for _, key := range []uint16{w.ipoib().partition | full, w.ipoib().partition &^ full} {
		if index := slices.Index(p.Partitions, key); index >= 0 {
			return index, true
		}
	}
	return 0, false
}

func (w wish) fit(p PortInfo, g GIDInfo) fit {
	// An address handle has only a byte for the index.
	if g.Index > math.MaxUint8 || w.GIDIndex != nil && *w.GIDIndex != g.Index {
		return unfit
	}
	if p.Fabric == InfiniBand {
		if _, member := w.partition(p); !member {
			return unfit
		}
		// An IPoIB address ends with its port's GUID, as a GID does. Any other
		// port will do too: InfiniBand does not route by IP address.
		if bytes.HasSuffix(w.ipoib().hardwareAddr, g.GID[8:]) {
			return exact
		}
		return likelyGID
	}

	switch addr := g.Addr(); {
	case w.isLocal(g) && g.Foreign && w.GIDIndex == nil:
		return foreignGID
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
	case g.Foreign:
		return foreignGID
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
	_, member := w.partition(p)
	switch {
	case p.Fabric == Unreliable:
		return "has no reliable, connected queue pairs (EFA and usNIC lack them): use the TCP stack"
	case p.State != PortActive:
		return "is " + string(p.State)
	case p.Fabric == IWARP && !w.CM:
		return "is iWARP, which needs the rdma_cm set-up"
	case !member:
		return fmt.Sprintf("is not in partition %#x, which %v is on", w.ipoib().partition, w.Local)
	case w.GIDIndex != nil:
		return fmt.Sprintf("has no usable GID at index %d", *w.GIDIndex)
	case len(p.GIDs) == 0:
		return "has no GID"
	default:
		return fmt.Sprintf("does not have the address %v", w.Local)
	}
}
