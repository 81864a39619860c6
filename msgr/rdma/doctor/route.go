package doctor

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/asyncmsgr/asyncmsgr/msgr/rdma"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/ibverbs"
)

// maxEndpoints bounds the endpoints of a host that are tried.
const maxEndpoints = 64

// An endpoint is a port together with one of its addresses. The zero endpoint is
// shared memory.
type endpoint struct {
	End
	// Prefix is zero where IP carries only the set-up: for shared memory, and
	// InfiniBand without IPoIB. The control conn's address serves then.
	Prefix netip.Prefix `json:"prefix"`
}

// endpointsOf lists the active ports, each once for each of its subnets.
func endpointsOf(devices []Device) (all []endpoint) {
	for _, d := range devices {
		for _, p := range d.Ports {
			if !p.usable() {
				continue
			}
			end := End{Device: d.Name, Port: p.Number, Fabric: p.Fabric, MTU: p.MTU}
			if p.Fabric == string(ibverbs.InfiniBand) && len(p.Addrs) == 0 {
				all = append(all, endpoint{End: end})
			}
			for i, prefix := range p.Addrs {
				if !slices.ContainsFunc(p.Addrs[:i], prefix.Overlaps) {
					end.RoCEVersion = p.roceVersion(prefix.Addr())
					all = append(all, endpoint{end, prefix})
				}
			}
		}
	}
	return all[:min(len(all), maxEndpoints)]
}

// addr returns the address to bind or dial, given that end of the control conn.
func (e endpoint) addr(control netip.AddrPort) netip.Addr {
	return cmp.Or(e.Prefix.Addr(), control.Addr())
}

func (e endpoint) provider() rdma.Provider {
	if e.Device == "" {
		return rdma.SHM
	}
	return rdma.Verbs
}

// A route is an endpoint of the dialler and one of the listener.
type route struct{ from, to endpoint }

// possible reports whether the ends could talk, given cables and routers.
func (r route) possible() bool {
	from, to := r.from.Prefix, r.to.Prefix
	return r.from.Fabric == r.to.Fabric && (!from.IsValid() || !to.IsValid() || from.Addr().Is4() == to.Addr().Is4())
}

func (r route) hasAddresses() bool { return r.from.Prefix.IsValid() && r.to.Prefix.IsValid() }

func (r route) routed() bool { return r.hasAddresses() && !r.from.Prefix.Overlaps(r.to.Prefix) }

// setups lists those that ought to work on the route.
func (r route) setups() []rdma.Setup {
	switch {
	case r.from.Fabric == string(ibverbs.IWARP):
		return []rdma.Setup{rdma.SetupCM}
	case !r.hasAddresses():
		return []rdma.Setup{rdma.SetupTCP}
	}
	return []rdma.Setup{rdma.SetupTCP, rdma.SetupCM}
}

// planRoutes chooses few routes that use every endpoint that has a possible
// partner. Endpoints on one subnet go together if they can, and then those that
// have no partner yet, in order.
func planRoutes(dialler, listener []endpoint) (routes []route) {
	usedFrom, usedTo := map[endpoint]bool{}, map[endpoint]bool{}
	for _, pass := range []struct{ routed, bothUnused bool }{{false, true}, {false, false}, {true, true}, {true, false}} {
		for _, from := range dialler {
			for _, to := range listener {
				r := route{from, to}
				wanted := !usedFrom[from] || !usedTo[to]
				if pass.bothUnused {
					wanted = !usedFrom[from] && !usedTo[to]
				}
				if wanted && r.possible() && r.routed() == pass.routed {
					routes = append(routes, r)
					usedFrom[from], usedTo[to] = true, true
				}
			}
		}
	}
	return routes
}
