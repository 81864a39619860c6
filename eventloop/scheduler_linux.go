package eventloop

import (
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// This file has what we need of Go's scheduler. A goroutine that blocks in a system call keeps its
// processor until the runtime's monitor, sysmon, takes that away. Sysmon looks every 20 µs while it
// finds some to take, and otherwise ever less often, down to every 10 ms.

// The runtime keeps these three for outside packages: see go.dev/issue/67401.

//go:linkname entersyscallblock runtime.entersyscallblock
func entersyscallblock()

//go:linkname exitsyscall runtime.exitsyscall
func exitsyscall()

// wakep sends a thread to look for work, if a processor is idle and none is looking.
//
//go:linkname wakep runtime.wakep
func wakep()

// readAside reads a counter that is sure to block, and gives its processor up first.
//
//go:nosplit
//go:norace
func readAside(fd int) syscall.Errno {
	var count uint64
	entersyscallblock()
	_, _, errno := syscall.RawSyscall6(unix.SYS_READ, uintptr(fd), uintptr(unsafe.Pointer(&count)), unsafe.Sizeof(count), 0, 0, 0)
	exitsyscall()
	return errno
}

// Sysmon takes a processor only from a call that it has seen twice.
const twoLooks = 25 * time.Millisecond

// rouseSysmon has sysmon look often again, by a system call that is long enough for it to find.
func rouseSysmon() {
	go func() {
		pause := unix.NsecToTimespec(int64(twoLooks))
		_ = unix.Nanosleep(&pause, nil)
	}()
}
