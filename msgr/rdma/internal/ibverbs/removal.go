//go:build linux && cgo

package ibverbs

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

// A removalWatch notices that a device is being removed. A card's driver says so
// with an event. Soft-RoCE says nothing, and instead holds up the removal until
// every process has closed the device. So we also listen to the kernel's hotplug
// announcements, and at each one look whether the device is still in sysfs.
type removalWatch struct {
	fd      int // readable when the device's own events are, or the announcements
	hotplug int // or -1 where we may not listen, and rely on the driver
	path    string
	entry   os.FileInfo // nil where there is no sysfs
}

func watchRemoval(sysfsPath string, eventFD int) (*removalWatch, error) {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("epoll_create1", err)
	}
	w := &removalWatch{fd: fd, hotplug: -1, path: sysfsPath}
	if err := w.include(eventFD); err != nil {
		w.close()
		return nil, err
	}
	w.listen()
	// A removal that began before we listened will not be announced again.
	if w.entry, err = os.Stat(sysfsPath); errors.Is(err, os.ErrNotExist) {
		if _, err := os.Stat(filepath.Dir(sysfsPath)); err == nil {
			w.close()
			return nil, fmt.Errorf("%w: it is being removed", verbs.ErrNoDevice)
		}
	}
	return w, nil
}

func (w *removalWatch) include(fd int) error {
	return os.NewSyscallError("epoll_ctl", unix.EpollCtl(w.fd, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: unix.EPOLLIN}))
}

func (w *removalWatch) listen() {
	const kernelGroup = 1
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, unix.NETLINK_KOBJECT_UEVENT)
	if err != nil {
		return
	}
	err = unix.Bind(fd, &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: kernelGroup})
	if err != nil || w.include(fd) != nil {
		unix.Close(fd)
		return
	}
	w.hotplug = fd
}

// removed discards the announcements, and reports whether the device has gone
// since the last of them.
func (w *removalWatch) removed() bool {
	var discard [1]byte
	announced := false
	for w.hotplug >= 0 {
		// ENOBUFS stands for announcements that were lost.
		if _, err := unix.Read(w.hotplug, discard[:]); err != nil && !errors.Is(err, unix.ENOBUFS) {
			break
		}
		announced = true
	}
	if !announced || w.entry == nil {
		return false
	}
	entry, err := os.Stat(w.path)
	return errors.Is(err, os.ErrNotExist) || err == nil && !os.SameFile(entry, w.entry)
}

func (w *removalWatch) close() {
	unix.Close(w.fd)
	if w.hotplug >= 0 {
		unix.Close(w.hotplug)
	}
}
