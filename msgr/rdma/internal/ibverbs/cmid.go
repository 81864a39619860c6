package ibverbs

// #include "shim.h"
import "C"

import (
	"fmt"
	"math"
	"net/netip"
	"syscall"

	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

// A cmID connects a queue pair. The kernel exchanges the messages, and advises
// on the attributes with which we move the queue pair from state to state.
type cmID struct {
	channel       *cmChannel
	handle        C.uint32_t // the kernel's name for it, which it will reuse
	uid           uint64     // ours, which events carry
	timeoutMillis C.uint32_t
	passive       bool // it came from a listener
	answered      bool // and we owe the listener's end the last message
	port          verbs.Port
	local, remote netip.AddrPort
	qp            *qp
}

// locate notes the id's addresses, and its port if it has one yet.
func (id *cmID) locate() error {
	route, err := id.channel.queryRoute(id.handle)
	if err != nil {
		return err
	}
	id.local, id.remote = fromSockaddr(&route.src_addr), fromSockaddr(&route.dst_addr)
	if id.port.Number = uint8(route.port_num); id.port.Number != 0 {
		id.port.Device, err = id.channel.deviceName(deviceKey{route.node_guid, route.ibdev_index})
	}
	return err
}

func (id *cmID) Port() verbs.Port { return id.port }

func (id *cmID) Addrs() (local, remote netip.AddrPort) { return id.local, id.remote }

// adopt takes a new queue pair to the state in which it accepts receives.
func (id *cmID) adopt(q *qp) error {
	id.channel.mu.Lock()
	defer id.channel.mu.Unlock()
	id.qp = q
	return id.advance("INIT", C.IBV_QPS_INIT, nil)
}

// advance moves the queue pair to a state. If reads is not nil, it replaces the
// number that the peer asked for.
func (id *cmID) advance(name string, state C.uint, reads *C.uint8_t) error {
	attr, mask, err := id.channel.advice(id.handle, state)
	if err != nil {
		return err
	}
	// The mask says which of these apply. The advice would let the peer write,
	// and have it wait 655 ms whenever it finds no receive.
	attr.qp_access_flags, attr.min_rnr_timer = id.qp.access(), rnrDelay
	if reads != nil {
		attr.max_rd_atomic, attr.max_dest_rd_atomic = *reads, *reads
	}
	return id.qp.modify(name, &attr, mask)
}

func (id *cmID) ready(reads *C.uint8_t) error {
	if err := id.advance("RTR", C.IBV_QPS_RTR, reads); err != nil {
		return err
	}
	return id.advance("RTS", C.IBV_QPS_RTS, reads)
}

func (id *cmID) parameters(offer verbs.CMOffer, maxPrivate int) (C.struct_rdma_ucm_conn_param, error) {
	reads := C.uint8_t(min(offer.Reads, math.MaxUint8))
	param := C.struct_rdma_ucm_conn_param{
		valid: 1, qp_num: id.qp.qp.qp_num, responder_resources: reads, initiator_depth: reads,
		retry_count: retries, rnr_retry_count: rnrRetries,
	}
	if offer.SharedReceives {
		param.srq = 1
	}
	if len(offer.Private) > maxPrivate {
		return param, fmt.Errorf("rdma_cm: %d bytes of private data: %w", len(offer.Private), syscall.EMSGSIZE)
	}
	param.private_data_len = C.uint8_t(copy(bytesOf(&param.private_data), offer.Private))
	return param, nil
}

func (id *cmID) Connect(offer verbs.CMOffer) error {
	id.channel.mu.Lock()
	defer id.channel.mu.Unlock()
	param, err := id.parameters(offer, verbs.MaxCMRequest)
	if err != nil {
		return err
	}
	body := C.struct_rdma_ucm_connect{id: id.handle, conn_param: param}
	return id.channel.command("connect", C.RDMA_USER_CM_CMD_CONNECT, bytesOf(&body), nil)
}

func (id *cmID) Accept(offer verbs.CMOffer) error {
	id.channel.mu.Lock()
	defer id.channel.mu.Unlock()
	param, err := id.parameters(offer, verbs.MaxCMAnswer)
	if err == nil {
		err = id.ready(&param.initiator_depth)
	}
	if err != nil {
		return err
	}
	body := C.struct_rdma_ucm_accept{id: id.handle, uid: C.uint64_t(id.uid), conn_param: param}
	return id.channel.command("accept", C.RDMA_USER_CM_CMD_ACCEPT, bytesOf(&body), nil)
}

func (id *cmID) Reject(private []byte) error {
	id.channel.mu.Lock()
	defer id.channel.mu.Unlock()
	body := C.struct_rdma_ucm_reject{id: id.handle}
	body.private_data_len = C.uint8_t(copy(bytesOf(&body.private_data)[:verbs.MaxCMAnswer], private))
	return id.channel.command("reject", C.RDMA_USER_CM_CMD_REJECT, bytesOf(&body), nil)
}

func (id *cmID) Establish() error {
	id.channel.mu.Lock()
	defer id.channel.mu.Unlock()
	if !id.answered {
		return nil
	}
	if err := id.ready(nil); err != nil {
		return err
	}
	// The dialler accepts the answer, with no parameters.
	body := C.struct_rdma_ucm_accept{id: id.handle}
	return id.channel.command("establish", C.RDMA_USER_CM_CMD_ACCEPT, bytesOf(&body), nil)
}

func (id *cmID) Close() {
	c := id.channel
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ids[id.uid] == nil {
		return
	}
	if id.qp != nil {
		body := C.struct_rdma_ucm_disconnect{id: id.handle}
		_ = c.command("disconnect", C.RDMA_USER_CM_CMD_DISCONNECT, bytesOf(&body), nil) // It fails if there is no connection.
	}
	c.destroyID(id.handle)
	delete(c.ids, id.uid)
}
