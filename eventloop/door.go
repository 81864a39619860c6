package eventloop

import (
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// A loop whose sleeps last quietSleep on average is quiet, until they fall to
	// half of that, or it stays awake for that long.
	quietSleep = 300 * time.Microsecond
	// A sleep counts for no more than this, so that the average soon falls.
	longestSleep = 2 * quietSleep
)

// A door is an epoll descriptor that watches only the loop's own, and is where
// the loop's goroutine sleeps. While it is shut, events do not wake the sleeper.
//
// A loop has two, and opens one at most. Blocking in the kernel gives the fastest
// wake-up. But the runtime then takes back the thread's processor, and its monitor
// thread polls meanwhile, which costs a quiet daemon more than its work does. So
// a quiet loop sleeps in Go's poller.
type door struct {
	fd   int
	open bool

	// These are set if Go's poller watches fd.
	file   *os.File
	poller syscall.RawConn
	ready  func(uintptr) bool
	woken  bool
}

// newDoor returns a shut door to the events of inner. It stays attached, since
// attaching makes the kernel visit every descriptor that inner watches.
func newDoor(inner int) (*door, error) {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, err
	}
	if err := unix.EpollCtl(fd, unix.EPOLL_CTL_ADD, inner, &unix.EpollEvent{}); err != nil {
		_ = unix.Close(fd)
		return nil, err
	}
	return &door{fd: fd}, nil
}

// usePoller makes d sleep in Go's poller.
func (d *door) usePoller() (err error) {
	if err := unix.SetNonblock(d.fd, true); err != nil {
		return err
	}
	d.file = os.NewFile(uintptr(d.fd), "epoll")
	if err := d.file.SetReadDeadline(time.Time{}); err != nil {
		return err // The poller has not taken it.
	}
	// The poller forgets earlier edges as a wait begins, so look once first.
	d.ready = func(uintptr) bool {
		var event [1]unix.EpollEvent
		woken := d.woken
		d.woken = true
		return woken || pollNow(d.fd, event[:]) > 0
	}
	d.poller, err = d.file.SyscallConn()
	return err
}

func (d *door) set(inner int, open bool) {
	if open == d.open {
		return
	}
	d.open = open
	var event unix.EpollEvent
	if open {
		event.Events = unix.EPOLLIN
	}
	mustSucceed("epoll_ctl", unix.EpollCtl(d.fd, unix.EPOLL_CTL_MOD, inner, &event))
}

// sleep returns once d is open and there are events, or needlessly.
func (d *door) sleep() {
	if d.poller != nil {
		d.woken = false
		mustSucceed("wait in Go's poller", d.poller.Read(d.ready))
		return
	}
	var event [1]unix.EpollEvent
	_, err := unix.EpollWait(d.fd, event[:], -1)
	mustSucceed("epoll_wait", err)
}

func (d *door) close() {
	switch {
	case d == nil:
	case d.file != nil:
		_ = d.file.Close()
	default:
		_ = unix.Close(d.fd)
	}
}
