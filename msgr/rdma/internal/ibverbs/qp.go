//go:build linux

package ibverbs

// #include "shim.h"
import "C"

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"unsafe"

	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

// How a queue pair retries, in the units of ibv_modify_qp(3).
const (
	ackTimeout   = 18 // 1.07 s, which outlasts congestion
	retries      = 7  // the most there is: a silent peer fails a send in about 9 s
	rnrRetries   = 7  // for ever
	rnrDelay     = 12 // 0.64 ms
	hopLimit     = 64
	sequenceMask = 1<<24 - 1 // for packet sequence numbers, and queue pair numbers
)

// inlineSteps are the lengths to try when a card refuses the inline length
// asked for. No query gives its limit, and no errno tells that refusal from
// others: bnxt_re sets none.
var inlineSteps = []int{256, 128, 96, 80, 64, 48, 32, 0}

type qp struct {
	device      *device
	batch       *batch
	qp          *C.struct_ibv_qp
	port        verbs.Port
	psn         uint32
	maxInline   int
	exposeFlags C.uint
}

func (c *cq) CreateQP(config verbs.QPConfig) (verbs.QP, error) {
	q := &qp{device: c.device, batch: &c.batch, port: config.Port, psn: rand.Uint32() & sequenceMask}
	q.exposeFlags = C.IBV_ACCESS_REMOTE_READ
	if config.RelaxedOrdering {
		q.exposeFlags |= C.IBV_ACCESS_RELAXED_ORDERING
	}
	err := q.create(c, config, config.Inline)
	for _, step := range inlineSteps {
		if step < config.Inline && err != nil {
			err = q.create(c, config, step)
		}
	}
	if err != nil {
		return nil, err
	}

	if config.CM != nil {
		err = config.CM.(*cmID).adopt(q)
	} else {
		err = q.modify("INIT", &C.struct_ibv_qp_attr{
			qp_state: C.IBV_QPS_INIT, port_num: C.uint8_t(q.port.Number), pkey_index: C.uint16_t(q.port.PKeyIndex),
			qp_access_flags: q.access(),
		}, C.IBV_QP_STATE|C.IBV_QP_PKEY_INDEX|C.IBV_QP_PORT|C.IBV_QP_ACCESS_FLAGS)
	}
	if err != nil {
		return nil, errors.Join(err, q.Close())
	}
	return q, nil
}

func (q *qp) create(c *cq, config verbs.QPConfig, inline int) error {
	attr := C.struct_ibv_qp_init_attr{send_cq: c.cq, recv_cq: c.cq, qp_type: C.IBV_QPT_RC}
	attr.cap.max_send_wr = C.uint32_t(config.SendDepth)
	attr.cap.max_send_sge = C.uint32_t(config.Segments)
	attr.cap.max_inline_data = C.uint32_t(inline)
	if config.SRQ != nil {
		attr.srq = config.SRQ.(*srq).srq
	} else {
		attr.cap.max_recv_wr, attr.cap.max_recv_sge = C.uint32_t(config.ReceiveDepth), 1
	}
	created, errno := C.ibv_create_qp(q.device.pd, &attr)
	if created == nil {
		return failure("ibv_create_qp", errno)
	}
	// bnxt_re cuts short a queue that is too deep, where others refuse it.
	if int(attr.cap.max_send_wr) < config.SendDepth || config.SRQ == nil && int(attr.cap.max_recv_wr) < config.ReceiveDepth {
		C.ibv_destroy_qp(created)
		return failure("ibv_create_qp", errors.New("the device's queues are not deep enough"))
	}
	q.qp, q.maxInline = created, min(inline, int(attr.cap.max_inline_data))
	return nil
}

// access is what the peer may do to memory whose registration allows it too.
func (q *qp) access() C.uint {
	if q.device.Limits().ExposedSinks {
		return C.IBV_ACCESS_REMOTE_READ | C.IBV_ACCESS_REMOTE_WRITE
	}
	return C.IBV_ACCESS_REMOTE_READ
}

func (q *qp) modify(state string, attr *C.struct_ibv_qp_attr, mask C.int) error {
	result, errno := C.ibv_modify_qp(q.qp, attr, mask)
	return check("ibv_modify_qp to "+state, result, errno)
}

func (q *qp) Endpoint() verbs.Endpoint {
	return verbs.Endpoint{LID: q.port.LID, QP: verbs.QPNumber(q.qp.qp_num), PSN: q.psn, GID: q.port.GID}
}

func (q *qp) MaxInline() int { return q.maxInline }

func (q *qp) Connect(route verbs.Route) error {
	mtu, ok := mtuCode(route.MTU)
	switch {
	case !ok || route.MTU > q.port.MTU:
		return fmt.Errorf("%s port %d, whose MTU is %d, cannot use a path MTU of %d", q.port.Device, q.port.Number, q.port.MTU, route.MTU)
	case route.Peer.QP > sequenceMask || route.Peer.PSN > sequenceMask:
		return fmt.Errorf("the peer's queue pair number %#x or packet number %#x has more than 24 bits", route.Peer.QP, route.Peer.PSN)
	}
	reads := readDepth(route.Reads)

	err := q.modify("RTR", &C.struct_ibv_qp_attr{
		qp_state: C.IBV_QPS_RTR, ah_attr: q.pathTo(route), path_mtu: mtu,
		dest_qp_num: C.uint32_t(route.Peer.QP), rq_psn: C.uint32_t(route.Peer.PSN),
		max_dest_rd_atomic: reads, min_rnr_timer: rnrDelay,
	}, C.IBV_QP_STATE|C.IBV_QP_AV|C.IBV_QP_PATH_MTU|C.IBV_QP_DEST_QPN|C.IBV_QP_RQ_PSN|C.IBV_QP_MAX_DEST_RD_ATOMIC|C.IBV_QP_MIN_RNR_TIMER)
	if err != nil {
		return fmt.Errorf("no path from GID %v to %v: %w", GIDInfo{GID: q.port.GID}.Addr(), GIDInfo{GID: route.Peer.GID}.Addr(), err)
	}
	return q.modify("RTS", &C.struct_ibv_qp_attr{
		qp_state: C.IBV_QPS_RTS, sq_psn: C.uint32_t(q.psn), max_rd_atomic: reads,
		timeout: ackTimeout, retry_cnt: retries, rnr_retry: rnrRetries,
	}, C.IBV_QP_STATE|C.IBV_QP_SQ_PSN|C.IBV_QP_MAX_QP_RD_ATOMIC|C.IBV_QP_TIMEOUT|C.IBV_QP_RETRY_CNT|C.IBV_QP_RNR_RETRY)
}

// pathTo returns a global path, even within an InfiniBand subnet, where that adds 40
// bytes to a packet. Every port takes one, while a virtual function takes no other
// and its peer cannot tell that it is one.
func (q *qp) pathTo(route verbs.Route) C.struct_ibv_ah_attr {
	path := C.struct_ibv_ah_attr{
		is_global: 1, dlid: C.uint16_t(route.Peer.LID), sl: C.uint8_t(route.ServiceLevel), port_num: C.uint8_t(q.port.Number),
		grh: C.struct_ibv_global_route{sgid_index: C.uint8_t(q.port.GIDIndex), hop_limit: hopLimit, traffic_class: C.uint8_t(route.TrafficClass)},
	}
	copy(bytesOf(&path.grh.dgid), route.Peer.GID[:])
	return path
}

func (q *qp) PostSends(sends []verbs.Send) (int, error) { return q.batch.postSends(q.qp, sends) }

func (q *qp) PostReads(reads []verbs.Read) (int, error) { return q.batch.postReads(q.qp, reads) }

func (q *qp) PostReceives(receives []verbs.Receive) (int, error) {
	return q.batch.postReceives(q.qp, nil, receives)
}

func (q *qp) Expose(mem verbs.Memory) (verbs.Exposure, error) {
	mr, err := q.device.register(mem.Bytes, q.exposeFlags)
	if err != nil {
		return verbs.Exposure{}, err
	}
	return verbs.Exposure{
		Remote: verbs.Remote{Addr: uint64(mr.addr), Key: verbs.Key(mr.rkey)},
		Handle: uintptr(unsafe.Pointer(mr)),
	}, nil
}

func (q *qp) Revoke(e verbs.Exposure) error { return deregister(e.Handle) }

func (q *qp) Fail() error {
	return q.modify("ERR", &C.struct_ibv_qp_attr{qp_state: C.IBV_QPS_ERR}, C.IBV_QP_STATE)
}

func (q *qp) Close() error {
	result, errno := C.ibv_destroy_qp(q.qp)
	return checkDestroy("ibv_destroy_qp", result, errno)
}
