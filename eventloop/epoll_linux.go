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

// An event says what has happened to a descriptor. Its Pad is a watchID.
type event = unix.EpollEvent

// epoll holds a loop's descriptors and makes its system calls. Those that cannot
// block do not tell the Go scheduler.
//
// Everything is watched by inner. The loop's own goroutine waits in a sleeper, so
// that a guest can take the events without waking it: the guest mutes that
// sleeper for the length of its visit.
type epoll struct {
	inner   int
	wakeFD  int // an eventfd, for posted work
	timerFD int // set to the earliest timer while nobody runs the loop
	barkFD  int // the watchdog's alarm, which nothing else watches

	inKernel, inNetpoll *sleeper
	// sleeper is one of those two. Only the loop's own goroutine changes it.
	sleeper *sleeper

	events [eventBatch]unix.EpollEvent
}

func newEpoll() (*epoll, error) {
	e := &epoll{}
	if err := e.open(); err != nil {
		e.close()
		return nil, fmt.Errorf("create the loop's descriptors: %w", err)
	}
	return e, nil
}

func (e *epoll) open() (err error) {
	var errs [4]error
	e.inner, errs[0] = unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	e.wakeFD, errs[1] = unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	e.timerFD, errs[2] = unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_CLOEXEC|unix.TFD_NONBLOCK)
	e.barkFD, errs[3] = unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_CLOEXEC)
	if err := errors.Join(errs[:]...); err != nil {
		return err
	}
	if e.inKernel, err = newSleeper(e.inner); err != nil {
		return err
	}
	if e.inNetpoll, err = newSleeper(e.inner); err != nil {
		return err
	}
	e.sleeper = e.inKernel
	e.mute(false)
	// Edge-triggered, so that neither counter ever has to be read.
	const edge = Readable | EdgeTriggered
	return errors.Join(
		e.inNetpoll.useNetpoll(),
		e.add(e.wakeFD, edge, 0),
		e.add(e.timerFD, edge, 0),
	)
}

func (e *epoll) close() {
	e.inKernel.close()
	e.inNetpoll.close()
	for _, fd := range []int{e.inner, e.wakeFD, e.timerFD, e.barkFD} {
		if fd >= 0 {
			_ = unix.Close(fd)
		}
	}
}

func (e *epoll) add(fd int, events Events, id watchID) error {
	return e.control(unix.EPOLL_CTL_ADD, fd, events, id)
}

func (e *epoll) change(fd int, events Events, id watchID) error {
	return e.control(unix.EPOLL_CTL_MOD, fd, events, id)
}

func (e *epoll) remove(fd int) error { return e.control(unix.EPOLL_CTL_DEL, fd, 0, 0) }

// isAlarm reports whether fd is the descriptor that wakeAfter sets.
func (e *epoll) isAlarm(fd int) bool { return fd == e.timerFD }

func (e *epoll) control(op, fd int, events Events, id watchID) error {
	event := unix.EpollEvent{Events: uint32(events), Fd: int32(fd), Pad: int32(id)}
	return os.NewSyscallError("epoll_ctl", unix.EpollCtl(e.inner, op, fd, &event))
}

// poll returns the events that are ready.
func (e *epoll) poll() []event { return e.events[:pollNow(e.inner, e.events[:])] }

// wait is poll that waits, for a whole number of milliseconds. It is for a guest.
func (e *epoll) wait(limit time.Duration) []event {
	n, err := unix.EpollWait(e.inner, e.events[:], int(limit.Milliseconds()))
	mustSucceed("epoll_wait", err)
	return e.events[:max(n, 0)]
}

func pollNow(fd int, events []unix.EpollEvent) int {
	n, _, errno := unix.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(fd), uintptr(unsafe.Pointer(&events[0])), uintptr(len(events)), 0, 0, 0)
	if errno != 0 {
		mustSucceed("epoll_wait", errno)
		return 0
	}
	return int(n)
}

func (e *epoll) mute(muted bool) { e.sleeper.mute(e.inner, muted) }

// sleep is how the loop's own goroutine waits for events.
func (e *epoll) sleep() { e.sleeper.sleep() }

func (e *epoll) quiet() bool { return e.sleeper == e.inNetpoll }

// setQuiet picks where the loop's goroutine will sleep.
func (e *epoll) setQuiet(quiet bool) {
	to := e.inKernel
	if quiet {
		to = e.inNetpoll
	}
	if to != e.sleeper {
		e.mute(true)
		e.sleeper = to
		e.mute(false)
	}
}

func (e *epoll) wake() {
	one := uint64(1)
	_, _, errno := unix.RawSyscall(unix.SYS_WRITE, uintptr(e.wakeFD), uintptr(unsafe.Pointer(&one)), unsafe.Sizeof(one))
	if errno != 0 {
		mustSucceed("write to the eventfd", errno)
	}
}

func (e *epoll) wakeAfter(d time.Duration) { setAlarm(e.timerFD, max(d, 1)) }

// barkAfter sets the watchdog's alarm, or with zero stops it.
func (e *epoll) barkAfter(d time.Duration) { setAlarm(e.barkFD, d) }

// awaitBark returns when that has gone off, or needlessly.
func (e *epoll) awaitBark() {
	if errno := readAside(e.barkFD); errno != 0 {
		mustSucceed("read the watchdog's alarm", errno)
	}
}

func setAlarm(fd int, d time.Duration) {
	spec := unix.ItimerSpec{Value: unix.NsecToTimespec(int64(d))}
	if _, _, errno := unix.RawSyscall6(unix.SYS_TIMERFD_SETTIME, uintptr(fd), 0, uintptr(unsafe.Pointer(&spec)), 0, 0, 0); errno != 0 {
		mustSucceed("timerfd_settime", errno)
	}
}

// mustSucceed panics on errors that mean that someone closed our descriptors.
func mustSucceed(call string, err error) {
	if err != nil && !errors.Is(err, unix.EINTR) {
		panic(fmt.Sprintf("eventloop: %s: %v", call, err))
	}
}
