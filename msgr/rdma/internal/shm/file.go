//go:build linux

package shm

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

// An inode identifies a memory file.
type inode struct{ device, number uint64 }

func stat(fd int) (inode, int, error) {
	var info unix.Stat_t
	if err := unix.Fstat(fd, &info); err != nil {
		return inode{}, 0, fmt.Errorf("examine a memory file: %w", err)
	}
	return inode{info.Dev, info.Ino}, int(info.Size), nil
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

// forbidWrites seals a file so that only the mappings that exist can write it, and reports
// whether it is so. A read-only descriptor would not do: /proc can open it again.
func forbidWrites(fd int) bool {
	_, _ = unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, unix.F_SEAL_FUTURE_WRITE|unix.F_SEAL_SEAL) // It may be sealed already.
	seals, err := unix.FcntlInt(uintptr(fd), unix.F_GET_SEALS, 0)
	return err == nil && seals&unix.F_SEAL_FUTURE_WRITE != 0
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
	// So would touching a huge page that the system cannot supply.
	var system unix.Statfs_t
	if unix.Fstatfs(fd, &system) != nil || system.Type != unix.TMPFS_MAGIC {
		return nil, errors.New("the peer's memory file is not of ordinary pages")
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
