package ibverbs

// #include "shim.h"
import "C"

import (
	"encoding/binary"
	"fmt"
	"math"
	"net"
	"net/netip"
	"runtime"
	"strconv"
	"syscall"
	"unsafe"

	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

// A cmID connects a queue pair that we made ourselves, and moves it from state
// to state as rdma_cm advises. The library would do both, but only for a queue
// pair on a context of its own, which shares no memory or queue with ours.
type cmID struct {
	channel       *cmChannel
	id            *C.struct_rdma_cm_id
	target        netip.Addr
	timeoutMillis C.int
	passive       bool // it came from a listener
	answered      bool // and we owe the listener's end the last message
	port          verbs.Port
	qp            *qp
}

// bound notes the port that the id has been given.
func (id *cmID) bound() {
	id.port = verbs.Port{Device: nameOf(id.id.verbs.device), Number: uint8(id.id.port_num)}
	if port, _, err := queryPort(id.id.verbs, id.port.Number); err == nil {
		id.port.LID, id.port.MTU = port.LID, port.MTU
	}
}

func (id *cmID) Port() verbs.Port { return id.port }

func (id *cmID) Addrs() (local, remote netip.AddrPort) {
	id.channel.mu.Lock()
	defer id.channel.mu.Unlock()
	return fromSockaddr(&id.id.src_storage), fromSockaddr(&id.id.dst_storage)
}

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
	attr := C.struct_ibv_qp_attr{qp_state: state}
	var mask C.int
	result, errno := C.rdma_init_qp_attr(id.id, &attr, &mask)
	if err := check("rdma_init_qp_attr", result, errno); err != nil {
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

// parameters returns an offer as the library takes it, good until pinner unpins.
func (id *cmID) parameters(offer verbs.CMOffer, pinner *runtime.Pinner) *C.struct_rdma_conn_param {
	// The library takes 255 to mean "as many as the device can".
	reads := C.uint8_t(min(offer.Reads, math.MaxUint8-1))
	param := &C.struct_rdma_conn_param{
		responder_resources: reads, initiator_depth: reads,
		retry_count: retries, rnr_retry_count: rnrRetries, qp_num: id.qp.qp.qp_num,
	}
	if offer.SharedReceives {
		param.srq = 1
	}
	if len(offer.Private) > 0 {
		pinner.Pin(&offer.Private[0])
		param.private_data, param.private_data_len = unsafe.Pointer(&offer.Private[0]), C.uint8_t(len(offer.Private))
	}
	return param
}

func (id *cmID) Connect(offer verbs.CMOffer) error {
	if len(offer.Private) > verbs.MaxCMRequest {
		return fmt.Errorf("rdma_connect: %d bytes of private data: %w", len(offer.Private), syscall.EMSGSIZE)
	}
	id.channel.mu.Lock()
	defer id.channel.mu.Unlock()
	var pinner runtime.Pinner
	defer pinner.Unpin()
	result, errno := C.rdma_connect(id.id, id.parameters(offer, &pinner))
	return check("rdma_connect", result, errno)
}

func (id *cmID) Accept(offer verbs.CMOffer) error {
	if len(offer.Private) > verbs.MaxCMAnswer {
		return fmt.Errorf("rdma_accept: %d bytes of private data: %w", len(offer.Private), syscall.EMSGSIZE)
	}
	id.channel.mu.Lock()
	defer id.channel.mu.Unlock()
	var pinner runtime.Pinner
	defer pinner.Unpin()
	param := id.parameters(offer, &pinner)
	if err := id.ready(&param.initiator_depth); err != nil {
		return err
	}
	result, errno := C.rdma_accept(id.id, param)
	return check("rdma_accept", result, errno)
}

func (id *cmID) Reject(private []byte) error {
	id.channel.mu.Lock()
	defer id.channel.mu.Unlock()
	length := C.uint8_t(min(len(private), verbs.MaxCMAnswer))
	result, errno := C.rdma_reject(id.id, unsafe.Pointer(unsafe.SliceData(private)), length)
	return check("rdma_reject", result, errno)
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
	result, errno := C.rdma_establish(id.id)
	return check("rdma_establish", result, errno)
}

func (id *cmID) Close() {
	id.channel.mu.Lock()
	defer id.channel.mu.Unlock()
	if id.id == nil {
		return
	}
	if id.qp != nil {
		C.rdma_disconnect(id.id) // It fails harmlessly if there is no connection.
	}
	C.rdma_destroy_id(id.id)
	delete(id.channel.ids, id.id)
	id.id = nil
}

func toSockaddr(addr netip.AddrPort) *C.struct_sockaddr {
	storage := unsafe.Pointer(new(C.struct_sockaddr_storage))
	port := swapPort(addr.Port())
	if ip := addr.Addr().Unmap(); ip.Is4() {
		*(*syscall.RawSockaddrInet4)(storage) = syscall.RawSockaddrInet4{Family: syscall.AF_INET, Port: port, Addr: ip.As4()}
	} else {
		*(*syscall.RawSockaddrInet6)(storage) = syscall.RawSockaddrInet6{Family: syscall.AF_INET6, Port: port, Addr: ip.As16(), Scope_id: zoneIndex(ip.Zone())}
	}
	return (*C.struct_sockaddr)(storage)
}

func fromSockaddr(storage *C.struct_sockaddr_storage) netip.AddrPort {
	switch storage.ss_family {
	case syscall.AF_INET:
		raw := (*syscall.RawSockaddrInet4)(unsafe.Pointer(storage))
		return netip.AddrPortFrom(netip.AddrFrom4(raw.Addr), swapPort(raw.Port))
	case syscall.AF_INET6:
		raw := (*syscall.RawSockaddrInet6)(unsafe.Pointer(storage))
		ip := netip.AddrFrom16(raw.Addr).Unmap()
		if ip.IsLinkLocalUnicast() && raw.Scope_id != 0 {
			ip = ip.WithZone(zoneName(int(raw.Scope_id)))
		}
		return netip.AddrPortFrom(ip, swapPort(raw.Port))
	}
	return netip.AddrPort{}
}

// swapPort converts between the host's byte order and the network's.
func swapPort(port uint16) uint16 {
	var bytes [2]byte
	binary.BigEndian.PutUint16(bytes[:], port)
	return binary.NativeEndian.Uint16(bytes[:])
}

func zoneName(index int) string {
	if link, err := net.InterfaceByIndex(index); err == nil {
		return link.Name
	}
	return strconv.Itoa(index)
}
