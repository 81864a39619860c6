package ibverbs

// #include "shim.h"
import "C"

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"syscall"
	"time"
	"unsafe"

	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

// surveyLife is how long a survey of every device is good for. Opening a card
// takes milliseconds, which a storm of connections must not pay each time.
const surveyLife = 100 * time.Millisecond

type provider struct {
	mu       sync.Mutex
	open     []*device
	survey   []DeviceInfo
	surveyed time.Time
}

// Find asks the devices that are open first, which is cheap and always current.
func (p *provider) Find(selector verbs.Selector) (verbs.Port, error) {
	w := wish{selector, sync.OnceValue(func() net.HardwareAddr { return ipoibAddress(selector.Local) })}
	p.mu.Lock()
	defer p.mu.Unlock()

	var open []DeviceInfo
	for _, d := range p.open {
		if !d.failed.Load() {
			open = append(open, describe(d.context))
		}
	}
	if port, fit := w.choose(open); fit == exact {
		return port, nil
	}

	if time.Since(p.surveyed) > surveyLife {
		survey, err := Survey()
		if err != nil {
			return verbs.Port{}, err
		}
		p.survey, p.surveyed = survey, time.Now()
	}
	port, fit := w.choose(p.survey)
	if fit == unfit {
		return port, w.explain(p.survey)
	}
	return port, nil
}

func (p *provider) Open(name string) (verbs.Device, error) {
	var d *device
	var openErr error
	err := eachDevice(func(listed *C.struct_ibv_device) {
		if nameOf(listed) == name {
			d, openErr = openDevice(p, listed)
		}
	})
	if err = errors.Join(err, openErr); err != nil {
		return nil, err
	}
	if d == nil {
		return nil, fmt.Errorf("%w: none is named %q", verbs.ErrNoDevice, name)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.open = append(p.open, d)
	return d, nil
}

// forget stops Find from using a device that is about to be closed.
func (p *provider) forget(d *device) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.open = slices.DeleteFunc(p.open, func(other *device) bool { return other == d })
	p.surveyed = time.Time{}
}

// Survey describes every device, as it is now. An error wraps
// [verbs.ErrNoDevice].
func Survey() ([]DeviceInfo, error) {
	if err := loadIBVerbs(); err != nil {
		return nil, err
	}
	var devices []DeviceInfo
	err := eachDevice(func(listed *C.struct_ibv_device) {
		context, err := openContext(listed)
		if err != nil {
			devices = append(devices, DeviceInfo{Name: nameOf(listed), Err: err})
			return
		}
		devices = append(devices, describe(context))
		C.ibv_close_device(context)
	})
	if err == nil && len(devices) == 0 {
		err = fmt.Errorf("%w: libibverbs finds none; load the card's driver, and install its provider (on Debian, ibverbs-providers)", verbs.ErrNoDevice)
	}
	return devices, err
}

func eachDevice(visit func(*C.struct_ibv_device)) error {
	var count C.int
	list, errno := C.ibv_get_device_list(&count)
	if list == nil {
		if errors.Is(errno, syscall.ENOSYS) {
			return fmt.Errorf("%w: the kernel offers no RDMA; load ib_uverbs and the card's driver", verbs.ErrNoDevice)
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

func openContext(listed *C.struct_ibv_device) (*C.struct_ibv_context, error) {
	context, errno := C.ibv_open_device(listed)
	if context != nil {
		return context, nil
	}
	err := failure("opening "+nameOf(listed), errno)
	if errors.Is(errno, syscall.EACCES) || errors.Is(errno, syscall.EPERM) || errors.Is(errno, syscall.ENOENT) {
		err = fmt.Errorf("%w (this user needs to read and write /dev/infiniband/uverbs*)", err)
	}
	return nil, err
}

func describe(context *C.struct_ibv_context) DeviceInfo {
	name := nameOf(context.device)
	attr, err := queryDevice(context)
	if err != nil {
		return DeviceInfo{Name: name, Err: fmt.Errorf("%s: %w", name, err)}
	}
	ports, err := queryPorts(context, int(attr.orig_attr.phys_port_cnt))
	if err != nil {
		return DeviceInfo{Name: name, Err: fmt.Errorf("%s: %w", name, err)}
	}
	return DeviceInfo{
		Name:     name,
		Firmware: C.GoString(&attr.orig_attr.fw_ver[0]),
		Limits:   limitsOf(context, &attr.orig_attr),
		ClockKHz: clockOf(context, attr).kHz,
		Ports:    ports,
	}
}

func queryDevice(context *C.struct_ibv_context) (*C.struct_ibv_device_attr_ex, error) {
	attr := new(C.struct_ibv_device_attr_ex)
	result, errno := C.query_device(context, attr)
	return attr, check("ibv_query_device", result, errno)
}

func isIWARP(context *C.struct_ibv_context) bool {
	return context.device.transport_type == C.IBV_TRANSPORT_IWARP
}

func limitsOf(context *C.struct_ibv_context, attr *C.struct_ibv_device_attr) verbs.Limits {
	limits := verbs.Limits{
		MaxSegments:  int(attr.max_sge),
		MaxDepth:     int(attr.max_qp_wr),
		MaxCQDepth:   int(attr.max_cqe),
		MaxReads:     int(min(attr.max_qp_rd_atom, attr.max_qp_init_rd_atom)),
		Vectors:      int(context.num_comp_vectors),
		PinsMemory:   true,
		ExposedSinks: isIWARP(context),
	}
	if attr.max_srq > 0 {
		limits.MaxSRQDepth = int(attr.max_srq_wr)
	}
	return limits
}

func queryPorts(context *C.struct_ibv_context, count int) ([]PortInfo, error) {
	ports := make([]PortInfo, count)
	room := 0
	for i := range ports {
		var tableLength int
		var err error
		if ports[i], tableLength, err = queryPort(context, uint8(i+1)); err != nil {
			return nil, err
		}
		room += tableLength
	}
	if room == 0 {
		return ports, nil
	}

	// One call gives the entries in use, of every port.
	entries := make([]C.struct_ibv_gid_entry, room)
	used, errno := C._ibv_query_gid_table(context, &entries[0], C.size_t(room), 0, C.sizeof_struct_ibv_gid_entry)
	if used < 0 {
		return nil, check("ibv_query_gid_table", C.int(used), errno)
	}
	for _, entry := range entries[:used] {
		gid := GIDInfo{Index: int(entry.gid_index), GID: *(*verbs.GID)(unsafe.Pointer(&entry.gid)), Interface: int(entry.ndev_ifindex)}
		switch entry.gid_type {
		case C.IBV_GID_TYPE_ROCE_V1:
			gid.RoCEVersion = 1
		case C.IBV_GID_TYPE_ROCE_V2:
			gid.RoCEVersion = 2
		}
		if i := int(entry.port_num) - 1; 0 <= i && i < count {
			ports[i].GIDs = append(ports[i].GIDs, gid)
		}
	}
	return ports, nil
}

// queryPort describes a port, all but its GIDs, and says how many it has room for.
func queryPort(context *C.struct_ibv_context, number uint8) (port PortInfo, tableLength int, err error) {
	var attr C.struct_ibv_port_attr
	result, errno := C.query_port(context, C.uint8_t(number), &attr)
	if err := check("ibv_query_port", result, errno); err != nil {
		return port, 0, err
	}
	port = PortInfo{
		Number: number, Fabric: InfiniBand, State: PortDown, LID: uint16(attr.lid),
		MTU: mtuBytes(attr.active_mtu), MaxMTU: mtuBytes(attr.max_mtu),
	}
	switch {
	case isIWARP(context):
		port.Fabric = IWARP
	case attr.link_layer == C.IBV_LINK_LAYER_ETHERNET:
		port.Fabric = RoCE
	}
	switch attr.state {
	case C.IBV_PORT_INIT, C.IBV_PORT_ARMED:
		port.State = PortInitializing
	case C.IBV_PORT_ACTIVE:
		port.State = PortActive
	}
	return port, int(attr.gid_tbl_len), nil
}

func mtuBytes(code C.uint) int { return 128 << code }

func mtuCode(bytes int) (code C.uint, ok bool) {
	for code = C.IBV_MTU_256; code <= C.IBV_MTU_4096; code++ {
		if mtuBytes(code) == bytes {
			return code, true
		}
	}
	return 0, false
}
