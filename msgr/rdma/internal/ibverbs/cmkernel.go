//go:build linux

package ibverbs

/*
#cgo noescape write_command
#cgo nocallback write_command
#include "shim.h"
*/
import "C"

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"syscall"
	"unsafe"

	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

// A kernelID is one of the kernel's rdma_cm ids, on a descriptor of its own. One
// goroutine at a time uses it.
//
// The kernel takes commands only from a thread that has the very credentials with
// which the descriptor was opened. Once a process has called setuid, no two of its
// threads share theirs. So when a command is denied, the id moves to a descriptor
// that the calling thread opens. With none shared, that disturbs no other id.
type kernelID struct {
	handle C.uint32_t // the kernel's name for it, which it will reuse
	fd     int
	// listening says that requests may be waiting. Each stays on the descriptor
	// that it arrived by, so the former ones are kept open.
	listening bool
	former    []int

	// Commands point to these. The kernel gets only their addresses, so a
	// kernelID must be on the heap, where it does not move.
	created   C.struct_rdma_ucm_create_id_resp
	migrated  C.struct_rdma_ucm_migrate_resp
	destroyed C.struct_rdma_ucm_destroy_id_resp
	route     C.struct_rdma_ucm_query_route_resp
	advised   C.struct_ib_uverbs_qp_attr
	event     C.struct_rdma_ucm_event_resp
	option    [4]byte
}

func bytesOf[T any](value *T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(value)), unsafe.Sizeof(*value))
}

func openCM() (fd int, err error) {
	opened, errno := C.open_cm()
	switch {
	case opened >= 0:
		return int(opened), nil
	case errors.Is(errno, syscall.EMFILE) || errors.Is(errno, syscall.ENFILE):
		return -1, failure("opening "+C.CM_DEVICE, errno)
	default:
		return -1, fmt.Errorf("%w: cannot open %s (%w); load rdma_ucm, and let this user read and write it", verbs.ErrNoDevice, C.CM_DEVICE, errno)
	}
}

func closeCM(fd int) { C.close(C.int(fd)) }

// A cmCommand is a request to the kernel. Response is the buffer that its body
// points to, if it has one.
type cmCommand struct {
	name           string
	code           C.uint32_t
	body, response []byte
}

func (c cmCommand) writeTo(fd int) error {
	header := C.struct_rdma_ucm_cmd_hdr{cmd: c.code, in: C.uint16_t(len(c.body)), out: C.uint16_t(len(c.response))}
	message := slices.Concat(bytesOf(&header), c.body)
	written, errno := C.write_command(C.int(fd), unsafe.Pointer(&message[0]), C.size_t(len(message)))
	if !written {
		return failure("rdma_cm "+c.name, errno)
	}
	return nil
}

// create makes the id. Its events will carry uid, which must not be zero.
func (k *kernelID) create(uid uint64) (err error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if k.fd, err = openCM(); err != nil {
		return err
	}
	response := bytesOf(&k.created)
	body := C.struct_rdma_ucm_create_id{uid: C.uint64_t(uid), response: addressOf(response), ps: C.RDMA_PS_TCP}
	if err := (cmCommand{"create", C.RDMA_USER_CM_CMD_CREATE_ID, bytesOf(&body), response}).writeTo(k.fd); err != nil {
		closeCM(k.fd)
		return err
	}
	k.handle = k.created.id
	return nil
}

// claim moves the id to a new descriptor, from whichever of the given ones has it.
// The caller is locked to its thread.
func (k *kernelID) claim(from ...int) error {
	fd, err := openCM()
	if err != nil {
		return err
	}
	response := bytesOf(&k.migrated)
	for _, old := range from {
		body := C.struct_rdma_ucm_migrate_id{id: k.handle, fd: C.uint32_t(old), response: addressOf(response)}
		err = cmCommand{"migrate", C.RDMA_USER_CM_CMD_MIGRATE_ID, bytesOf(&body), response}.writeTo(fd)
		if err == nil {
			k.fd = fd
			return nil
		}
	}
	closeCM(fd)
	return err
}

// descriptors returns those that a listener's request may be on, the likeliest first.
func (k *kernelID) descriptors() []int { return append([]int{k.fd}, k.former...) }

// command may change k.fd.
func (k *kernelID) command(name string, code C.uint32_t, body, response []byte) error {
	c := cmCommand{name, code, body, response}
	if err := c.writeTo(k.fd); !errors.Is(err, syscall.EACCES) {
		return err
	}

	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	old := k.fd
	if err := k.claim(old); err != nil {
		return fmt.Errorf("rdma_cm %s, after the process changed its user: %w", name, err)
	}
	if k.listening {
		k.former = append(k.former, old)
	} else {
		closeCM(old)
	}
	return c.writeTo(k.fd)
}

// destroy drops the id's unread events too, and a listener's requests. On iWARP it
// waits for a connect that is in progress.
func (k *kernelID) destroy() {
	// Closing destroys it as well, but not while a child that is about to exec
	// shares the descriptor.
	k.destroyHandle(k.handle)
	for _, fd := range k.descriptors() {
		closeCM(fd)
	}
}

// destroyHandle destroys an id that is on k's descriptor.
func (k *kernelID) destroyHandle(handle C.uint32_t) {
	response := bytesOf(&k.destroyed)
	body := C.struct_rdma_ucm_destroy_id{id: handle, response: addressOf(response)}
	_ = k.command("destroy", C.RDMA_USER_CM_CMD_DESTROY_ID, bytesOf(&body), response) // It goes with its descriptor at the latest.
}

// setOption ignores failure: a kernel that lacks an option has a default.
func (k *kernelID) setOption(name C.uint32_t, value []byte) {
	value = append(k.option[:0], value...)
	body := C.struct_rdma_ucm_set_option{id: k.handle, level: C.RDMA_OPTION_ID, optname: name, optval: addressOf(value), optlen: C.uint32_t(len(value))}
	_ = k.command("set option", C.RDMA_USER_CM_CMD_SET_OPTION, bytesOf(&body), nil)
}

// unknownIndex stays in a route from a kernel before 5.8.
const unknownIndex = ^C.uint32_t(0)

func (k *kernelID) queryRoute() (C.struct_rdma_ucm_query_route_resp, error) {
	k.route.ibdev_index = unknownIndex
	response := bytesOf(&k.route)
	body := C.struct_rdma_ucm_query{id: k.handle, response: addressOf(response)}
	err := k.command("query", C.RDMA_USER_CM_CMD_QUERY_ROUTE, bytesOf(&body), response)
	return k.route, err
}

// advice returns the attributes that take the id's queue pair to a state.
func (k *kernelID) advice(state C.uint) (attr C.struct_ibv_qp_attr, mask C.int, err error) {
	response := bytesOf(&k.advised)
	body := C.struct_rdma_ucm_init_qp_attr{id: k.handle, qp_state: state, response: addressOf(response)}
	if err := k.command("init_qp_attr", C.RDMA_USER_CM_CMD_INIT_QP_ATTR, bytesOf(&body), response); err != nil {
		return attr, 0, err
	}
	advised := k.advised
	C.ibv_copy_qp_attr_from_kern(&attr, &advised)
	attr.qp_state = state
	return attr, C.int(advised.qp_attr_mask), nil
}

// nextEvent wraps syscall.EAGAIN if there is none.
func (k *kernelID) nextEvent() (C.struct_rdma_ucm_event_resp, error) {
	response := bytesOf(&k.event)
	body := C.struct_rdma_ucm_get_event{response: addressOf(response)}
	err := k.command("get event", C.RDMA_USER_CM_CMD_GET_EVENT, bytesOf(&body), response)
	return k.event, err
}
