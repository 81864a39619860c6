//go:build linux

package ibverbs

/*
#cgo noescape poll_cq
#cgo nocallback poll_cq
#cgo noescape poll_timed_cq
#cgo nocallback poll_timed_cq
#cgo nocallback arm_cq
#cgo nocallback take_cq_event
#include "shim.h"
*/
import "C"

import (
	"errors"
	"syscall"

	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

// maxBatch is the most requests or completions in one call to C.
const maxBatch = C.MAX_BATCH

// Statuses are passed on by number. If one differed, its negation here would
// overflow, and the package would not compile.
const (
	_ = -(verbs.Success ^ C.IBV_WC_SUCCESS)
	_ = -(verbs.LocalLengthError ^ C.IBV_WC_LOC_LEN_ERR)
	_ = -(verbs.LocalOperationError ^ C.IBV_WC_LOC_QP_OP_ERR)
	_ = -(verbs.LocalProtectionError ^ C.IBV_WC_LOC_PROT_ERR)
	_ = -(verbs.Flushed ^ C.IBV_WC_WR_FLUSH_ERR)
	_ = -(verbs.WindowBindError ^ C.IBV_WC_MW_BIND_ERR)
	_ = -(verbs.BadResponse ^ C.IBV_WC_BAD_RESP_ERR)
	_ = -(verbs.LocalAccessError ^ C.IBV_WC_LOC_ACCESS_ERR)
	_ = -(verbs.RemoteInvalidRequest ^ C.IBV_WC_REM_INV_REQ_ERR)
	_ = -(verbs.RemoteAccessError ^ C.IBV_WC_REM_ACCESS_ERR)
	_ = -(verbs.RemoteOperationError ^ C.IBV_WC_REM_OP_ERR)
	_ = -(verbs.RetriesExceeded ^ C.IBV_WC_RETRY_EXC_ERR)
	_ = -(verbs.ReceiverNotReady ^ C.IBV_WC_RNR_RETRY_EXC_ERR)
)

type cq struct {
	device  *device
	id      verbs.QueueID
	channel *C.struct_ibv_comp_channel
	cq      *C.struct_ibv_cq
	timed   bool
	armed   bool // and no event has been taken since

	polled [maxBatch]C.struct_ibv_wc
	ticks  [maxBatch]C.uint64_t
	batch  batch // shared by the queues that complete here
}

func (d *device) CreateCQ(config verbs.CQConfig) (verbs.CQ, error) {
	channel, errno := C.ibv_create_comp_channel(d.card.context)
	if channel == nil {
		return nil, failure("ibv_create_comp_channel", errno)
	}
	if err := syscall.SetNonblock(int(channel.fd), true); err != nil {
		C.ibv_destroy_comp_channel(channel)
		return nil, failure("fcntl", err)
	}
	c := &cq{device: d, id: config.ID, channel: channel}
	depth, id, vector := C.int(config.Depth), C.uintptr_t(config.ID), C.int(config.Vector)
	if config.Timestamps && d.card.clock.kHz != 0 {
		c.cq = C.create_timed_cq(channel, depth, id, vector)
		c.timed = c.cq != nil
	}
	if !c.timed {
		if c.cq, errno = C.create_cq(channel, depth, id, vector); c.cq == nil {
			C.ibv_destroy_comp_channel(channel)
			return nil, failure("ibv_create_cq", errno)
		}
	}
	return c, nil
}

var errPoll = errors.New("ibv_poll_cq failed")

func (c *cq) Poll(dst []verbs.Completion) (int, error) {
	n := C.int(min(len(dst), maxBatch))
	switch {
	case n == 0:
	case c.timed:
		n = C.poll_timed_cq(c.cq, n, &c.polled[0], &c.ticks[0])
	default:
		n = C.poll_cq(c.cq, n, &c.polled[0])
	}
	if n < 0 {
		return 0, errPoll
	}
	for i := range n {
		wc := &c.polled[i]
		dst[i] = verbs.Completion{ID: verbs.RequestID(wc.wr_id), QP: verbs.QPNumber(wc.qp_num), Status: verbs.Status(wc.status)}
		if wc.status != C.IBV_WC_SUCCESS {
			continue
		}
		switch wc.opcode {
		case C.IBV_WC_SEND:
			dst[i].Op = verbs.OpSend
		case C.IBV_WC_RDMA_READ:
			dst[i].Op = verbs.OpRead
		case C.IBV_WC_BIND_MW, C.IBV_WC_LOCAL_INV:
			dst[i].Op = verbs.OpWindow
		case C.IBV_WC_RECV:
			dst[i].Op, dst[i].Length = verbs.OpReceive, uint32(wc.byte_len)
		}
		if c.timed {
			dst[i].DeviceTime = c.device.card.clock.time(c.ticks[i])
		}
	}
	return int(n), nil
}

func (c *cq) Arm() error {
	if c.armed {
		return nil
	}
	result, errno := C.arm_cq(c.cq)
	c.armed = result == 0
	return check("ibv_req_notify_cq", result, errno)
}

// Disarm does nothing: a card cannot take back a request for an event.
func (c *cq) Disarm() {}

func (c *cq) FD() int { return int(c.channel.fd) }

func (c *cq) Acknowledge() {
	if C.take_cq_event(c.channel) {
		c.armed = false
	}
}

func (c *cq) Close() error {
	result, errno := C.ibv_destroy_cq(c.cq)
	if C.ibv_destroy_comp_channel(c.channel) != 0 {
		// After a removal the library may still count the queue as a user of
		// the channel. It then keeps both, but need not keep the descriptor.
		syscall.Close(c.FD())
	}
	return checkDestroy("ibv_destroy_cq", result, errno)
}

type srq struct {
	srq   *C.struct_ibv_srq
	batch *batch
}

func (c *cq) CreateSRQ(depth int) (verbs.SRQ, error) {
	if c.device.Limits().MaxSRQDepth == 0 {
		return nil, failure("ibv_create_srq", verbs.ErrUnsupported)
	}
	attr := C.struct_ibv_srq_init_attr{srq_context: C.uintptr_t(c.id), max_wr: C.uint32_t(depth), max_sge: 1}
	created, errno := C.ibv_create_srq(c.device.pd, &attr)
	if created == nil {
		if errors.Is(errno, errors.ErrUnsupported) {
			errno = verbs.ErrUnsupported // The card can, but its provider cannot.
		}
		return nil, failure("ibv_create_srq", errno)
	}
	return &srq{created, &c.batch}, nil
}

func (s *srq) PostReceives(receives []verbs.Receive) (int, error) {
	return s.batch.postReceives(nil, s.srq, receives)
}

func (s *srq) Close() error {
	result, errno := C.ibv_destroy_srq(s.srq)
	return checkDestroy("ibv_destroy_srq", result, errno)
}
