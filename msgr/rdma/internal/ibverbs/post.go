//go:build linux

package ibverbs

/*
#cgo noescape post_sends
#cgo nocallback post_sends
#cgo noescape post_receives
#cgo nocallback post_receives
#include "shim.h"
*/
import "C"

import (
	"slices"
	"unsafe"

	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

// A batch is where requests are laid out for one call to C. It holds no
// pointers, as cgo requires, and grows only until it fits the largest batch.
type batch struct {
	requests []C.struct_request
	segments []C.struct_ibv_sge
	inlined  []byte
}

func (b *batch) reset() {
	b.requests, b.segments, b.inlined = b.requests[:0], b.segments[:0], b.inlined[:0]
}

func (b *batch) addSegment(s verbs.Segment) {
	b.segments = append(b.segments, C.struct_ibv_sge{addr: addressOf(s.Bytes), length: C.uint32_t(len(s.Bytes)), lkey: C.uint32_t(s.Key)})
}

func (b *batch) addSend(send *verbs.Send) {
	request := C.struct_request{id: C.uint64_t(send.ID), opcode: C.IBV_WR_SEND, segments: C.uint16_t(len(send.Segments))}
	if send.Signalled {
		request.flags = C.IBV_SEND_SIGNALED
	}
	if len(send.Inline) > 0 {
		request.flags |= C.IBV_SEND_INLINE
		request.segments = 1
		b.segments = append(b.segments, C.struct_ibv_sge{addr: C.uint64_t(len(b.inlined)), length: C.uint32_t(len(send.Inline))})
		b.inlined = append(b.inlined, send.Inline...)
	} else {
		for _, segment := range send.Segments {
			b.addSegment(segment)
		}
	}
	b.requests = append(b.requests, request)
}

func (b *batch) postSends(qp *C.struct_ibv_qp, sends []verbs.Send) (posted int, err error) {
	for group := range slices.Chunk(sends, maxBatch) {
		b.reset()
		for i := range group {
			b.addSend(&group[i])
		}
		if err := b.postToSendQueue(qp, &posted); err != nil {
			return posted, err
		}
	}
	return posted, nil
}

func (b *batch) postReads(qp *C.struct_ibv_qp, reads []verbs.Read) (posted int, err error) {
	for group := range slices.Chunk(reads, maxBatch) {
		b.reset()
		for _, read := range group {
			b.addSegment(read.Into)
			b.requests = append(b.requests, C.struct_request{
				id: C.uint64_t(read.ID), opcode: C.IBV_WR_RDMA_READ, flags: C.IBV_SEND_SIGNALED, segments: 1,
				remote_addr: C.uint64_t(read.From.Addr), rkey: C.uint32_t(read.From.Key),
			})
		}
		if err := b.postToSendQueue(qp, &posted); err != nil {
			return posted, err
		}
	}
	return posted, nil
}

// postToSendQueue posts the batch, and adds the number taken to posted.
func (b *batch) postToSendQueue(qp *C.struct_ibv_qp, posted *int) error {
	inlined := (*C.char)(unsafe.Pointer(unsafe.SliceData(b.inlined)))
	outcome, errno := C.post_sends(qp, &b.requests[0], C.int(len(b.requests)), unsafe.SliceData(b.segments), inlined)
	*posted += int(outcome.posted)
	return check("ibv_post_send", outcome.error, errno)
}

// postReceives posts to srq if it is not nil, and otherwise to qp.
func (b *batch) postReceives(qp *C.struct_ibv_qp, srq *C.struct_ibv_srq, receives []verbs.Receive) (posted int, err error) {
	for group := range slices.Chunk(receives, maxBatch) {
		b.reset()
		for _, receive := range group {
			b.addSegment(receive.Into)
			b.requests = append(b.requests, C.struct_request{id: C.uint64_t(receive.ID)})
		}
		outcome, errno := C.post_receives(qp, srq, &b.requests[0], C.int(len(group)), &b.segments[0])
		posted += int(outcome.posted)
		if err := check("ibv_post_recv", outcome.error, errno); err != nil {
			return posted, err
		}
	}
	return posted, nil
}
