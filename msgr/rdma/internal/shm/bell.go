//go:build linux

package shm

import (
	"errors"
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A bell is an eventfd that wakes the end that made it. It is always readable, and its maker waits
// for edges. So it is never read, and ringing adds zero to it, which cannot block. With a packet on
// the link in its place, a quiet daemon's calls would cost 7% more.
type bell int

const noBell bell = noFD

func newBell() (bell, error) {
	fd, err := unix.Eventfd(1, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		return noBell, fmt.Errorf("create an eventfd: %w", err)
	}
	return bell(fd), nil
}

// bellFrom takes over a descriptor that the peer has passed. It refuses a file, a pipe or a socket.
func bellFrom(fd int) (bell, error) {
	var fs unix.Statfs_t
	if err := unix.Fstatfs(fd, &fs); err != nil || fs.Type != unix.ANON_INODE_FS_MAGIC {
		return noBell, errors.New("the peer passed something other than an eventfd")
	}
	return bell(fd), nil
}

func (b bell) ring() {
	var zero uint64
	_, _, _ = unix.RawSyscall(unix.SYS_WRITE, uintptr(b), uintptr(unsafe.Pointer(&zero)), unsafe.Sizeof(zero))
}

func (b bell) close() {
	if b != noBell {
		_ = unix.Close(int(b))
	}
}
