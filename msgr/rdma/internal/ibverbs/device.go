//go:build linux

package ibverbs

/*
#cgo noescape take_event
#cgo nocallback take_event
#cgo nocallback read_clock
#include "shim.h"
*/
import "C"

import (
	"cmp"
	"errors"
	"fmt"
	"math/bits"
	"slices"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

type device struct {
	card     card
	provider *provider
	pd       *C.struct_ibv_pd
	removal  *removalWatch
	failed   atomic.Bool
}

func openDevice(p *provider, name string) (*device, error) {
	d := &device{provider: p}
	openErr := fmt.Errorf("%w: none is named %q", verbs.ErrNoDevice, name)
	err := eachDevice(func(listed *C.struct_ibv_device) {
		if nameOf(listed) == name {
			d.card, openErr = openCard(listed)
		}
	})
	if err = cmp.Or(err, openErr); err != nil {
		return nil, err
	}
	if err := d.prepare(); err != nil {
		C.ibv_close_device(d.card.context)
		return nil, err
	}
	return d, nil
}

func (d *device) prepare() (err error) {
	context := d.card.context
	if err := syscall.SetNonblock(int(context.async_fd), true); err != nil {
		return failure("fcntl", err)
	}
	if d.removal, err = watchRemoval(C.GoString(&context.device.dev_path[0]), int(context.async_fd)); err != nil {
		return err
	}
	pd, errno := C.ibv_alloc_pd(context)
	if pd == nil {
		d.removal.close()
		return failure("ibv_alloc_pd", errno)
	}
	d.pd = pd
	return nil
}

func (d *device) Limits() verbs.Limits { return d.card.info.Limits }

func (d *device) Close() error {
	d.provider.inventory.forget(d)
	d.removal.close()
	result, errno := C.ibv_dealloc_pd(d.pd)
	err := checkDestroy("ibv_dealloc_pd", result, errno)
	result, errno = C.ibv_close_device(d.card.context)
	return errors.Join(err, checkDestroy("ibv_close_device", result, errno))
}

var accessFlags = map[verbs.Access]C.uint{
	verbs.LocalWrite:      C.IBV_ACCESS_LOCAL_WRITE,
	verbs.RemoteWrite:     C.IBV_ACCESS_REMOTE_WRITE | C.IBV_ACCESS_LOCAL_WRITE,
	verbs.BindWindows:     C.IBV_ACCESS_MW_BIND,
	verbs.RelaxedOrdering: C.IBV_ACCESS_RELAXED_ORDERING,
}

func (d *device) Register(mem verbs.Memory, access verbs.Access) (verbs.Registration, error) {
	var flags C.uint
	for kind, flag := range accessFlags {
		if access&kind != 0 {
			flags |= flag
		}
	}
	mr, err := d.register(mem.Bytes, flags)
	if err != nil {
		return verbs.Registration{}, err
	}
	return verbs.Registration{Key: verbs.Key(mr.lkey), Handle: uintptr(unsafe.Pointer(mr))}, nil
}

func (d *device) register(mem []byte, flags C.uint) (*C.struct_ibv_mr, error) {
	mr, errno := C.register_memory(d.pd, addressOf(mem), C.size_t(len(mem)), flags)
	if mr == nil {
		return nil, failure("ibv_reg_mr", errno)
	}
	d.provider.registrations.Add(1)
	return mr, nil
}

func (d *device) Deregister(r verbs.Registration) error { return deregister(r.Handle) }

func deregister(handle uintptr) error {
	result, errno := C.deregister(C.uintptr_t(handle))
	return checkDestroy("ibv_dereg_mr", result, errno)
}

// addressOf is for memory that the collector neither moves nor frees.
func addressOf(mem []byte) C.uint64_t {
	return C.uint64_t(uintptr(unsafe.Pointer(unsafe.SliceData(mem))))
}

func (d *device) EventFD() int { return d.removal.fd }

var events = map[C.uint]verbs.Event{
	C.IBV_EVENT_DEVICE_FATAL:        {Kind: verbs.DeviceFailed, Cause: "IBV_EVENT_DEVICE_FATAL, or gone from sysfs"},
	C.IBV_EVENT_PORT_ERR:            {Kind: verbs.PortDown, Cause: "the port is down"},
	C.IBV_EVENT_CQ_ERR:              {Kind: verbs.QueueFailed, Cause: "the completion queue has overrun"},
	C.IBV_EVENT_SRQ_ERR:             {Kind: verbs.QueueFailed, Cause: "the shared receive queue has failed"},
	C.IBV_EVENT_QP_FATAL:            {Kind: verbs.QPFailed, Cause: "the queue pair has failed"},
	C.IBV_EVENT_QP_REQ_ERR:          {Kind: verbs.QPFailed, Cause: "the peer made an invalid request"},
	C.IBV_EVENT_QP_ACCESS_ERR:       {Kind: verbs.QPFailed, Cause: "the peer tried to reach memory that is not exposed"},
	C.IBV_EVENT_QP_LAST_WQE_REACHED: {Kind: verbs.QPDrained, Cause: "the queue pair is drained"},
}

// portChanges are the events that outdate a survey.
var portChanges = []C.uint{
	C.IBV_EVENT_PORT_ACTIVE, C.IBV_EVENT_PORT_ERR, C.IBV_EVENT_LID_CHANGE, C.IBV_EVENT_PKEY_CHANGE, C.IBV_EVENT_GID_CHANGE,
}

func (d *device) TakeEvents(dst []verbs.Event) []verbs.Event {
	if d.removal.removed() {
		return d.fail(dst)
	}
	for {
		var kind C.uint
		var subject C.uint32_t
		if result, errno := C.take_event(d.card.context, &kind, &subject); result != 0 {
			if errors.Is(errno, syscall.EAGAIN) || errors.Is(errno, syscall.EINTR) {
				return dst
			}
			return d.fail(dst) // Once the device is gone, every read fails.
		}
		if slices.Contains(portChanges, kind) {
			d.provider.inventory.outdate()
		}
		event, wanted := events[kind]
		if !wanted {
			continue
		}
		switch event.Kind {
		case verbs.DeviceFailed:
			return d.fail(dst)
		case verbs.PortDown:
			event.Port = uint8(subject)
		case verbs.QueueFailed:
			event.Queue = verbs.QueueID(subject)
		case verbs.QPFailed, verbs.QPDrained:
			event.QP = verbs.QPNumber(subject)
		}
		dst = append(dst, event)
	}
}

func (d *device) fail(dst []verbs.Event) []verbs.Event {
	d.failed.Store(true)
	d.provider.inventory.outdate()
	return append(dst, events[C.IBV_EVENT_DEVICE_FATAL])
}

// A clock is a card's tick counter. The zero clock means that there is none.
type clock struct{ kHz, mask uint64 }

func clockOf(context *C.struct_ibv_context, attr *C.struct_ibv_device_attr_ex) clock {
	// irdma claims a clock, but stamps completions with something else. It is
	// told apart by having no way to read the clock.
	if attr.hca_core_clock == 0 || attr.completion_timestamp_mask == 0 || C.read_clock(context) == 0 {
		return clock{}
	}
	return clock{kHz: uint64(attr.hca_core_clock), mask: uint64(attr.completion_timestamp_mask)}
}

// time converts ticks. The result wraps round when the counter does.
func (c clock) time(ticks C.uint64_t) time.Duration {
	high, low := bits.Mul64(uint64(ticks)&c.mask, uint64(time.Millisecond))
	nanoseconds, _ := bits.Div64(high%c.kHz, low, c.kHz)
	return time.Duration(nanoseconds)
}

func (d *device) Clock() (now time.Duration, ok bool) {
	if d.card.clock.kHz == 0 {
		return 0, false
	}
	now = d.card.clock.time(C.read_clock(d.card.context))
	return now, now != 0
}
