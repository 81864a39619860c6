//go:build linux

package shm

import "github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"

// A card completes a send while the peer's program sleeps. Here the peer would have to wake, take
// it, and ring our bell, and that wake-up is a quarter of what a call costs a quiet daemon. So a lone
// send to a peer that is asleep is copied to the page, and completes at once.

// maxEarly is the longest such send. It adds that much to what an idle queue pair has touched.
const maxEarly = 20 << 10

// An earlySend has its slot, and its part of the spill, until the peer has taken it.
type earlySend struct {
	untaken bool
	count   uint32 // the sends before it
	spilled int
}

// fillEarly is fill for a send that can complete at once, and reports whether this is one.
func (q *qp) fillEarly(send *verbs.Send) bool {
	if len(q.own.slots) == 1 { // The next send would wait for the slot, and no bell would say that it is free.
		return false
	}
	if q.sends.Len() > 1 || len(send.Segments) == 0 || q.profile.IWARP || q.peer.status == nil ||
		q.peer.armed.Load() == 0 || q.earlyUntaken(q.peer.taken.Load()) {
		return false
	}
	length := 0
	for _, segment := range send.Segments {
		if r, _ := q.device.locate(segment, 0); r == nil {
			return false
		}
		length += len(segment.Bytes)
	}
	if length > maxEarly {
		return false
	}
	at, _ := q.spill.take(length) // It is empty.
	s := q.own.slot(q.posted)
	s.references()[0] = reference{uint64(spillStart + at), uint32(length), pageFile}
	for _, segment := range send.Segments {
		at += copy(q.own.spill[at:], segment.Bytes)
	}
	q.early = earlySend{untaken: true, count: q.posted, spilled: length}
	s.shape = shape{references: 1}
	s.number.Store(q.posted + 1)
	return true
}

// earlyUntaken reports whether there is an early send beyond those that the peer has taken.
func (q *qp) earlyUntaken(taken uint32) bool {
	if q.early.untaken && taken != q.early.count {
		q.spill.used -= q.early.spilled
		q.early = earlySend{}
	}
	return q.early.untaken
}
