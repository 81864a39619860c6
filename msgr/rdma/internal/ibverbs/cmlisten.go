//go:build linux

package ibverbs

// #include "shim.h"
import "C"

import (
	"errors"
	"net/netip"
	"syscall"

	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

const (
	// listenBacklog bounds the requests that the kernel holds for us.
	listenBacklog = 1024
	// portTries bounds the search for a free port. The one that rdma_cm picks may
	// be taken in the other family or, on iWARP, by TCP.
	portTries = 16
)

func (c *cmChannel) Listen(addr netip.AddrPort, trafficClass uint8) (verbs.CMID, error) {
	id, err := c.listenInBothFamilies(addr, trafficClass)
	for try := 1; try < portTries && addr.Port() == 0 && errors.Is(err, syscall.EADDRINUSE); try++ {
		id, err = c.listenInBothFamilies(addr, trafficClass)
	}
	if err != nil {
		return nil, err
	}
	c.add(id)
	if id.twin != nil {
		c.add(id.twin)
	}
	return id, nil
}

// listenInBothFamilies gives a listener on "::" a twin on 0.0.0.0. One id will not
// do: iWARP listens in one family, and RoCE obeys the bindv6only setting.
func (c *cmChannel) listenInBothFamilies(addr netip.AddrPort, trafficClass uint8) (*cmID, error) {
	id, err := c.start(trafficClass, func(id *cmID) error { return id.listen(addr) })
	if err != nil || addr.Addr() != netip.IPv6Unspecified() {
		return id, err
	}
	bound, _ := id.Addrs()
	id.twin, err = c.start(trafficClass, func(twin *cmID) error {
		twin.public = id
		return twin.listen(netip.AddrPortFrom(netip.IPv4Unspecified(), bound.Port()))
	})
	if err != nil {
		id.Close()
		return nil, err
	}
	return id, nil
}

func (id *cmID) listen(addr netip.AddrPort) error {
	k, on := id.kernel, bytesOf(new(C.int(1)))
	// A server that restarts need not wait for its old connections to go.
	k.setOption(C.RDMA_OPTION_ID_REUSEADDR, on)
	k.setOption(C.RDMA_OPTION_ID_AFONLY, on)

	bind := C.struct_rdma_ucm_bind_ip{id: k.handle, addr: toSockaddr(addr)}
	err := k.command("bind", C.RDMA_USER_CM_CMD_BIND_IP, bytesOf(&bind), nil)
	if err == nil {
		k.listening = true
		listen := C.struct_rdma_ucm_listen{id: k.handle, backlog: listenBacklog}
		err = k.command("listen", C.RDMA_USER_CM_CMD_LISTEN, bytesOf(&listen), nil)
	}
	switch {
	case err == nil:
		return id.locate()
	case errors.Is(err, syscall.EADDRNOTAVAIL) && addr.Addr().IsUnspecified():
		// This is how rdma_cm reports a clash with a listener on every address.
		return failure("rdma_cm bind", syscall.EADDRINUSE)
	default:
		return explainNoDevice(err, "has the address", addr.Addr())
	}
}
