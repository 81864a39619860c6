//go:build !asyncmsgr_portable

package chunkpool

import (
	"fmt"
	"slices"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// An arena is the address range that a pool's regions are carved from. It maps
// one sparse memory file, so a pool costs one descriptor however far it grows,
// and pages exist only once they are touched.
type arena struct {
	mapping []byte // mem, and the slack that aligns it
	mem     []byte
	fd      atomic.Int32 // negative if the memory is anonymous
	gaps    []extent     // in address order, never adjacent
}

type extent struct{ offset, size int }

func (e extent) end() int { return e.offset + e.size }

func newArena(size int) (*arena, error) {
	const readWrite = unix.PROT_READ | unix.PROT_WRITE
	mapping, err := unix.Mmap(-1, 0, size+hugePageSize, readWrite, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE)
	if err != nil {
		return nil, fmt.Errorf("chunkpool: reserve %d bytes of address space: %w", size, err)
	}
	skip := int(-uintptr(unsafe.Pointer(&mapping[0])) % hugePageSize)
	a := &arena{mapping: mapping, mem: mapping[skip : skip+size], gaps: []extent{{0, size}}}
	a.fd.Store(-1)

	fd, err := sealedFile(size)
	if err != nil {
		return a, nil //nolint:nilerr // A sandbox may forbid memory files; anonymous memory only cannot be shared.
	}
	a.fd.Store(int32(fd))
	if _, err := unix.MmapPtr(fd, 0, unsafe.Pointer(&a.mem[0]), uintptr(size), readWrite, unix.MAP_SHARED|unix.MAP_FIXED); err != nil {
		a.unmap()
		return nil, fmt.Errorf("chunkpool: map the memory file: %w", err)
	}
	return a, nil
}

func sealedFile(size int) (int, error) {
	fd, err := unix.MemfdCreate("chunkpool", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return -1, err
	}
	if err = unix.Ftruncate(fd, int64(size)); err == nil {
		_, err = unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, unix.F_SEAL_SHRINK|unix.F_SEAL_GROW|unix.F_SEAL_SEAL)
	}
	if err != nil {
		_ = unix.Close(fd)
		return -1, err
	}
	return fd, nil
}

// carve takes size bytes from the first gap that has them. A region that could
// fill huge pages starts on one.
func (a *arena) carve(size int) (offset int, ok bool) {
	size = roundUp(size, unix.Getpagesize())
	for i, gap := range a.gaps {
		offset = gap.offset
		if size >= hugePageSize {
			offset = roundUp(offset, hugePageSize)
		}
		if offset+size > gap.end() {
			continue
		}
		rest := []extent{{gap.offset, offset - gap.offset}, {offset + size, gap.end() - offset - size}}
		rest = slices.DeleteFunc(rest, func(e extent) bool { return e.size == 0 })
		a.gaps = slices.Replace(a.gaps, i, i+1, rest...)
		return offset, true
	}
	return 0, false
}

// restore undoes carve, and gives the pages back to the system.
func (a *arena) restore(offset, size int) {
	gap := extent{offset, roundUp(size, unix.Getpagesize())}
	pages := a.mem[gap.offset:gap.end()]
	if unix.Madvise(pages, unix.MADV_REMOVE) != nil {
		_ = unix.Madvise(pages, unix.MADV_DONTNEED) // The advice for anonymous memory.
	}
	from, _ := slices.BinarySearchFunc(a.gaps, offset, func(e extent, offset int) int { return e.offset - offset })
	to := from
	if to < len(a.gaps) && a.gaps[to].offset == gap.end() {
		gap.size += a.gaps[to].size
		to++
	}
	if from > 0 && a.gaps[from-1].end() == gap.offset {
		from--
		gap = extent{a.gaps[from].offset, a.gaps[from].size + gap.size}
	}
	a.gaps = slices.Replace(a.gaps, from, to, gap)
}

// bytes returns the memory that carve has granted.
func (a *arena) bytes(offset, size int) []byte { return a.mem[offset : offset+size : offset+size] }

// file returns the memory file's descriptor, which is negative if there is none.
func (a *arena) file() int { return int(a.fd.Load()) }

func (a *arena) closeFile() {
	if fd := a.fd.Swap(-1); fd >= 0 {
		_ = unix.Close(int(fd))
	}
}

func (a *arena) unmap() {
	a.closeFile()
	_ = unix.Munmap(a.mapping)
}

// makeHuge moves fresh memory onto huge pages, and reports whether the kernel
// did. MADV_COLLAPSE (Linux 6.1) needs no pages set aside by an administrator,
// but does need something present in each huge page.
func makeHuge(mem []byte) bool {
	_ = unix.Madvise(mem, unix.MADV_HUGEPAGE)
	for i := 0; i < len(mem); i += hugePageSize {
		mem[i] = 0
	}
	return unix.Madvise(mem, unix.MADV_COLLAPSE) == nil
}
