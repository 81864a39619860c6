package chunkpool

import "math/bits"

// class numbers a chunk size. Sizes double from 256 B to 64 KiB, and above that
// go in half steps (96, 128, 192, 256 KiB, ...), so that a large payload with a
// short header wastes a third of its chunk at worst, not half.
type class uint8

const (
	minShift    = 8
	halvesShift = 16
	maxShift    = 31

	firstHalfClass = halvesShift - minShift + 1
	numClasses     = firstHalfClass + 2*(maxShift-halvesShift)

	// MaxSize is the largest chunk that any pool can hand out.
	MaxSize = 1 << maxShift

	// PageSize is the alignment of every chunk of this size or more.
	PageSize = 4096

	// regionSize is the least that the pool grows by. It is small because a
	// device pins a whole region, often under a memlock limit of 8 MiB.
	regionSize   = 256 << 10
	hugePageSize = 2 << 20
)

// classOf returns the smallest class that holds n bytes, for 0 < n <= MaxSize.
func classOf(n int) class {
	shift := max(bits.Len(uint(n-1)), minShift)
	if shift <= halvesShift {
		return class(shift - minShift)
	}
	whole := class(firstHalfClass - 1 + 2*(shift-halvesShift))
	if n <= 3<<(shift-2) {
		return whole - 1
	}
	return whole
}

func (c class) size() int {
	if c < firstHalfClass {
		return 1 << (minShift + c)
	}
	step := int(c - firstHalfClass)
	return (3 + step%2) << (halvesShift - 1 + step/2)
}

func roundUp(n, unit int) int { return (n + unit - 1) / unit * unit }
