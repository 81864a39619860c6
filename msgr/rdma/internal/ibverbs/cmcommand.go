package ibverbs

// #include "shim.h"
import "C"

import (
	"errors"
	"slices"
	"syscall"
	"unsafe"
)

const cmDevice = "/dev/infiniband/rdma_cm"

// cmBuffers are what commands point to. The kernel gets only their addresses, so
// they must be on the heap, where they do not move.
type cmBuffers struct {
	created   C.struct_rdma_ucm_create_id_resp
	destroyed C.struct_rdma_ucm_destroy_id_resp
	route     C.struct_rdma_ucm_query_route_resp
	advice    C.struct_ib_uverbs_qp_attr
	event     C.struct_rdma_ucm_event_resp
	option    [4]byte
}

func bytesOf[T any](value *T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(value)), unsafe.Sizeof(*value))
}

// command sends one command. Response is the buffer that its body points to, if
// it has one. The caller holds c.mu.
func (c *cmChannel) command(name string, code C.uint32_t, body, response []byte) error {
	header := C.struct_rdma_ucm_cmd_hdr{cmd: code, in: C.uint16_t(len(body)), out: C.uint16_t(len(response))}
	for {
		_, err := syscall.Write(c.fd, slices.Concat(bytesOf(&header), body))
		if err == nil {
			return nil
		} else if !errors.Is(err, syscall.EINTR) {
			return failure("rdma_cm "+name, err)
		}
	}
}

func (c *cmChannel) createID(uid uint64) (handle C.uint32_t, err error) {
	response := bytesOf(&c.buffers.created)
	body := C.struct_rdma_ucm_create_id{uid: C.uint64_t(uid), response: addressOf(response), ps: C.RDMA_PS_TCP}
	err = c.command("create", C.RDMA_USER_CM_CMD_CREATE_ID, bytesOf(&body), response)
	return c.buffers.created.id, err
}

// destroyID also drops the id's unread events, and a listener's requests.
func (c *cmChannel) destroyID(handle C.uint32_t) {
	response := bytesOf(&c.buffers.destroyed)
	body := C.struct_rdma_ucm_destroy_id{id: handle, response: addressOf(response)}
	_ = c.command("destroy", C.RDMA_USER_CM_CMD_DESTROY_ID, bytesOf(&body), response) // It fails only for an id that is not there.
}

// setOption ignores failure: a kernel that lacks an option has a default.
func (c *cmChannel) setOption(handle, name C.uint32_t, value []byte) {
	value = append(c.buffers.option[:0], value...)
	body := C.struct_rdma_ucm_set_option{id: handle, level: C.RDMA_OPTION_ID, optname: name, optval: addressOf(value), optlen: C.uint32_t(len(value))}
	_ = c.command("set option", C.RDMA_USER_CM_CMD_SET_OPTION, bytesOf(&body), nil)
}

// unknownIndex stays in a route from a kernel before 5.8.
const unknownIndex = ^C.uint32_t(0)

func (c *cmChannel) queryRoute(handle C.uint32_t) (C.struct_rdma_ucm_query_route_resp, error) {
	c.buffers.route.ibdev_index = unknownIndex
	response := bytesOf(&c.buffers.route)
	body := C.struct_rdma_ucm_query{id: handle, response: addressOf(response)}
	err := c.command("query", C.RDMA_USER_CM_CMD_QUERY_ROUTE, bytesOf(&body), response)
	return c.buffers.route, err
}

// advice returns the attributes that take an id's queue pair to a state.
func (c *cmChannel) advice(handle C.uint32_t, state C.uint) (attr C.struct_ibv_qp_attr, mask C.int, err error) {
	response := bytesOf(&c.buffers.advice)
	body := C.struct_rdma_ucm_init_qp_attr{id: handle, qp_state: state, response: addressOf(response)}
	if err := c.command("init_qp_attr", C.RDMA_USER_CM_CMD_INIT_QP_ATTR, bytesOf(&body), response); err != nil {
		return attr, 0, err
	}
	C.ibv_copy_qp_attr_from_kern(&attr, &c.buffers.advice)
	attr.qp_state = state
	return attr, C.int(c.buffers.advice.qp_attr_mask), nil
}

// getEvent returns the next event, good until the next call, or nil.
func (c *cmChannel) getEvent() *C.struct_rdma_ucm_event_resp {
	response := bytesOf(&c.buffers.event)
	body := C.struct_rdma_ucm_get_event{response: addressOf(response)}
	if c.command("get event", C.RDMA_USER_CM_CMD_GET_EVENT, bytesOf(&body), response) != nil {
		return nil
	}
	return &c.buffers.event
}
