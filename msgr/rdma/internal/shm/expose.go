//go:build linux

package shm

import (
	"fmt"
	"math"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

// An exposed is our own record of an exposure. It has no length while its place is free.
type exposed struct {
	key    verbs.Key
	length int
	file   *ownFile
}

var errNotShared = fmt.Errorf("%w: the peer cannot map the memory", verbs.ErrUnsupported)

func (q *qp) Expose(mem verbs.Memory) (verbs.Exposure, error) {
	file, err := q.device.admit(mem)
	if err != nil {
		return verbs.Exposure{}, err
	}
	remote, err := q.publish(file, mem.Offset, len(mem.Bytes))
	if err != nil {
		q.device.release(file)
		_ = q.device.provider.pin(-len(mem.Bytes))
		return verbs.Exposure{}, err
	}
	q.device.provider.registrationsMade.Add(1)
	return verbs.Exposure{Remote: remote}, nil
}

func (q *qp) Revoke(e verbs.Exposure) error {
	was, err := q.withdraw(e.Key)
	if err != nil {
		return err
	}
	q.device.release(was.file)
	return q.device.provider.pin(-was.length)
}

// publish enters a range of a file in the page's table of what the peer may READ.
func (q *qp) publish(file *ownFile, offset int64, length int) (verbs.Remote, error) {
	place := slices.Index(q.exposed, exposed{})
	if place < 0 {
		place = len(q.exposed)
	}
	if !q.connected || place == q.config.SendDepth || length == 0 || length > math.MaxUint32 {
		return verbs.Remote{}, fmt.Errorf("expose %d bytes: %w", length, unix.EINVAL)
	}
	if !q.share(file) {
		return verbs.Remote{}, errNotShared
	}
	if place == len(q.exposed) {
		q.exposed = append(q.exposed, exposed{})
	}
	q.lastExpose++
	key, e := makeKey(place, q.lastExpose), &q.own.exposures[place]
	q.exposed[place], e.reference = exposed{key, length, file}, reference{uint64(offset), uint32(length), file.name}
	e.key.Store(uint32(key))
	return verbs.Remote{Addr: uint64(offset), Key: key}, nil
}

// withdraw takes a range out of that table, and returns what it was.
func (q *qp) withdraw(key verbs.Key) (was exposed, err error) {
	place := int(key & placeMask)
	if place >= len(q.exposed) || q.exposed[place].length == 0 || q.exposed[place].key != key {
		return was, fmt.Errorf("key %#x is not exposed", key)
	}
	q.own.exposures[place].key.Store(0)
	was, q.exposed[place] = q.exposed[place], exposed{}
	return was, nil
}
