package eventloop

import (
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// A sleeper is an epoll descriptor that watches only the loop's own, and is where
// the loop's goroutine sleeps. While it is muted, events do not wake that goroutine.
//
// A loop has two, and at most one is not muted. Blocking in the kernel gives the
// fastest wake-up. But the runtime then takes back the thread's processor, and
// sysmon polls meanwhile, which costs a quiet daemon more than its work does. So
// a quiet loop sleeps in Go's netpoller.
type sleeper struct {
	fd    int
	muted bool

	// These are set if Go's netpoller watches fd.
	file   *os.File
	poller syscall.RawConn
	ready  func(uintptr) bool
	woken  bool
}

// newSleeper returns a muted sleeper for the events of inner. It stays attached, since
// attaching makes the kernel visit every descriptor that inner watches.
func newSleeper(inner int) (*sleeper, error) {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, err
	}
	if err := unix.EpollCtl(fd, unix.EPOLL_CTL_ADD, inner, &unix.EpollEvent{}); err != nil {
		_ = unix.Close(fd)
		return nil, err
	}
	return &sleeper{fd: fd, muted: true}, nil
}

// useNetpoll makes s sleep in Go's netpoller.
func (s *sleeper) useNetpoll() (err error) {
	if err := unix.SetNonblock(s.fd, true); err != nil {
		return err
	}
	s.file = os.NewFile(uintptr(s.fd), "epoll")
	if err := s.file.SetReadDeadline(time.Time{}); err != nil {
		return err // The poller has not taken it.
	}
	// The poller forgets earlier edges as a wait begins, so look once first.
	s.ready = func(uintptr) bool {
		var event [1]unix.EpollEvent
		woken := s.woken
		s.woken = true
		return woken || pollNow(s.fd, event[:]) > 0
	}
	s.poller, err = s.file.SyscallConn()
	return err
}

func (s *sleeper) mute(inner int, muted bool) {
	if muted == s.muted {
		return
	}
	s.muted = muted
	var event unix.EpollEvent
	if !muted {
		event.Events = unix.EPOLLIN
	}
	mustSucceed("epoll_ctl", unix.EpollCtl(s.fd, unix.EPOLL_CTL_MOD, inner, &event))
}

// sleep returns once there are events and s is not muted, or needlessly.
func (s *sleeper) sleep() {
	if s.poller != nil {
		s.woken = false
		mustSucceed("wait in Go's netpoller", s.poller.Read(s.ready))
		return
	}
	var event [1]unix.EpollEvent
	_, err := unix.EpollWait(s.fd, event[:], -1)
	mustSucceed("epoll_wait", err)
}

func (s *sleeper) close() {
	switch {
	case s == nil:
	case s.file != nil:
		_ = s.file.Close()
	default:
		_ = unix.Close(s.fd)
	}
}
