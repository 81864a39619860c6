package eventloop

import (
	"errors"
	"fmt"
	"os"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// eventBatch bounds the descriptor events of one turn.
const eventBatch = 128

// epoll holds a loop's descriptors and makes its system calls.
//
// Everything is watched by inner. The loop's own goroutine sleeps in outer,
// which watches only inner, so that a guest can take the events without waking
// it: the guest mutes inner for the length of its visit.
type epoll struct {
	inner, outer int
	wakeFD       int // an eventfd, for posted work
	timerFD      int // set to the earliest timer while nobody runs the loop
	muted        bool
	events       [eventBatch]unix.EpollEvent
}

func newEpoll() (*epoll, error) {
	e := &epoll{}
	var errs [4]error
	e.inner, errs[0] = unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	e.outer, errs[1] = unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	e.wakeFD, errs[2] = unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	e.timerFD, errs[3] = unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_CLOEXEC|unix.TFD_NONBLOCK)
	err := errors.Join(errs[:]...)
	if err == nil {
		// Edge-triggered, so that neither counter ever has to be read.
		const edge = unix.EPOLLIN | unix.EPOLLET
		err = errors.Join(
			e.control(unix.EPOLL_CTL_ADD, e.wakeFD, edge, 0),
			e.control(unix.EPOLL_CTL_ADD, e.timerFD, edge, 0),
			unix.EpollCtl(e.outer, unix.EPOLL_CTL_ADD, e.inner, &unix.EpollEvent{Events: unix.EPOLLIN}),
		)
	}
	if err != nil {
		e.close()
		return nil, fmt.Errorf("create the loop's descriptors: %w", err)
	}
	return e, nil
}

func (e *epoll) close() {
	for _, fd := range []int{e.outer, e.inner, e.wakeFD, e.timerFD} {
		if fd >= 0 {
			_ = unix.Close(fd)
		}
	}
}

func (e *epoll) control(op, fd int, events uint32, id watchID) error {
	event := unix.EpollEvent{Events: events, Fd: int32(fd), Pad: int32(id)}
	return os.NewSyscallError("epoll_ctl", unix.EpollCtl(e.inner, op, fd, &event))
}

// poll returns the events that are ready. It cannot block, so it does not tell
// the Go scheduler.
func (e *epoll) poll() []unix.EpollEvent {
	n, _, errno := unix.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(e.inner), uintptr(unsafe.Pointer(&e.events[0])), eventBatch, 0, 0, 0)
	if errno != 0 {
		mustSucceed("epoll_wait", errno)
		return nil
	}
	return e.events[:n]
}

// wait is poll for a guest that sleeps, for up to a millisecond.
func (e *epoll) wait() []unix.EpollEvent {
	n, err := unix.EpollWait(e.inner, e.events[:], 1)
	mustSucceed("epoll_wait", err)
	return e.events[:max(n, 0)]
}

// standBy sleeps until inner has events and is not muted, or a signal comes.
func (e *epoll) standBy() {
	var event [1]unix.EpollEvent
	_, err := unix.EpollWait(e.outer, event[:], -1)
	mustSucceed("epoll_wait", err)
}

func (e *epoll) mute(muted bool) {
	if muted == e.muted {
		return
	}
	e.muted = muted
	var event unix.EpollEvent
	if !muted {
		event.Events = unix.EPOLLIN
	}
	mustSucceed("epoll_ctl", unix.EpollCtl(e.outer, unix.EPOLL_CTL_MOD, e.inner, &event))
}

func (e *epoll) wake() {
	one := uint64(1)
	_, _, errno := unix.RawSyscall(unix.SYS_WRITE, uintptr(e.wakeFD), uintptr(unsafe.Pointer(&one)), unsafe.Sizeof(one))
	if errno != 0 {
		mustSucceed("write to the eventfd", errno)
	}
}

func (e *epoll) wakeAfter(d time.Duration) {
	spec := unix.ItimerSpec{Value: unix.NsecToTimespec(int64(max(d, 1)))}
	mustSucceed("timerfd_settime", unix.TimerfdSettime(e.timerFD, 0, &spec, nil))
}

// mustSucceed panics on errors that mean that someone closed our descriptors.
func mustSucceed(call string, err error) {
	if err != nil && !errors.Is(err, unix.EINTR) {
		panic(fmt.Sprintf("eventloop: %s: %v", call, err))
	}
}
