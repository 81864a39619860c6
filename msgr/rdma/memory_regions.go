package rdma

import (
	"errors"
	"fmt"
	"slices"
	"syscall"
	"time"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

// A registeredRegion is a region as a device knows it. A region is registered at its
// first use, with no remote access, and stays so until its pool gives it up. Only
// its memory's lock guards it until that is done, and then it never changes.
type registeredRegion struct {
	lease
	access verbs.Access
	forget func() // cancels the call that the region's retirement would make

	// waiting has the queues to wake, while a control call is registering it.
	waiting []*queue
	// err is why the device would not take the region. If it may yet, retryAt says
	// when to ask again.
	err     error
	retryAt time.Time
}

// region returns the registration of the region of b. If that is being made, it
// returns errWait, and the queue's retries will run when it is done.
func (m *memory) region(q *queue, b chunkpool.Buf, p priority) (*registeredRegion, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	region := b.Region()
	r := m.regions[region]
	if r != nil && !r.retryAt.IsZero() && time.Now().After(r.retryAt) {
		r.forget()
		delete(m.regions, region)
		r = nil
	}
	switch {
	case r == nil:
		return m.addRegion(q, b, p)
	case r.waiting == nil:
		return r, r.err
	case !slices.Contains(r.waiting, q):
		r.waiting = append(r.waiting, q)
	}
	return nil, errWait
}

func (m *memory) addRegion(q *queue, b chunkpool.Buf, p priority) (*registeredRegion, error) {
	region := b.Region()
	if err := m.charge(region.Bytes(), p); err != nil {
		return nil, err
	}
	if !m.device.limits.SlowControl {
		r := m.registerRegion(region)
		m.keep(region, r)
		return r, r.err
	}
	pending := &registeredRegion{waiting: []*queue{q}}
	m.regions[region] = pending
	b = b.Share() // It keeps the region from being retired.
	m.device.hold()
	q.worker.newSequence().add(forFirmware, func() {
		r := m.registerRegion(region)
		m.mu.Lock()
		defer m.mu.Unlock()
		m.keep(region, r)
	}, func() {
		b.Release()
		for _, q := range pending.waiting {
			q.retries.now.Post()
		}
		m.device.release()
	})
	return nil, errWait
}

// registerRegion is a control call.
func (m *memory) registerRegion(region *chunkpool.Region) *registeredRegion {
	mem, r := m.describe(region, region.Bytes()), &registeredRegion{access: m.regionAccess}
	registration, err := m.device.Register(mem, r.access)
	if errors.Is(err, syscall.EFAULT) {
		// Adopted memory may be read-only. The kernel counts binding windows as writing.
		r.access &^= verbs.LocalWrite | verbs.BindWindows
		registration, err = m.device.Register(mem, r.access)
	}
	r.lease, r.err = m.leaseOf(mem, registration, err)
	if err != nil && !errors.Is(err, syscall.EFAULT) && !errors.Is(err, verbs.ErrUnsupported) {
		r.retryAt = time.Now().Add(retryTime)
	}
	return r
}

// keep notes what came of registering a region. The budget remembers its own refusals.
func (m *memory) keep(region *chunkpool.Region, r *registeredRegion) {
	if errors.Is(r.err, errOverBudget) {
		delete(m.regions, region)
		return
	}
	r.forget = region.OnRetire(func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.drop(region)
	})
	m.regions[region] = r
}

// drop deregisters a region. On a slow device that may end after its memory has gone
// back to the system, which is safe: the device holds on to the old pages, and no
// request or window refers to them.
func (m *memory) drop(region *chunkpool.Region) {
	r := m.regions[region]
	delete(m.regions, region)
	switch {
	case r == nil:
	case m.device.limits.SlowControl:
		m.device.calls.add(forFirmware, func() { m.endLease(r.lease) }, nil)
	default:
		m.endLease(r.lease)
	}
}

// close drops every region, ahead of any control call that the device is given later.
func (m *memory) close() {
	m.mu.Lock()
	defer m.mu.Unlock()
	for region, r := range m.regions {
		r.forget()
		m.drop(region)
	}
}

// A keyCache spares a queue the memory's lock. An entry outlives its region
// harmlessly, since no Buf can lead to it again.
type keyCache [256]struct {
	region     *chunkpool.Region
	registered *registeredRegion
}

// registration returns the registration of the region of b, which it makes if there
// is none. A socket that gets errWait should retry later.
func (q *queue) registration(b chunkpool.Buf, p priority) (*registeredRegion, error) {
	region := b.Region()
	if region == nil {
		return nil, verbs.ErrUnsupported // It may be on the Go heap.
	}
	const fibonacci = 0x9e3779b97f4a7c15
	entry := &q.keys[uint64(address(region.Bytes()))*fibonacci>>56]
	if entry.region != region {
		registered, err := q.device.memory.region(q, b, p)
		if err != nil {
			return nil, err
		}
		entry.region, entry.registered = region, registered
	}
	return entry.registered, nil
}

// segment returns b as registered memory.
func (q *queue) segment(b chunkpool.Buf, p priority) (verbs.Segment, error) {
	r, err := q.registration(b, p)
	if err != nil {
		return verbs.Segment{}, err
	}
	return verbs.Segment{Bytes: b.Bytes(), Key: r.Key}, nil
}

// essentialSegment is segment for memory that we cannot do without.
func (q *queue) essentialSegment(b chunkpool.Buf) (verbs.Segment, error) {
	segment, err := q.segment(b, essential)
	switch {
	case err == nil || errors.Is(err, errWait):
		return segment, err
	case errors.Is(err, errOverBudget):
		return segment, q.worker.network.budget.explain(len(b.Region().Bytes()))
	}
	return segment, fmt.Errorf("register memory: %w", err)
}
