//go:build linux

package shm

import (
	"fmt"
	"math"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

func (q *qp) Expose(mem verbs.Memory) (verbs.Exposure, error) {
	inode, err := q.device.admit(mem)
	if err != nil {
		return verbs.Exposure{}, err
	}
	remote, err := q.publish(mem.FD, inode, mem.Offset, len(mem.Bytes))
	if err != nil {
		_ = q.device.provider.pin(-len(mem.Bytes))
		return verbs.Exposure{}, err
	}
	q.device.provider.registrationsMade.Add(1)
	return verbs.Exposure{Remote: remote}, nil
}

func (q *qp) Revoke(e verbs.Exposure) error {
	length, err := q.withdraw(e.Key)
	if err != nil {
		return err
	}
	return q.device.provider.pin(-length)
}

// publish enters a range of a file in the page's table of what the peer may READ.
func (q *qp) publish(fd int, inode inode, offset int64, length int) (verbs.Remote, error) {
	place := slices.Index(q.exposed, 0)
	if place < 0 {
		place = len(q.exposed)
	}
	if !q.connected || place == q.config.SendDepth || length == 0 || length > math.MaxUint32 {
		return verbs.Remote{}, fmt.Errorf("expose %d bytes: %w", length, unix.EINVAL)
	}
	file, err := q.link.pass(fd, inode)
	if err != nil {
		return verbs.Remote{}, err
	}
	if place == len(q.exposed) {
		q.exposed = append(q.exposed, 0)
	}
	q.exposed[place] = length
	q.lastExpose++
	key, e := makeKey(place, q.lastExpose), &q.own.exposures[place]
	e.reference = reference{uint64(offset), uint32(length), file}
	e.key.Store(uint32(key))
	return verbs.Remote{Addr: uint64(offset), Key: key}, nil
}

// withdraw takes a range out of that table, and returns its length.
func (q *qp) withdraw(key verbs.Key) (length int, err error) {
	place := int(key & placeMask)
	if place >= len(q.exposed) || q.exposed[place] == 0 || q.own.exposures[place].key.Load() != uint32(key) {
		return 0, fmt.Errorf("key %#x is not exposed", key)
	}
	q.own.exposures[place].key.Store(0)
	length, q.exposed[place] = q.exposed[place], 0
	return length, nil
}
