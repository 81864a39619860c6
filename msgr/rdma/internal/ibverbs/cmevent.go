//go:build linux

package ibverbs

// #include "shim.h"
import "C"

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"

	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

var errAddrChanged = errors.New("rdma_cm: the address has moved to another port, as when a bond fails over")

// nextEvent returns the zero event if the caller need see none. The caller holds
// id.mu, and is locked to its thread.
func (id *cmID) nextEvent() verbs.CMEvent {
	raw, err := id.kernel.nextEvent()
	if errors.Is(err, syscall.EAGAIN) {
		return verbs.CMEvent{}
	} else if err != nil {
		id.broken = true
		return id.failed(err)
	}

	switch raw.event {
	case C.RDMA_CM_EVENT_CONNECT_REQUEST:
		if arrival := id.admit(raw.id); arrival != nil {
			return verbs.CMEvent{Kind: verbs.CMRequest, ID: arrival, Listener: id.public, Offer: offerOf(&raw)}
		}
	case C.RDMA_CM_EVENT_ADDR_RESOLVED:
		resolve := C.struct_rdma_ucm_resolve_route{id: id.kernel.handle, timeout_ms: id.timeoutMillis}
		if err := id.kernel.command("resolve route", C.RDMA_USER_CM_CMD_RESOLVE_ROUTE, bytesOf(&resolve), nil); err != nil {
			return id.failed(err)
		}
	case C.RDMA_CM_EVENT_ROUTE_RESOLVED:
		if err := id.locate(); err != nil {
			return id.failed(err)
		}
		return verbs.CMEvent{Kind: verbs.CMResolved, ID: id}
	case C.RDMA_CM_EVENT_CONNECT_RESPONSE:
		id.answered = true
		return verbs.CMEvent{Kind: verbs.CMAccepted, ID: id, Offer: offerOf(&raw)}
	case C.RDMA_CM_EVENT_ESTABLISHED:
		if id.passive {
			return verbs.CMEvent{Kind: verbs.CMEstablished, ID: id}
		}
		// On iWARP the kernel has already readied the dialler's queue pair.
		return verbs.CMEvent{Kind: verbs.CMAccepted, ID: id, Offer: offerOf(&raw)}
	case C.RDMA_CM_EVENT_DISCONNECTED:
		return verbs.CMEvent{Kind: verbs.CMDisconnected, ID: id}
	case C.RDMA_CM_EVENT_REJECTED:
		event := id.failed(fmt.Errorf("rdma_cm request rejected (reason %d): %w", raw.status, syscall.ECONNREFUSED))
		event.Offer = offerOf(&raw)
		return event
	case C.RDMA_CM_EVENT_ADDR_ERROR:
		_, remote := id.Addrs()
		return id.failed(explainNoDevice(failure("rdma_cm cannot resolve the address", statusOf(&raw)), "leads to", remote.Addr()))
	case C.RDMA_CM_EVENT_ROUTE_ERROR:
		return id.failed(failure("rdma_cm cannot resolve the route", statusOf(&raw)))
	case C.RDMA_CM_EVENT_UNREACHABLE, C.RDMA_CM_EVENT_CONNECT_ERROR:
		return id.failed(failure("rdma_cm cannot connect", statusOf(&raw)))
	case C.RDMA_CM_EVENT_DEVICE_REMOVAL:
		return id.failed(fmt.Errorf("%w: it has been removed", verbs.ErrNoDevice))
	case C.RDMA_CM_EVENT_ADDR_CHANGE:
		return id.failed(errAddrChanged)
	}
	return verbs.CMEvent{}
}

func (id *cmID) failed(err error) verbs.CMEvent {
	return verbs.CMEvent{Kind: verbs.CMFailed, ID: id.public, Err: err}
}

// admit takes over the id that a listener's request has brought. If there is no
// descriptor for it, or its device has gone, it rejects it and returns nil.
func (id *cmID) admit(handle C.uint32_t) *cmID {
	arrival := id.channel.newID()
	arrival.passive, arrival.kernel.handle = true, handle
	if arrival.kernel.claim(id.kernel.descriptors()...) != nil {
		id.kernel.destroyHandle(handle)
		return nil
	}
	if arrival.locate() != nil {
		arrival.kernel.destroy()
		return nil
	}
	id.channel.add(arrival)
	return arrival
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
