package ibverbs

// #include "shim.h"
import "C"

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

// listenBacklog bounds the requests that the kernel holds for us.
const listenBacklog = 1024

type cmChannel struct {
	channel *C.struct_rdma_event_channel

	// mu is held for every call into the library, which writes to an id while
	// it reads that id's event.
	mu  sync.Mutex
	ids map[*C.struct_rdma_cm_id]*cmID
}

func (*provider) NewCMChannel() (verbs.CMChannel, error) {
	if err := loadRDMACM(); err != nil {
		return nil, err
	}
	channel, errno := C.rdma_create_event_channel()
	if channel == nil {
		return nil, fmt.Errorf("%w: %w (rdma_cm needs a device, the rdma_ucm module, and access to /dev/infiniband/rdma_cm)",
			verbs.ErrNoDevice, failure("rdma_create_event_channel", errno))
	}
	if err := syscall.SetNonblock(int(channel.fd), true); err != nil {
		C.rdma_destroy_event_channel(channel)
		return nil, failure("fcntl", err)
	}
	cmInUse.Store(true)
	return &cmChannel{channel: channel, ids: map[*C.struct_rdma_cm_id]*cmID{}}, nil
}

var cmInUse atomic.Bool

// releaseRemovedDevices has librdmacm close its own contexts on devices that
// have gone, as soon as their ids are closed. It keeps them until it next lists
// the devices, and so would hold up the removal of a Soft-RoCE one for ever.
func releaseRemovedDevices() {
	if cmInUse.Load() {
		C.rdma_free_devices(C.rdma_get_devices(nil))
	}
}

func (c *cmChannel) FD() int { return int(c.channel.fd) }

func (c *cmChannel) Close() { C.rdma_destroy_event_channel(c.channel) }

func (c *cmChannel) Listen(addr netip.AddrPort, trafficClass uint8) (verbs.CMID, error) {
	return c.newID(trafficClass, func(id *cmID) error {
		// A server that restarts need not wait for its old connections to go.
		reuse := C.int(1)
		C.rdma_set_option(id.id, C.RDMA_OPTION_ID, C.RDMA_OPTION_ID_REUSEADDR, unsafe.Pointer(&reuse), C.sizeof_int)
		result, errno := C.rdma_bind_addr(id.id, toSockaddr(addr))
		if err := check("rdma_bind_addr", result, errno); err != nil {
			return explainNoDevice(err, "has the address", addr.Addr())
		}
		result, errno = C.rdma_listen(id.id, listenBacklog)
		return check("rdma_listen", result, errno)
	})
}

func (c *cmChannel) Resolve(from netip.Addr, to netip.AddrPort, trafficClass uint8, timeout time.Duration) (verbs.CMID, error) {
	return c.newID(trafficClass, func(id *cmID) error {
		id.target, id.timeoutMillis = to.Addr(), C.int(min(timeout, time.Minute).Milliseconds()+1)
		var source *C.struct_sockaddr
		if from.IsValid() {
			source = toSockaddr(netip.AddrPortFrom(from, 0))
		}
		result, errno := C.rdma_resolve_addr(id.id, source, toSockaddr(to), id.timeoutMillis)
		return explainNoDevice(check("rdma_resolve_addr", result, errno), "leads to", to.Addr())
	})
}

func explainNoDevice(err error, relation string, addr netip.Addr) error {
	if errors.Is(err, syscall.ENODEV) {
		return fmt.Errorf("%w %s %v: %w", verbs.ErrNoDevice, relation, addr, err)
	}
	return err
}

// newID makes an id, which it keeps if start succeeds.
func (c *cmChannel) newID(trafficClass uint8, start func(*cmID) error) (verbs.CMID, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var created *C.struct_rdma_cm_id
	result, errno := C.rdma_create_id(c.channel, &created, nil, C.RDMA_PS_TCP)
	if err := check("rdma_create_id", result, errno); err != nil {
		return nil, err
	}
	// Old kernels lack the option for the timeout, and choose their own.
	timeout := uint8(ackTimeout)
	C.rdma_set_option(created, C.RDMA_OPTION_ID, C.RDMA_OPTION_ID_ACK_TIMEOUT, unsafe.Pointer(&timeout), 1)
	if trafficClass != 0 {
		C.rdma_set_option(created, C.RDMA_OPTION_ID, C.RDMA_OPTION_ID_TOS, unsafe.Pointer(&trafficClass), 1)
	}

	id := &cmID{channel: c, id: created}
	if err := start(id); err != nil {
		C.rdma_destroy_id(created)
		return nil, err
	}
	c.ids[created] = id
	return id, nil
}

func (c *cmChannel) Next() (verbs.CMEvent, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for {
		var raw *C.struct_rdma_cm_event
		if C.rdma_get_cm_event(c.channel, &raw) != 0 {
			return verbs.CMEvent{}, false
		}
		event := c.translate(raw)
		C.rdma_ack_cm_event(raw)
		if event.Kind != 0 {
			return event, true
		}
	}
}

// translate returns the zero event for one that the caller need not see.
func (c *cmChannel) translate(raw *C.struct_rdma_cm_event) verbs.CMEvent {
	if raw.event == C.RDMA_CM_EVENT_CONNECT_REQUEST {
		id := &cmID{channel: c, id: raw.id, passive: true}
		id.bound()
		c.ids[raw.id] = id
		return verbs.CMEvent{Kind: verbs.CMRequest, ID: id, Listener: c.ids[raw.listen_id], Offer: offerOf(raw)}
	}

	id := c.ids[raw.id]
	failed := func(err error) verbs.CMEvent { return verbs.CMEvent{Kind: verbs.CMFailed, ID: id, Err: err} }
	switch raw.event {
	case C.RDMA_CM_EVENT_ADDR_RESOLVED:
		result, errno := C.rdma_resolve_route(id.id, id.timeoutMillis)
		if err := check("rdma_resolve_route", result, errno); err != nil {
			return failed(err)
		}
	case C.RDMA_CM_EVENT_ROUTE_RESOLVED:
		id.bound()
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
		return failed(explainNoDevice(failure("rdma_cm cannot resolve the address", statusOf(raw)), "leads to", id.target))
	case C.RDMA_CM_EVENT_ROUTE_ERROR:
		return failed(failure("rdma_cm cannot resolve the route", statusOf(raw)))
	case C.RDMA_CM_EVENT_UNREACHABLE, C.RDMA_CM_EVENT_CONNECT_ERROR:
		return failed(failure("rdma_cm cannot connect", statusOf(raw)))
	case C.RDMA_CM_EVENT_DEVICE_REMOVAL:
		releaseRemovedDevices()
		return failed(fmt.Errorf("%w: it has been removed", verbs.ErrNoDevice))
	}
	return verbs.CMEvent{}
}

func offerOf(raw *C.struct_rdma_cm_event) verbs.CMOffer {
	offer := verbs.CMOffer{Reads: int(min(raw.conn.initiator_depth, raw.conn.responder_resources))}
	if raw.conn.private_data != nil {
		offer.Private = C.GoBytes(raw.conn.private_data, C.int(raw.conn.private_data_len))
	}
	return offer
}

// statusOf returns an event's cause, which is a negative error number or a
// transport's own code.
func statusOf(raw *C.struct_rdma_cm_event) error {
	switch errno := syscall.Errno(-raw.status); {
	case raw.status >= 0:
		return fmt.Errorf("status %d", raw.status)
	case errno == syscall.ETIMEDOUT:
		return os.ErrDeadlineExceeded
	default:
		return errno
	}
}
