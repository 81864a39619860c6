//go:build linux

package ibverbs

// #include "shim.h"
import "C"

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

// How long a survey is good for. Each query of a card goes to its firmware, which a
// storm of connections must not pay for every time. An open device's events end a
// survey's life sooner, but not every driver reports every change.
const (
	hitLife  = time.Second            // when it has just what is wanted
	missLife = 100 * time.Millisecond // when something better may have come since
)

// An inventory keeps the last survey of the devices.
type inventory struct {
	// outdated is set by loops, which must not wait for mu.
	outdated atomic.Bool

	mu      sync.Mutex // is held during a survey, and guards the rest
	open    []*device  // need not be opened again to be surveyed
	devices []DeviceInfo
	err     error
	taken   time.Time
}

// within returns a survey that is at most so old.
func (v *inventory) within(age time.Duration) ([]DeviceInfo, error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	outdated := v.outdated.Swap(false)
	if outdated || time.Since(v.taken) > age {
		v.devices, v.err = survey(v.open)
		v.taken = time.Now()
	}
	return v.devices, v.err
}

// mtu returns the MTU of a local address on a port, or zero if there is no such port.
func (v *inventory) mtu(device string, port uint8, local netip.Addr) int {
	for _, age := range []time.Duration{hitLife, 0} {
		devices, _ := v.within(age)
		for _, d := range devices {
			if d.Name == device && int(port) <= len(d.Ports) {
				return d.Ports[port-1].mtuAt(local)
			}
		}
	}
	return 0
}

func (v *inventory) outdate() { v.outdated.Store(true) }

func (v *inventory) add(d *device) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.open = append(v.open, d)
}

// forget is for a device that is about to be closed.
func (v *inventory) forget(d *device) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.open = slices.DeleteFunc(v.open, func(other *device) bool { return other == d })
	v.outdate()
}

// Survey describes every device, as it is now. An error wraps
// [verbs.ErrNoDevice].
func Survey() ([]DeviceInfo, error) {
	if err := loadIBVerbs(); err != nil {
		return nil, err
	}
	return survey(nil)
}

func survey(open []*device) (devices []DeviceInfo, err error) {
	err = eachDevice(func(listed *C.struct_ibv_device) { devices = append(devices, describe(listed, open)) })
	if err == nil && len(devices) == 0 {
		err = noDevice("libibverbs finds none; load the card's driver, and install its provider (on Debian, ibverbs-providers)")
	}
	return devices, err
}

// describe asks one of the open devices if it can, and otherwise opens its own.
func describe(listed *C.struct_ibv_device, open []*device) DeviceInfo {
	name := nameOf(listed)
	for _, d := range open {
		if d.card.context.device == listed && !d.failed.Load() {
			return d.card.describe()
		}
	}
	c, err := openCard(listed)
	if err != nil {
		return DeviceInfo{Name: name, Err: err}
	}
	defer C.ibv_close_device(c.context)
	return c.describe()
}

func eachDevice(visit func(*C.struct_ibv_device)) error {
	var count C.int
	list, errno := C.ibv_get_device_list(&count)
	if list == nil {
		if errors.Is(errno, syscall.ENOSYS) {
			return noDevice("the kernel offers no RDMA; load ib_uverbs and the card's driver")
		}
		return fmt.Errorf("%w: %w", verbs.ErrNoDevice, failure("ibv_get_device_list", errno))
	}
	defer C.ibv_free_device_list(list)
	for _, listed := range unsafe.Slice(list, count) {
		visit(listed)
	}
	return nil
}

func nameOf(d *C.struct_ibv_device) string { return C.GoString(&d.name[0]) }
