//go:build linux

package shm

import (
	"errors"
	"fmt"
	"strconv"

	"golang.org/x/sys/unix"
)

// An inode identifies a memory file.
type inode uint64

func stat(fd int) (inode, int, error) {
	var info unix.Stat_t
	if err := unix.Fstat(fd, &info); err != nil {
		return 0, 0, fmt.Errorf("examine a memory file: %w", err)
	}
	return inode(info.Ino), int(info.Size), nil
}

// createFile returns a new memory file of a fixed size, and a mapping of it.
func createFile(size int) (fd int, mem []byte, err error) {
	if fd, err = unix.MemfdCreate("asyncmsgr-shm", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING); err != nil {
		return noFD, nil, fmt.Errorf("create a memory file: %w", err)
	}
	if err = unix.Ftruncate(fd, int64(size)); err == nil {
		mem, err = unix.Mmap(fd, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	}
	if err == nil {
		if _, err = unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, unix.F_SEAL_SHRINK|unix.F_SEAL_GROW); err != nil {
			_ = unix.Munmap(mem)
		}
	}
	if err != nil {
		_ = unix.Close(fd)
		return noFD, nil, fmt.Errorf("set up a memory file: %w", err)
	}
	return fd, mem, nil
}

// reopenReadOnly returns a descriptor for fd's file that cannot be mapped for
// writing. The inode guards against an fd that its owner has since closed.
func reopenReadOnly(fd int, want inode) (int, error) {
	reopened, err := unix.Open("/proc/self/fd/"+strconv.Itoa(fd), unix.O_RDONLY|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return noFD, fmt.Errorf("reopen a memory file through /proc: %w", err)
	}
	if got, _, err := stat(reopened); err != nil || got != want {
		_ = unix.Close(reopened)
		return noFD, errors.New("a registered memory file has been closed")
	}
	return reopened, nil
}

// A file is a peer's memory file, mapped once however many queue pairs use it.
type file struct {
	mem   []byte
	inode inode
	users int
}

var errCannotMap = errors.New("cannot map the peer's memory")

func (d *device) mapFile(fd int) (*file, error) {
	// Touching the pages of a file that has shrunk would kill us.
	if seals, err := unix.FcntlInt(uintptr(fd), unix.F_GET_SEALS, 0); err != nil || seals&unix.F_SEAL_SHRINK == 0 {
		return nil, errors.New("the peer's memory file is not sealed against shrinking")
	}
	inode, size, err := stat(fd)
	if err != nil {
		return nil, err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	f := d.files[inode]
	if f == nil {
		mem, err := unix.Mmap(fd, 0, size, unix.PROT_READ, unix.MAP_SHARED)
		if err != nil {
			return nil, fmt.Errorf("%w, %d MiB, within the limit on address space (ulimit -v): %w", errCannotMap, size>>20, err)
		}
		_ = unix.Madvise(mem, unix.MADV_DONTDUMP) // A core file is no place for it.
		f = &file{mem: mem, inode: inode}
		d.files[inode] = f
	}
	f.users++
	return f, nil
}

func (d *device) unmapFile(f *file) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if f.users--; f.users == 0 {
		delete(d.files, f.inode)
		_ = unix.Munmap(f.mem)
	}
}
