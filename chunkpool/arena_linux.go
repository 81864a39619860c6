//go:build !asyncmsgr_portable

package chunkpool

import (
	"fmt"
	"slices"
	"sort"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// An arena is the address range that a pool's regions are carved from. It maps sparse
// memory files as they are needed, and pages exist only once they are touched.
//
// One file would do, but for shared memory. That seals a file against writing before it
// gives it to a peer, and the pages of a sealed file can be freed only all together.
type arena struct {
	mapping  []byte // mem, and the slack that aligns it
	mem      []byte
	fileSize int
	files    []*file // in address order
	gaps     gaps    // between the files
	privacy  privacy
}

// A file holds several regions, or one large one, and lasts as long as any of them.
type file struct {
	extent
	fd   atomic.Int32 // negative if the memory is anonymous
	gaps gaps
}

// filesPerArena makes a file of the default pool 16 MiB.
const filesPerArena = 256

const anonymous = unix.MAP_PRIVATE | unix.MAP_ANONYMOUS | unix.MAP_NORESERVE

func newArena(size int) (*arena, error) {
	mapping, err := unix.Mmap(-1, 0, size+hugePageSize, unix.PROT_READ|unix.PROT_WRITE, anonymous)
	if err != nil {
		return nil, fmt.Errorf("chunkpool: reserve %d bytes of address space: %w", size, err)
	}
	skip := int(-uintptr(unsafe.Pointer(&mapping[0])) % hugePageSize)
	return &arena{
		mapping: mapping, mem: mapping[skip : skip+size],
		fileSize: roundUp(size/filesPerArena, hugePageSize), gaps: gaps{{0, size}},
	}, nil
}

// carve takes size bytes from the first file that has them, or from a new one.
func (a *arena) carve(size int) (offset int, ok bool) {
	size = roundUp(size, unix.Getpagesize())
	fileSize := size
	if size <= a.fileSize/4 {
		fileSize = a.fileSize
		for _, f := range a.files {
			if offset, ok := f.gaps.take(size); ok {
				return offset, true
			}
		}
	}
	start, ok := a.gaps.take(fileSize)
	if !ok {
		return 0, false
	}
	return a.addFile(extent{start, fileSize}).gaps.take(size)
}

func (a *arena) addFile(e extent) *file {
	f := &file{extent: e, gaps: gaps{e}}
	// A sandbox may forbid memory files, or descriptors run out. The memory then stays
	// anonymous, and only cannot be shared.
	f.fd.Store(-1)
	if fd, err := unix.MemfdCreate("chunkpool", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING); err == nil {
		f.fd.Store(int32(fd))
		if fixSize(fd, e.size) != nil || a.overlay(e, fd, unix.MAP_SHARED) != nil {
			f.close()
		}
	}
	a.files = slices.Insert(a.files, a.place(e.offset), f)
	return f
}

func fixSize(fd, size int) error {
	if err := unix.Ftruncate(fd, int64(size)); err != nil {
		return err
	}
	_, err := unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, unix.F_SEAL_SHRINK|unix.F_SEAL_GROW)
	return err
}

func (a *arena) overlay(e extent, fd, flags int) error {
	_, err := unix.MmapPtr(fd, 0, unsafe.Pointer(&a.mem[e.offset]), uintptr(e.size), unix.PROT_READ|unix.PROT_WRITE, flags|unix.MAP_FIXED)
	return err
}

// place returns the index of the first file that ends after offset.
func (a *arena) place(offset int) int {
	return sort.Search(len(a.files), func(i int) bool { return a.files[i].end() > offset })
}

// fileAt returns the file of memory that carve has granted.
func (a *arena) fileAt(offset int) *file { return a.files[a.place(offset)] }

// restore undoes carve, and gives the pages back to the system. In a sealed file they
// wait, with their bytes, for the rest of it.
func (a *arena) restore(offset, size int) {
	i, freed := a.place(offset), extent{offset, roundUp(size, unix.Getpagesize())}
	pages, f := a.mem[offset:freed.end()], a.files[i]
	if unix.Madvise(pages, unix.MADV_REMOVE) != nil {
		_ = unix.Madvise(pages, unix.MADV_DONTNEED) // The advice for anonymous memory.
	}
	f.gaps.put(freed)
	if f.gaps[0] == f.extent && a.overlay(f.extent, -1, anonymous) == nil {
		f.close()
		a.files = slices.Delete(a.files, i, i+1)
		a.gaps.put(f.extent)
	}
}

// bytes returns the memory that carve has granted.
func (a *arena) bytes(offset, size int) []byte { return a.mem[offset : offset+size : offset+size] }

func (a *arena) closeFile() {
	for _, f := range a.files {
		f.close()
	}
}

func (a *arena) unmap() {
	a.closeFile()
	_ = unix.Munmap(a.mapping)
}

// locate returns the file's descriptor, which is negative if there is none, and where an
// offset of the arena lies in it.
func (f *file) locate(offset int) (fd, within int) { return int(f.fd.Load()), offset - f.offset }

func (f *file) close() {
	if fd := f.fd.Swap(-1); fd >= 0 {
		_ = unix.Close(int(fd))
	}
}

type extent struct{ offset, size int }

func (e extent) end() int { return e.offset + e.size }

// gaps are free extents, in address order and never adjacent.
type gaps []extent

// take takes size bytes from the first gap that has them. What could fill huge pages
// starts on one.
func (g *gaps) take(size int) (offset int, ok bool) {
	for i, gap := range *g {
		offset = gap.offset
		if size >= hugePageSize {
			offset = roundUp(offset, hugePageSize)
		}
		if offset+size > gap.end() {
			continue
		}
		rest := []extent{{gap.offset, offset - gap.offset}, {offset + size, gap.end() - offset - size}}
		rest = slices.DeleteFunc(rest, func(e extent) bool { return e.size == 0 })
		*g = slices.Replace(*g, i, i+1, rest...)
		return offset, true
	}
	return 0, false
}

// put undoes take.
func (g *gaps) put(gap extent) {
	all := *g
	from, _ := slices.BinarySearchFunc(all, gap.offset, func(e extent, offset int) int { return e.offset - offset })
	to := from
	if to < len(all) && all[to].offset == gap.end() {
		gap.size += all[to].size
		to++
	}
	if from > 0 && all[from-1].end() == gap.offset {
		from--
		gap = extent{all[from].offset, all[from].size + gap.size}
	}
	*g = slices.Replace(all, from, to, gap)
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
