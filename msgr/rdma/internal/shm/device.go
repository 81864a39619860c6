//go:build linux

package shm

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

// A key holds a place in a table under a tag, which tells it from the keys that
// have had that place before.
const (
	placeBits = 20
	placeMask = 1<<placeBits - 1
)

func makeKey(place int, serial uint32) verbs.Key {
	const tags = 1<<(32-placeBits) - 1
	return verbs.Key((1+serial%tags)<<placeBits | uint32(place))
}

type device struct {
	provider *Provider
	eventFD  int
	removed  atomic.Bool
	lastQP   atomic.Uint32
	// cannotMap says that a peer's file has not fitted, so later peers are asked to copy.
	cannotMap atomic.Bool
	// regions is replaced, never changed, so that checking a key takes no lock.
	regions atomic.Pointer[[]*region]

	mu       sync.Mutex
	lastKey  uint32
	events   []verbs.Event
	files    map[inode]*file
	ownFiles map[inode]*ownFile
	lastFile fileName
}

// A region is registered memory.
type region struct {
	verbs.Memory
	key     verbs.Key
	access  verbs.Access
	file    *ownFile     // nil if a peer cannot map it
	windows atomic.Int64 // that are bound to it
}

func (d *device) Limits() verbs.Limits         { return d.provider.limits() }
func (d *device) Clock() (time.Duration, bool) { return 0, false }
func (d *device) EventFD() int                 { return d.eventFD }

func (d *device) Register(mem verbs.Memory, access verbs.Access) (verbs.Registration, error) {
	if access&verbs.BindWindows != 0 && (d.provider.Profile.NoWindows || !mem.InFile) {
		return verbs.Registration{}, fmt.Errorf("register memory for windows: %w", unix.EINVAL)
	}
	file, err := d.admit(mem)
	if err != nil {
		return verbs.Registration{}, err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	regions := slices.Clone(*d.regions.Load())
	place := slices.Index(regions, nil)
	if place < 0 {
		place, regions = len(regions), append(regions, nil)
	}
	d.lastKey++
	regions[place] = &region{Memory: mem, key: makeKey(place, d.lastKey), access: access, file: file}
	d.regions.Store(&regions)
	d.provider.registrations.Add(1)
	d.provider.registrationsMade.Add(1)
	return verbs.Registration{Key: regions[place].key}, nil
}

// admit counts mem as pinned, and holds its file if it has one.
func (d *device) admit(mem verbs.Memory) (f *ownFile, err error) {
	if mem.InFile {
		f, err = d.hold(mem.FD)
	}
	if err == nil {
		err = d.provider.pin(len(mem.Bytes))
	}
	if err != nil {
		d.release(f)
		return nil, err
	}
	return f, nil
}

func (d *device) Deregister(registration verbs.Registration) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	r := d.region(registration.Key)
	if r == nil {
		return fmt.Errorf("key %#x is not registered", registration.Key)
	}
	if r.windows.Load() > 0 {
		return fmt.Errorf("a window is bound to key %#x: %w", registration.Key, unix.EBUSY)
	}
	regions := slices.Clone(*d.regions.Load())
	regions[r.key&placeMask] = nil
	d.regions.Store(&regions)
	d.provider.registrations.Add(-1)
	d.releaseLocked(r.file)
	return d.provider.pin(-len(r.Bytes))
}

func (d *device) region(key verbs.Key) *region {
	regions := *d.regions.Load()
	if place := int(key & placeMask); place < len(regions) && regions[place] != nil && regions[place].key == key {
		return regions[place]
	}
	return nil
}

// locate returns the region that a segment lies in and its offset there, or nil
// if the segment's key does not allow the access.
func (d *device) locate(s verbs.Segment, access verbs.Access) (r *region, offset int) {
	if r = d.region(s.Key); r == nil || r.access&access != access {
		return nil, 0
	}
	offset, ok := offsetIn(r.Bytes, s.Bytes)
	if !ok {
		return nil, 0
	}
	return r, offset
}

func (d *device) raise(event verbs.Event) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.events = append(d.events, event)
	_, _ = unix.Write(d.eventFD, []byte{1, 0, 0, 0, 0, 0, 0, 0}) // It fails only when readable already.
}

func (d *device) TakeEvents(dst []verbs.Event) []verbs.Event {
	d.mu.Lock()
	defer d.mu.Unlock()
	_, _ = unix.Read(d.eventFD, make([]byte, 8)) // It fails only when there are none.
	dst = append(dst, d.events...)
	d.events = nil
	return dst
}

func (d *device) Close() error {
	p := d.provider
	p.mu.Lock()
	delete(p.devices, d)
	p.mu.Unlock()
	err := unix.Close(d.eventFD)
	if slices.ContainsFunc(*d.regions.Load(), func(r *region) bool { return r != nil }) {
		err = errors.Join(err, fmt.Errorf("memory is still registered: %w", unix.EBUSY))
	}
	return err
}
