//go:build linux

package ibverbs

// #include "shim.h"
import "C"

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

// eventBacklog bounds the events that wait for Next. More wait in the kernel.
const eventBacklog = 64

// A cmChannel gathers the events of its ids, each of which has a descriptor of
// its own. So a command that waits for a peer holds up nothing else.
//
//	id's descriptor --epoll--> collect --events--> Next
//
// A descriptor is in the epoll set only while its id is not busy.
type cmChannel struct {
	provider *provider
	epoll    int
	stop     int // an eventfd in that set, with the uid 0
	events   chan verbs.CMEvent
	queued   int // an eventfd that counts those events
	lastUID  atomic.Uint32

	collecting chan struct{} // is closed when collect has returned
	rejecting  sync.WaitGroup

	mu    sync.Mutex // is never held across a command
	ids   map[uint32]*cmID
	names map[deviceKey]string
}

func (p *provider) NewCMChannel() (verbs.CMChannel, error) {
	probe, err := openCM()
	if err != nil {
		return nil, err
	}
	closeCM(probe)

	c := &cmChannel{
		provider: p, events: make(chan verbs.CMEvent, eventBacklog), collecting: make(chan struct{}),
		ids: map[uint32]*cmID{}, names: map[deviceKey]string{},
	}
	var errs [4]error
	c.epoll, errs[0] = unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	c.stop, errs[1] = unix.Eventfd(0, unix.EFD_CLOEXEC)
	c.queued, errs[2] = unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK|unix.EFD_SEMAPHORE)
	errs[3] = c.watch(c.stop, 0)
	if err := cmp.Or(errs[:]...); err != nil {
		c.closeDescriptors()
		return nil, failure("making an rdma_cm channel", err)
	}
	go c.collect()
	return c, nil
}

func (c *cmChannel) FD() int { return c.queued }

func (c *cmChannel) Close() {
	signal(c.stop)
	for collecting := true; collecting || len(c.events) > 0; {
		select {
		case event := <-c.events:
			if event.Kind == verbs.CMRequest {
				event.ID.Close()
			}
		case <-c.collecting:
			collecting = false
		}
	}
	c.rejecting.Wait()
	c.closeDescriptors()
}

func (c *cmChannel) closeDescriptors() {
	for _, fd := range []int{c.epoll, c.stop, c.queued} {
		unix.Close(fd)
	}
}

func signal(eventFD int) {
	_, _ = unix.Write(eventFD, binary.NativeEndian.AppendUint64(nil, 1)) // Its count is far from full.
}

func (c *cmChannel) watch(fd int, uid uint32) error {
	event := unix.EpollEvent{Events: unix.EPOLLIN, Fd: int32(uid)}
	return os.NewSyscallError("epoll_ctl", unix.EpollCtl(c.epoll, unix.EPOLL_CTL_ADD, fd, &event))
}

func (c *cmChannel) unwatch(fd int) {
	_ = unix.EpollCtl(c.epoll, unix.EPOLL_CTL_DEL, fd, nil) // It fails only if fd is not watched.
}

// collect keeps to one thread, so that after a change of user a listener moves to a
// new descriptor once, and not for each request.
func (c *cmChannel) collect() {
	defer close(c.collecting)
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var ready [eventBacklog]unix.EpollEvent
	for {
		n, _ := unix.EpollWait(c.epoll, ready[:], -1) // It fails only when interrupted.
		for _, descriptor := range ready[:max(n, 0)] {
			if descriptor.Fd == 0 {
				return
			}
			if event := c.takeEvent(uint32(descriptor.Fd)); event.Kind != 0 {
				c.events <- event
				signal(c.queued)
			}
		}
	}
}

// takeEvent passes over an id that is busy, which will be watched again afterwards.
func (c *cmChannel) takeEvent(uid uint32) verbs.CMEvent {
	c.mu.Lock()
	id := c.ids[uid]
	c.mu.Unlock()
	if id == nil {
		return verbs.CMEvent{}
	}
	id.mu.Lock()
	defer id.mu.Unlock()
	if id.busy || id.closed.Load() {
		return verbs.CMEvent{}
	}
	id.unwatch() // Its descriptor may change.
	defer id.watch()
	return id.nextEvent()
}

func (c *cmChannel) Next() (verbs.CMEvent, bool) {
	for {
		var one [8]byte
		if _, err := unix.Read(c.queued, one[:]); err != nil {
			return verbs.CMEvent{}, false
		}
		switch event := <-c.events; {
		case event.Kind == verbs.CMRequest && isClosed(event.Listener):
			c.rejecting.Go(event.ID.Close)
		case !isClosed(event.ID):
			return event, true
		}
	}
}

func isClosed(id verbs.CMID) bool { return id.(*cmID).closed.Load() }

// newID returns an id that the kernel does not have yet.
func (c *cmChannel) newID() *cmID {
	id := &cmID{channel: c, kernel: new(kernelID)}
	id.public = id
	id.place.Store(new(place))
	for id.uid == 0 {
		id.uid = c.lastUID.Add(1)
	}
	return id
}

// add starts to gather an id's events.
func (c *cmChannel) add(id *cmID) {
	c.mu.Lock()
	c.ids[id.uid] = id
	c.mu.Unlock()
	id.mu.Lock()
	defer id.mu.Unlock()
	id.watch()
}

func (c *cmChannel) remove(id *cmID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.ids, id.uid)
}

// start makes an id, which it keeps if begin succeeds.
func (c *cmChannel) start(trafficClass uint8, begin func(*cmID) error) (*cmID, error) {
	runtime.LockOSThread() // That spares the id from moving: see kernelID.
	defer runtime.UnlockOSThread()
	id := c.newID()
	if err := id.kernel.create(uint64(id.uid)); err != nil {
		return nil, err
	}
	id.kernel.setOption(C.RDMA_OPTION_ID_ACK_TIMEOUT, []byte{ackTimeout})
	if trafficClass != 0 {
		id.kernel.setOption(C.RDMA_OPTION_ID_TOS, []byte{trafficClass})
	}
	if err := begin(id); err != nil {
		id.kernel.destroy()
		return nil, err
	}
	return id, nil
}

func (c *cmChannel) Resolve(from netip.Addr, to netip.AddrPort, trafficClass uint8, timeout time.Duration) (verbs.CMID, error) {
	id, err := c.start(trafficClass, func(id *cmID) error {
		id.place.Store(&place{remote: to})
		id.timeoutMillis = C.uint32_t(min(timeout, time.Minute).Milliseconds() + 1)
		resolve := C.struct_rdma_ucm_resolve_ip{
			id: id.kernel.handle, src_addr: toSockaddr(netip.AddrPortFrom(from, 0)), dst_addr: toSockaddr(to), timeout_ms: id.timeoutMillis,
		}
		return explainNoDevice(id.kernel.command("resolve", C.RDMA_USER_CM_CMD_RESOLVE_IP, bytesOf(&resolve), nil), "leads to", to.Addr())
	})
	if err != nil {
		return nil, err
	}
	c.add(id)
	return id, nil
}

func explainNoDevice(err error, relation string, addr netip.Addr) error {
	if errors.Is(err, syscall.ENODEV) {
		return fmt.Errorf("%w %s %v: %w", verbs.ErrNoDevice, relation, addr, err)
	}
	return err
}

// A deviceKey is how rdma_cm names a device. The index is new each time that the
// device is added.
type deviceKey struct {
	guid  C.uint64_t
	index C.uint32_t
}

func (c *cmChannel) deviceName(key deviceKey) (string, error) {
	c.mu.Lock()
	name := c.names[key]
	c.mu.Unlock()
	if name != "" {
		return name, nil
	}
	err := eachDevice(func(d *C.struct_ibv_device) {
		index := C.uint32_t(C.ibv_get_device_index(d))
		if C.uint64_t(C.ibv_get_device_guid(d)) == key.guid && (index == key.index || index == unknownIndex || key.index == unknownIndex) {
			name = nameOf(d)
		}
	})
	if err == nil && name == "" {
		err = fmt.Errorf("%w: libibverbs has no provider for the one that rdma_cm chose", verbs.ErrNoDevice)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.names[key] = name
	return name, err
}
