package rdma

import (
	"errors"
	"fmt"
	"sync"
	"syscall"
	"unsafe"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

// errOverBudget is turned into advice where someone will read it.
var errOverBudget = errors.New("over the memlock budget")

// memory is what is registered with one device. A region is registered at its
// first use, for local access only, and stays so until its pool gives it up. It
// is safe for concurrent use.
type memory struct {
	device  verbs.Device
	limits  verbs.Limits
	network *Network
	warn    func(err error, doing string)

	mu      sync.Mutex // never held while taking or releasing a chunk
	regions map[*chunkpool.Region]registered
}

type registered struct {
	lease
	err    error // the device will never take the region
	forget func()
}

// A lease is a registration and its cost. The zero lease is none.
type lease struct {
	verbs.Registration
	pinned int
}

func (m *memory) short() bool { return m.limits.PinsMemory && m.network.budget.short() }

func (m *memory) key(region *chunkpool.Region, p priority) (verbs.Key, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	r, ok := m.regions[region]
	if !ok {
		mem := describe(region, region.Bytes())
		if r.lease, r.err = m.lease(mem, verbs.LocalWrite, p); errors.Is(r.err, syscall.EFAULT) {
			r.lease, r.err = m.lease(mem, 0, p) // Adopted memory may be read-only.
		}
		if r.err != nil && !errors.Is(r.err, syscall.EFAULT) && !errors.Is(r.err, verbs.ErrUnsupported) {
			return 0, r.err // Another try may do better.
		}
		r.forget = region.OnRetire(func() { m.drop(region) })
		m.regions[region] = r
	}
	return r.Key, r.err
}

func (m *memory) drop(region *chunkpool.Region) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.endLease(m.regions[region].lease)
	delete(m.regions, region)
}

func (m *memory) close() {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, r := range m.regions {
		r.forget()
		m.endLease(r.lease)
	}
	clear(m.regions)
}

func (m *memory) lease(mem verbs.Memory, access verbs.Access, p priority) (l lease, err error) {
	l.pinned = pages(mem.Bytes)
	if !m.charge(l.pinned, p) {
		return lease{}, errOverBudget
	}
	if l.Registration, err = m.device.Register(mem, access); err != nil {
		return lease{}, m.refused(l.pinned, err)
	}
	return l, nil
}

// leaseTarget registers just the bytes of b, as the target of a READ.
func (m *memory) leaseTarget(b chunkpool.Buf, p priority) (verbs.Segment, lease, bool) {
	if b.Region() == nil {
		return verbs.Segment{}, lease{}, false
	}
	access := verbs.LocalWrite
	if m.limits.ExposedSinks {
		access |= verbs.RemoteWrite
	}
	l, err := m.lease(describe(b.Region(), b.Bytes()), access, p)
	return verbs.Segment{Bytes: b.Bytes(), Key: l.Key}, l, err == nil
}

func (m *memory) endLease(l lease) {
	if l.pinned > 0 {
		m.warn(m.device.Deregister(l.Registration), "deregister memory")
		m.refund(l.pinned)
	}
}

// expose lets the peer of qp READ just the bytes of b.
func (m *memory) expose(qp verbs.QP, b chunkpool.Buf) (verbs.Exposure, error) {
	pinned := pages(b.Bytes())
	if !m.charge(pinned, transient) {
		return verbs.Exposure{}, errOverBudget
	}
	e, err := qp.Expose(describe(b.Region(), b.Bytes()))
	if err != nil {
		return e, m.refused(pinned, err)
	}
	return e, nil
}

func (m *memory) revoke(qp verbs.QP, e verbs.Exposure, b chunkpool.Buf) {
	m.warn(qp.Revoke(e), "revoke a peer's access")
	m.refund(pages(b.Bytes()))
}

func (m *memory) charge(n int, p priority) bool {
	if m.limits.PinsMemory && !m.network.budget.charge(n, p) {
		return false
	}
	m.network.registrations.Add(1)
	return true
}

func (m *memory) refund(n int) {
	m.network.registrations.Add(-1)
	if m.limits.PinsMemory {
		m.network.budget.refund(n)
	}
}

// refused is refund for a registration that failed. It returns the error to pass on.
func (m *memory) refused(n int, err error) error {
	if !m.limits.PinsMemory || !errors.Is(err, syscall.ENOMEM) {
		m.refund(n)
		return err
	}
	m.network.registrations.Add(-1)
	m.network.budget.refuse(n)
	return errOverBudget
}

func address(b []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(b))) }

// pages returns the size of the pages that b touches.
func pages(b []byte) int {
	const size = chunkpool.PageSize
	return (int(address(b)%size) + len(b) + size - 1) / size * size
}

// describe describes part of a region.
func describe(region *chunkpool.Region, part []byte) verbs.Memory {
	fd, offset, inFile := region.File()
	return verbs.Memory{Bytes: part, InFile: inFile, FD: fd, Offset: offset + int64(address(part)-address(region.Bytes()))}
}

// A keyCache spares a queue the device's lock. An entry outlives its region
// harmlessly, since no Buf can lead to it again.
type keyCache [256]struct {
	region *chunkpool.Region
	key    verbs.Key
}

func (q *queue) lookUp(b chunkpool.Buf, p priority) (verbs.Segment, error) {
	region := b.Region()
	if region == nil {
		return verbs.Segment{}, verbs.ErrUnsupported // It may be on the Go heap.
	}
	const fibonacci = 0x9e3779b97f4a7c15
	entry := &q.keys[uint64(address(region.Bytes()))*fibonacci>>56]
	if entry.region != region {
		key, err := q.device.memory.key(region, p)
		if err != nil {
			return verbs.Segment{}, err
		}
		entry.region, entry.key = region, key
	}
	return verbs.Segment{Bytes: b.Bytes(), Key: entry.key}, nil
}

// segment returns b as registered memory, if its region is or can be registered.
func (q *queue) segment(b chunkpool.Buf) (verbs.Segment, bool) {
	segment, err := q.lookUp(b, optional)
	return segment, err == nil
}

// register is segment for memory that we cannot do without.
func (q *queue) register(b chunkpool.Buf) (verbs.Segment, error) {
	segment, err := q.lookUp(b, essential)
	switch {
	case err == nil:
		return segment, nil
	case errors.Is(err, errOverBudget):
		return segment, q.worker.network.budget.explain(len(b.Region().Bytes()))
	}
	return segment, fmt.Errorf("register memory: %w", err)
}
