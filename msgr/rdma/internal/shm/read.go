package shm

import (
	"fmt"
	"math"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

func (q *qp) Expose(mem verbs.Memory) (verbs.Exposure, error) {
	place := slices.Index(q.exposed, 0)
	if place < 0 {
		place = len(q.exposed)
	}
	if !q.connected || place == q.config.SendDepth || len(mem.Bytes) == 0 || len(mem.Bytes) > math.MaxUint32 {
		return verbs.Exposure{}, fmt.Errorf("expose %d bytes: %w", len(mem.Bytes), unix.EINVAL)
	}
	inode, err := q.device.admit(mem)
	if err != nil {
		return verbs.Exposure{}, err
	}
	file, err := q.link.pass(mem.FD, inode)
	if err != nil {
		_ = q.device.provider.pin(-len(mem.Bytes))
		return verbs.Exposure{}, err
	}
	if place == len(q.exposed) {
		q.exposed = append(q.exposed, 0)
	}
	q.exposed[place] = len(mem.Bytes)
	q.lastExpose++
	key, e := makeKey(place, q.lastExpose), &q.own.exposures[place]
	e.reference = reference{uint64(mem.Offset), uint32(len(mem.Bytes)), file}
	e.key.Store(uint32(key))
	return verbs.Exposure{Remote: verbs.Remote{Addr: uint64(mem.Offset), Key: key}}, nil
}

func (q *qp) Revoke(e verbs.Exposure) error {
	place := int(e.Key & placeMask)
	if place >= len(q.exposed) || q.exposed[place] == 0 || !q.own.exposures[place].key.CompareAndSwap(uint32(e.Key), 0) {
		return fmt.Errorf("key %#x is not exposed", e.Key)
	}
	length := q.exposed[place]
	q.exposed[place] = 0
	return q.device.provider.pin(-length)
}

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
