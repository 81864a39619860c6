package multipath

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/routes"
)

// describe brings the socket's Info up to date with its paths. It describes the
// connected path with the lowest slot, so both ends describe the same one, and
// stays as it is while there is none.
func (s *socket) describe() {
	var lead *subflow
	slowWrites := false
	for _, f := range s.subflows {
		if f.state != Connected {
			continue
		}
		slowWrites = slowWrites || f.info.WriteCost == 0
		if lead == nil || f.slot < lead.slot {
			lead = f
		}
	}
	if lead == nil {
		return
	}
	info := lead.info
	info.Stack, info.Origin = stackName, s.info.Origin
	if slowWrites {
		info.WriteCost = 0 // A write may go by any path.
	}
	s.tellInfo = s.tellInfo || info != s.info && s.info.Remote.IsValid()
	s.info = info
}

// origin returns the local address of the socket's usual path, which is the one to
// the peer's own address or else the first, given the path that has opened it.
func (s *socket) origin(opener *subflow, link msgr.SocketInfo) netip.Addr {
	usual := s.subflows[max(0, slices.IndexFunc(s.subflows, func(f *subflow) bool { return f.path.Addr == s.peer }))]
	if usual == opener {
		return link.Local.Addr()
	}
	if source := cmp.Or(usual.path.Source, s.dialler.target.Source); source.IsValid() {
		return source
	}
	// The kernel's routes say, unless the stack is not one that follows them.
	addr, err := netip.ParseAddrPort(usual.path.Addr)
	followsRoutes := opener.path.Source.IsValid() || routes.Source(link.Remote) == link.Local.Addr()
	if err != nil || !followsRoutes {
		return link.Local.Addr()
	}
	return cmp.Or(routes.Source(addr), link.Local.Addr())
}
