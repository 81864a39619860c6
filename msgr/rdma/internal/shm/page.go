//go:build linux

package shm

import (
	"fmt"
	"math/bits"
	"sync/atomic"
	"unsafe"

	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

const (
	// maxDepth bounds a queue, and so the size of a page.
	maxDepth = 2048

	cacheLine = 64
	// apart is the distance at which two words stop sharing their fate: the
	// processor fetches lines in pairs.
	apart = 2 * cacheLine

	// A slot is an odd number of line pairs, so that slots spread over the cache.
	slotSize      = 9 * apart
	slotHeader    = 8
	maxInline     = 1024
	maxReferences = (slotSize - slotHeader) / int(unsafe.Sizeof(reference{}))
)

// A page is the shared state of one end. Its owner writes it, and the peer only
// reads, trusting nothing.
type page struct {
	*status
	slots     []slot // a ring, whose length is a power of two
	exposures []exposure
	spill     []byte // holds copies of short segments
	stage     []byte // and of whole sends, if the peer cannot map them
}

type status struct {
	// taken counts the peer's sends that have been received.
	taken atomic.Uint32
	_     [apart - 4]byte
	// armed is zero while the owner polls. Each other value asks for one bell.
	armed atomic.Uint32
	_     [apart - 4]byte
	// failure, a verbs.Status, is set before the owner lets go of memory that
	// its slots refer to. It is the status for the peer's sends.
	failure atomic.Uint32
	// confined says that the owner takes no file but the page.
	confined atomic.Bool
	_        [apart - 8]byte
}

// A slot holds one send. Its number shares a cache line with its first bytes,
// and is written last.
type slot struct {
	number atomic.Uint32 // the sends posted up to and with this one
	shape  shape
	body   [slotSize - slotHeader]byte
}

// A shape says what is in a slot's body: bytes, or references.
type shape struct {
	inline     uint16
	references uint8
	signalled  uint8
}

// A reference is a range of one of the files that the page's owner has passed.
type reference struct {
	offset uint64
	length uint32
	file   fileName
}

// An exposure is a range that the peer may READ while the key stands.
type exposure struct {
	key atomic.Uint32
	_   uint32
	reference
	_ [cacheLine - 24]byte
}

const (
	statusSize = int(unsafe.Sizeof(status{}))
	spillSize  = 64 << 10
	spillStart = statusSize
	stageStart = spillStart + spillSize
	// The stage is a ring of stageSize, which is small enough to stay in the cache. The
	// rest of its space is touched only by a longer send, which has it to itself.
	stageSize  = 256 << 10
	maxStaged  = 1 << 20
	slotsStart = stageStart + maxStaged
	entrySize  = slotSize + int(unsafe.Sizeof(exposure{}))
)

// pageSize returns the size of a page for a send queue of the given depth.
func pageSize(depth int) int { return slotsStart + entrySize<<bits.Len(uint(depth-1)) }

func pageAt(mem []byte) (page, error) {
	depth := (len(mem) - slotsStart) / entrySize
	if depth < 1 || depth > maxDepth || pageSize(depth) != len(mem) {
		return page{}, fmt.Errorf("a queue pair's page cannot have %d bytes", len(mem))
	}
	return page{
		status:    (*status)(unsafe.Pointer(&mem[0])),
		spill:     mem[spillStart:stageStart],
		stage:     mem[stageStart:slotsStart],
		slots:     unsafe.Slice((*slot)(unsafe.Pointer(&mem[slotsStart])), depth),
		exposures: unsafe.Slice((*exposure)(unsafe.Pointer(&mem[slotsStart+depth*slotSize])), depth),
	}, nil
}

// slot returns the slot of the send that has count before it.
func (p *page) slot(count uint32) *slot { return &p.slots[int(count)&(len(p.slots)-1)] }

func (s *slot) references() *[maxReferences]reference {
	return (*[maxReferences]reference)(unsafe.Pointer(&s.body))
}

// failed returns the owner's failure, or Success.
func (s *status) failed() verbs.Status { return verbs.Status(s.failure.Load()) }

// offsetIn returns where part lies in whole, if it does and is not empty.
func offsetIn(whole, part []byte) (int, bool) {
	offset := uintptr(unsafe.Pointer(unsafe.SliceData(part))) - uintptr(unsafe.Pointer(unsafe.SliceData(whole)))
	return int(offset), len(part) > 0 && len(part) <= len(whole) && offset <= uintptr(len(whole)-len(part))
}
