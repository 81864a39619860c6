//go:build linux

package shm

import (
	"fmt"

	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

func (q *qp) PostReads(reads []verbs.Read) (int, error) {
	if q.maxReads == 0 {
		return 0, fmt.Errorf("READ: %w", verbs.ErrUnsupported)
	}
	q.cq.activate(q)
	for n, read := range reads {
		if err := q.checkRoom(); err != nil {
			return n, err
		}
		*q.reads.Add() = read
		q.cq.expect(1)
	}
	return len(reads), nil
}

// read does the oldest READ. One for each poll is fair to other queue pairs, and
// lets the caller use the bytes while they are in the cache.
func (q *qp) read(dst []verbs.Completion) int {
	if status := q.copyExposed(q.reads.At(0)); status != verbs.Success {
		q.fail(verbs.OpRead, status, status.String())
		return 0
	}
	q.succeed(&dst[0], q.takeRead(), verbs.OpRead, 0)
	return 1
}

func (q *qp) takeRead() verbs.RequestID {
	id := q.reads.At(0).ID
	q.reads.Drop()
	q.cq.outstanding--
	return id
}

func (q *qp) copyExposed(read *verbs.Read) verbs.Status {
	access := verbs.LocalWrite
	if q.profile.IWARP {
		access |= verbs.RemoteWrite
	}
	if r, _ := q.device.locate(read.Into, access); r == nil {
		return verbs.LocalProtectionError
	}
	place := int(read.From.Key & placeMask)
	if place >= len(q.peer.exposures) || read.From.Key>>placeBits == 0 {
		return verbs.RemoteAccessError
	}
	e := &q.peer.exposures[place]
	if status := q.stands(e, read.From.Key); status != verbs.Success {
		return status
	}
	ref := e.reference
	from, ok := q.follow(ref)
	skip := read.From.Addr - ref.offset
	if !ok || skip > uint64(len(from)) || len(read.Into.Bytes) > len(from[skip:]) {
		return verbs.RemoteAccessError
	}
	copy(read.Into.Bytes, from[skip:])
	q.endCopy()
	return q.stands(e, read.From.Key)
}

// stands says whether the peer still stands behind an exposure.
func (q *qp) stands(e *exposure, key verbs.Key) verbs.Status {
	revoked := e.key.Load() != uint32(key)
	switch {
	case q.hungUp || q.peer.failed() != verbs.Success:
		return verbs.RetriesExceeded
	case revoked:
		return verbs.RemoteAccessError
	}
	return verbs.Success
}
