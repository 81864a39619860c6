package rdma

import (
	"errors"
	"os"
	"sync"
	"syscall"
	"unsafe"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

// errOverBudget is turned into advice where someone will read it.
var errOverBudget = errors.New("over the memlock budget")

// memory is what is registered with one device, and its cost to the budget. Each
// registration is charged first, on a loop, and then made by a control call. It is
// safe for concurrent use.
type memory struct {
	device *device
	// regionAccess is for the pool's regions, and targetAccess for memory that is
	// registered for one READ to fill.
	regionAccess, targetAccess verbs.Access

	mu      sync.Mutex // never held while taking or releasing a chunk, or in a slow call
	regions map[*chunkpool.Region]*registeredRegion
}

// A lease is a registration and its cost. The zero lease is none.
type lease struct {
	verbs.Registration
	pinned int
}

func newMemory(d *device) *memory {
	access := verbs.LocalWrite
	if !d.network.config.NoRelaxedOrdering {
		access |= verbs.RelaxedOrdering
	}
	m := &memory{device: d, regionAccess: access, targetAccess: access, regions: map[*chunkpool.Region]*registeredRegion{}}
	if d.windowsPerSocket > 0 {
		m.regionAccess |= verbs.BindWindows
	}
	if d.limits.ExposedSinks {
		m.targetAccess |= verbs.RemoteWrite
	}
	return m
}

func (m *memory) short() bool { return m.device.limits.PinsMemory && m.device.network.budget.short() }

// charge pays for registering b, which register or expose must then do.
func (m *memory) charge(b []byte, p priority) error {
	n := m.device.network
	if m.device.limits.PinsMemory && !n.budget.charge(pages(b), p) {
		return errOverBudget
	}
	n.registrations.Add(1)
	return nil
}

func (m *memory) refund(pinned int) {
	m.device.network.registrations.Add(-1)
	if m.device.limits.PinsMemory {
		m.device.network.budget.refund(pinned)
	}
}

// refused is refund for a registration that failed. It returns the error to pass on.
func (m *memory) refused(pinned int, err error) error {
	if !m.device.limits.PinsMemory || !errors.Is(err, syscall.ENOMEM) {
		m.refund(pinned)
		return err
	}
	m.device.network.registrations.Add(-1)
	m.device.network.budget.refuse(pinned)
	return errOverBudget
}

// register, endLease, expose and revoke are control calls.
func (m *memory) register(mem verbs.Memory, access verbs.Access) (lease, error) {
	registration, err := m.device.Register(mem, access)
	return m.leaseOf(mem, registration, err)
}

func (m *memory) leaseOf(mem verbs.Memory, registration verbs.Registration, err error) (lease, error) {
	if err != nil {
		return lease{}, m.refused(pages(mem.Bytes), err)
	}
	return lease{registration, pages(mem.Bytes)}, nil
}

func (m *memory) endLease(l lease) {
	if l.pinned > 0 {
		m.device.warn(m.device.Deregister(l.Registration), "deregister memory")
		m.refund(l.pinned)
	}
}

// expose lets the peer of qp READ just the bytes of b.
func (m *memory) expose(qp verbs.QP, b chunkpool.Buf) (verbs.Exposure, error) {
	e, err := qp.Expose(m.describe(b.Region(), b.Bytes()))
	if err != nil {
		return e, m.refused(pages(b.Bytes()), err)
	}
	return e, nil
}

func (m *memory) revoke(qp verbs.QP, e verbs.Exposure, b chunkpool.Buf) {
	m.device.warn(qp.Revoke(e), "revoke a peer's access")
	m.refund(pages(b.Bytes()))
}

func address(b []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(b))) }

// startsWith reports whether prefix is the very memory that b starts with.
func startsWith(b, prefix chunkpool.Buf) bool {
	return address(b.Bytes()) == address(prefix.Bytes()) && prefix.Len() <= b.Len()
}

// pages returns the size of the pages that b touches, which is what the kernel pins.
func pages(b []byte) int { return pagesOfSize(address(b), len(b), os.Getpagesize()) }

func pagesOfSize(start uintptr, length, size int) int {
	return (int(start%uintptr(size)) + length + size - 1) / size * size
}

// describe describes part of a region. It names the region's file only to a device that
// gives it to peers, and only if the region's pool allows that.
func (m *memory) describe(region *chunkpool.Region, part []byte) verbs.Memory {
	fd, offset, inFile := region.File()
	if !inFile || !m.device.limits.MapsFiles || !region.Disclose() {
		return verbs.Memory{Bytes: part}
	}
	return verbs.Memory{Bytes: part, InFile: true, FD: fd, Offset: offset + int64(address(part)-address(region.Bytes()))}
}
