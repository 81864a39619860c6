//go:build linux

package ibverbs

// #include "shim.h"
import "C"

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"unsafe"

	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

// A card is an open context, with the facts about its device that never change.
type card struct {
	context *C.struct_ibv_context
	info    DeviceInfo // without its ports
	ports   int
	clock   clock
}

// openCard returns a card whose context the caller closes.
func openCard(listed *C.struct_ibv_device) (card, error) {
	name := nameOf(listed)
	context, errno := C.ibv_open_device(listed)
	if context == nil {
		err := failure("opening "+name, errno)
		if errors.Is(errno, syscall.EACCES) || errors.Is(errno, syscall.EPERM) || errors.Is(errno, syscall.ENOENT) {
			err = fmt.Errorf("%w (this user needs to read and write /dev/infiniband/uverbs*)", err)
		}
		return card{}, err
	}
	extended := new(C.struct_ibv_device_attr_ex)
	result, errno := C.query_device(context, extended)
	if err := check("ibv_query_device", result, errno); err != nil {
		C.ibv_close_device(context)
		return card{}, fmt.Errorf("%s: %w", name, err)
	}

	attr := &extended.orig_attr
	c := card{context: context, ports: int(attr.phys_port_cnt), clock: clockOf(context, extended)}
	driver := driverOf(listed)
	c.info = DeviceInfo{
		Name: name, Driver: driver, Vendor: uint32(attr.vendor_id), Part: uint32(attr.vendor_part_id),
		Firmware: C.GoString(&attr.fw_ver[0]), Limits: c.limits(attr, driver), ClockKHz: c.clock.kHz,
	}
	return c, nil
}

func driverOf(listed *C.struct_ibv_device) string {
	target, err := os.Readlink(filepath.Join(C.GoString(&listed.ibdev_path[0]), "device", "driver"))
	if err != nil {
		return ""
	}
	return filepath.Base(target)
}

func (c *card) limits(attr *C.struct_ibv_device_attr, driver string) verbs.Limits {
	iwarp := c.context.device.transport_type == C.IBV_TRANSPORT_IWARP
	limits := verbs.Limits{
		MaxSegments: int(attr.max_sge),
		MaxDepth:    int(attr.max_qp_wr),
		MaxCQDepth:  int(attr.max_cqe),
		MaxReads:    int(min(attr.max_qp_rd_atom, attr.max_qp_init_rd_atom)),
		Vectors:     int(c.context.num_comp_vectors),
		PinsMemory:  true,
		SlowControl: true,
		Windows:     c.hasWindows(attr),

		DoubtfulWindows:     !confinesWindows(attr, driver),
		ExposedSinks:        iwarp,
		EarlySendCompletion: iwarp,
		NoDrainEvent:        iwarp || !reportsDraining(attr),
	}
	if attr.max_srq > 0 {
		limits.MaxSRQDepth = int(attr.max_srq_wr)
	}
	return limits
}

// reportsDraining says whether a failed queue pair will report that it has finished
// with its SRQ. Broadcom's do not after an error, nor Intel's at all.
func reportsDraining(attr *C.struct_ibv_device_attr) bool {
	const broadcom, intel = 0x14e4, 0x8086
	return attr.vendor_id != broadcom && attr.vendor_id != intel
}

// confinesWindows says whether the device is known to hold a READ to its window. Soft-RoCE
// checks only the region around it, and may bear the driver's name of the card beneath it.
func confinesWindows(attr *C.struct_ibv_device_attr, driver string) bool {
	const mellanox = 0x02c9
	return attr.vendor_id == mellanox && strings.HasPrefix(driver, "mlx5_")
}

// hasWindows tries one, because bnxt_re claims type 2 windows and cannot make any.
func (c *card) hasWindows(attr *C.struct_ibv_device_attr) bool {
	claimed := attr.device_cap_flags&(C.IBV_DEVICE_MEM_WINDOW_TYPE_2A|C.IBV_DEVICE_MEM_WINDOW_TYPE_2B) != 0
	return claimed && bool(C.can_make_window(c.context))
}

// describe asks for the state of the ports.
func (c *card) describe() DeviceInfo {
	info := c.info
	var err error
	if info.Ports, err = c.queryPorts(); err != nil {
		return DeviceInfo{Name: info.Name, Err: fmt.Errorf("%s: %w", info.Name, err)}
	}
	return info
}

func (c *card) queryPorts() ([]PortInfo, error) {
	ports, tableLengths := make([]PortInfo, c.ports), make([]int, c.ports)
	for i := range ports {
		var err error
		if ports[i], tableLengths[i], err = c.queryPort(uint8(i + 1)); err != nil {
			return nil, err
		}
	}
	for _, entry := range c.queryGIDs(tableLengths) {
		if i := int(entry.port_num) - 1; 0 <= i && i < len(ports) {
			ports[i].GIDs = append(ports[i].GIDs, gidOf(entry))
		}
	}
	for i := range ports {
		ports[i].describeGIDs(linkAt)
	}
	return ports, nil
}

// queryPort describes a port, all but its GIDs, and says how many it has room for.
func (c *card) queryPort(number uint8) (port PortInfo, tableLength int, err error) {
	var attr C.struct_ibv_port_attr
	result, errno := C.query_port(c.context, C.uint8_t(number), &attr)
	if err := check("ibv_query_port", result, errno); err != nil {
		return port, 0, err
	}
	port = PortInfo{Number: number, Fabric: c.fabric(&attr), State: PortDown, MTU: mtuBytes(attr.active_mtu), MaxMTU: mtuBytes(attr.max_mtu)}
	if port.Fabric == InfiniBand {
		port.LID = uint16(attr.lid) // irdma makes one up for Ethernet.
		port.Partitions = c.queryPartitions(number, int(attr.pkey_tbl_len))
	}
	switch attr.state {
	case C.IBV_PORT_INIT, C.IBV_PORT_ARMED:
		port.State = PortInitializing
	case C.IBV_PORT_ACTIVE:
		port.State = PortActive
	}
	return port, int(attr.gid_tbl_len), nil
}

func (c *card) fabric(port *C.struct_ibv_port_attr) Fabric {
	switch transport := c.context.device.transport_type; {
	case transport == C.IBV_TRANSPORT_IWARP:
		return IWARP
	case transport != C.IBV_TRANSPORT_IB:
		return Unreliable
	case port.link_layer == C.IBV_LINK_LAYER_ETHERNET:
		return RoCE
	default:
		return InfiniBand
	}
}

func (c *card) queryPartitions(port uint8, tableLength int) []uint16 {
	keys := make([]uint16, tableLength)
	for i := range keys {
		var key C.uint16_t
		if C.ibv_query_pkey(c.context, C.uint8_t(port), C.int(i), &key) == 0 {
			keys[i] = swapOrder(uint16(key))
		}
	}
	return keys
}

// queryGIDs returns the entries in use, of every port, given each port's room.
func (c *card) queryGIDs(tableLengths []int) []C.struct_ibv_gid_entry {
	const size = C.sizeof_struct_ibv_gid_entry
	room := 0
	for _, length := range tableLengths {
		room += length
	}
	entries := make([]C.struct_ibv_gid_entry, room)
	if used := C._ibv_query_gid_table(c.context, unsafe.SliceData(entries), C.size_t(room), 0, size); used >= 0 {
		return entries[:used]
	}

	// Before Linux 5.10 the library reads sysfs, and gives up at the first entry
	// whose interface is in another network namespace. The rest are still good.
	entries = entries[:0]
	for port, length := range tableLengths {
		for i := range length {
			var entry C.struct_ibv_gid_entry
			if C._ibv_query_gid_ex(c.context, C.uint32_t(port+1), C.uint32_t(i), &entry, 0, size) == 0 {
				entries = append(entries, entry)
			}
		}
	}
	return entries
}

func gidOf(entry C.struct_ibv_gid_entry) GIDInfo {
	gid := GIDInfo{Index: int(entry.gid_index), GID: verbs.GID(bytesOf(&entry.gid)), Interface: int(entry.ndev_ifindex)}
	switch entry.gid_type {
	case C.IBV_GID_TYPE_ROCE_V1:
		gid.RoCEVersion = 1
	case C.IBV_GID_TYPE_ROCE_V2:
		gid.RoCEVersion = 2
	}
	return gid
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
