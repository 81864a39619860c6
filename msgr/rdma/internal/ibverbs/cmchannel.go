package ibverbs

// #include "shim.h"
import "C"

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

// listenBacklog bounds the requests that the kernel holds for us.
const listenBacklog = 1024

type cmChannel struct {
	fd int

	mu      sync.Mutex // guards the rest, and the ids
	buffers *cmBuffers
	lastUID uint64
	ids     map[uint64]*cmID
	names   map[deviceKey]string
}

func (*provider) NewCMChannel() (verbs.CMChannel, error) {
	fd, err := syscall.Open(cmDevice, syscall.O_RDWR|syscall.O_NONBLOCK|syscall.O_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("%w: cannot open %s (%w); load rdma_ucm, and let this user read and write it", verbs.ErrNoDevice, cmDevice, err)
	}
	return &cmChannel{fd: fd, buffers: new(cmBuffers), ids: map[uint64]*cmID{}, names: map[deviceKey]string{}}, nil
}

func (c *cmChannel) FD() int { return c.fd }

func (c *cmChannel) Close() { syscall.Close(c.fd) }

func (c *cmChannel) Listen(addr netip.AddrPort, trafficClass uint8) (verbs.CMID, error) {
	return c.newID(trafficClass, func(id *cmID) error {
		// A server that restarts need not wait for its old connections to go.
		c.setOption(id.handle, C.RDMA_OPTION_ID_REUSEADDR, bytesOf(new(C.int(1))))
		bind := C.struct_rdma_ucm_bind_ip{id: id.handle, addr: toSockaddr(addr)}
		if err := c.command("bind", C.RDMA_USER_CM_CMD_BIND_IP, bytesOf(&bind), nil); err != nil {
			// This is how rdma_cm reports a clash with a listener on every address.
			if errors.Is(err, syscall.EADDRNOTAVAIL) && addr.Addr().IsUnspecified() {
				return failure("rdma_cm bind", syscall.EADDRINUSE)
			}
			return explainNoDevice(err, "has the address", addr.Addr())
		}
		listen := C.struct_rdma_ucm_listen{id: id.handle, backlog: listenBacklog}
		if err := c.command("listen", C.RDMA_USER_CM_CMD_LISTEN, bytesOf(&listen), nil); err != nil {
			return err
		}
		return id.locate()
	})
}

func (c *cmChannel) Resolve(from netip.Addr, to netip.AddrPort, trafficClass uint8, timeout time.Duration) (verbs.CMID, error) {
	return c.newID(trafficClass, func(id *cmID) error {
		id.remote, id.timeoutMillis = to, C.uint32_t(min(timeout, time.Minute).Milliseconds()+1)
		resolve := C.struct_rdma_ucm_resolve_ip{
			id: id.handle, src_addr: toSockaddr(netip.AddrPortFrom(from, 0)), dst_addr: toSockaddr(to), timeout_ms: id.timeoutMillis,
		}
		return explainNoDevice(c.command("resolve", C.RDMA_USER_CM_CMD_RESOLVE_IP, bytesOf(&resolve), nil), "leads to", to.Addr())
	})
}

func explainNoDevice(err error, relation string, addr netip.Addr) error {
	if errors.Is(err, syscall.ENODEV) {
		return fmt.Errorf("%w %s %v: %w", verbs.ErrNoDevice, relation, addr, err)
	}
	return err
}

// newID makes an id, which it keeps if start succeeds.
func (c *cmChannel) newID(trafficClass uint8, start func(*cmID) error) (_ verbs.CMID, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lastUID++
	id := &cmID{channel: c, uid: c.lastUID}
	if id.handle, err = c.createID(id.uid); err != nil {
		return nil, err
	}
	c.setOption(id.handle, C.RDMA_OPTION_ID_ACK_TIMEOUT, []byte{ackTimeout})
	if trafficClass != 0 {
		c.setOption(id.handle, C.RDMA_OPTION_ID_TOS, []byte{trafficClass})
	}
	if err := start(id); err != nil {
		c.destroyID(id.handle)
		return nil, err
	}
	c.ids[id.uid] = id
	return id, nil
}

// A deviceKey is how rdma_cm names a device. The index is new each time that the
// device is added.
type deviceKey struct {
	guid  C.uint64_t
	index C.uint32_t
}

func (c *cmChannel) deviceName(key deviceKey) (string, error) {
	name := c.names[key]
	if name != "" {
		return name, nil
	}
	err := eachDevice(func(d *C.struct_ibv_device) {
		index := C.uint32_t(C.ibv_get_device_index(d))
		if C.uint64_t(C.ibv_get_device_guid(d)) == key.guid && (index == key.index || index == unknownIndex || key.index == unknownIndex) {
			name = nameOf(d)
		}
	})
	if err == nil && name == "" {
		err = fmt.Errorf("%w: libibverbs has no provider for the one that rdma_cm chose", verbs.ErrNoDevice)
	}
	c.names[key] = name
	return name, err
}

func (c *cmChannel) Next() (verbs.CMEvent, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for raw := c.getEvent(); raw != nil; raw = c.getEvent() {
		if event := c.translate(c.ids[uint64(raw.uid)], raw); event.Kind != 0 {
			return event, true
		}
	}
	return verbs.CMEvent{}, false
}

// translate returns the zero event for one that the caller need not see.
func (c *cmChannel) translate(id *cmID, raw *C.struct_rdma_ucm_event_resp) verbs.CMEvent {
	if id == nil {
		return verbs.CMEvent{}
	}
	failed := func(err error) verbs.CMEvent { return verbs.CMEvent{Kind: verbs.CMFailed, ID: id, Err: err} }

	switch raw.event {
	case C.RDMA_CM_EVENT_CONNECT_REQUEST:
		c.lastUID++
		arrival := &cmID{channel: c, uid: c.lastUID, handle: raw.id, passive: true}
		if arrival.locate() != nil {
			c.destroyID(arrival.handle) // Its device has gone. This rejects it.
			break
		}
		c.ids[arrival.uid] = arrival
		return verbs.CMEvent{Kind: verbs.CMRequest, ID: arrival, Listener: id, Offer: offerOf(raw)}
	case C.RDMA_CM_EVENT_ADDR_RESOLVED:
		resolve := C.struct_rdma_ucm_resolve_route{id: id.handle, timeout_ms: id.timeoutMillis}
		if err := c.command("resolve route", C.RDMA_USER_CM_CMD_RESOLVE_ROUTE, bytesOf(&resolve), nil); err != nil {
			return failed(err)
		}
	case C.RDMA_CM_EVENT_ROUTE_RESOLVED:
		if err := id.locate(); err != nil {
			return failed(err)
		}
		return verbs.CMEvent{Kind: verbs.CMResolved, ID: id}
	case C.RDMA_CM_EVENT_CONNECT_RESPONSE:
		id.answered = true
		return verbs.CMEvent{Kind: verbs.CMAccepted, ID: id, Offer: offerOf(raw)}
	case C.RDMA_CM_EVENT_ESTABLISHED:
		if id.passive {
			return verbs.CMEvent{Kind: verbs.CMEstablished, ID: id}
		}
		// On iWARP the kernel has already readied the dialler's queue pair.
		return verbs.CMEvent{Kind: verbs.CMAccepted, ID: id, Offer: offerOf(raw)}
	case C.RDMA_CM_EVENT_DISCONNECTED:
		return verbs.CMEvent{Kind: verbs.CMDisconnected, ID: id}
	case C.RDMA_CM_EVENT_REJECTED:
		event := failed(fmt.Errorf("rdma_cm request rejected (reason %d): %w", raw.status, syscall.ECONNREFUSED))
		event.Offer = offerOf(raw)
		return event
	case C.RDMA_CM_EVENT_ADDR_ERROR:
		return failed(explainNoDevice(failure("rdma_cm cannot resolve the address", statusOf(raw)), "leads to", id.remote.Addr()))
	case C.RDMA_CM_EVENT_ROUTE_ERROR:
		return failed(failure("rdma_cm cannot resolve the route", statusOf(raw)))
	case C.RDMA_CM_EVENT_UNREACHABLE, C.RDMA_CM_EVENT_CONNECT_ERROR:
		return failed(failure("rdma_cm cannot connect", statusOf(raw)))
	case C.RDMA_CM_EVENT_DEVICE_REMOVAL:
		return failed(fmt.Errorf("%w: it has been removed", verbs.ErrNoDevice))
	}
	return verbs.CMEvent{}
}

func offerOf(raw *C.struct_rdma_ucm_event_resp) verbs.CMOffer {
	return verbs.CMOffer{
		Private: slices.Clone(bytesOf(&raw.conn.private_data)[:raw.conn.private_data_len]),
		Reads:   int(min(raw.conn.initiator_depth, raw.conn.responder_resources)),
	}
}

// statusOf returns an event's cause, which is a negative error number or a
// transport's own code.
func statusOf(raw *C.struct_rdma_ucm_event_resp) error {
	switch errno := syscall.Errno(-raw.status); {
	case raw.status >= 0:
		return fmt.Errorf("status %d", raw.status)
	case errno == syscall.ETIMEDOUT:
		return os.ErrDeadlineExceeded
	default:
		return errno
	}
}
