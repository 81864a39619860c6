package crc32c

import (
	"hash/crc32"

	"golang.org/x/sys/cpu"
)

const (
	// foldBlock is what one round of fold takes: four registers.
	foldBlock = 256
	// maxFold bounds one call, since assembly cannot be preempted.
	maxFold = 1 << 20
)

var (
	canStep = cpu.X86.HasSSE42
	canFold = canStep && cpu.X86.HasAVX512F && cpu.X86.HasAVX512VL && cpu.X86.HasAVX512VPCLMULQDQ

	// foldKeys move 16 bytes forward by a block, and by one register.
	foldKeys = [2][2]uint64{keysFor(foldBlock), keysFor(foldBlock / 4)}
)

// keysFor returns the multipliers for the low and high halves of a lane. The
// method is that of Gopal and others, "Fast CRC Computation for Generic
// Polynomials Using PCLMULQDQ Instruction" (Intel, 2009).
func keysFor(bytes int) [2]uint64 { return [2]uint64{powerOfX(8*bytes + 31), powerOfX(8*bytes - 33)} }

// powerOfX returns x to the n, modulo the polynomial, with its bits reflected.
func powerOfX(n int) uint64 {
	v := uint32(1 << 31)
	for range n {
		v = v>>1 ^ crc32.Castagnoli&-(v&1)
	}
	return uint64(v)
}

// Update returns crc with p added.
func Update(crc uint32, p []byte) uint32 {
	if len(p) < foldBlock && canStep {
		return step(crc, p)
	}
	if !canFold {
		return updatePortably(crc, p)
	}
	for len(p) >= foldBlock {
		n := min(len(p), maxFold) &^ (foldBlock - 1)
		crc, p = fold(crc, p[:n], &foldKeys), p[n:]
	}
	return step(crc, p)
}

// step adds p eight bytes at a time.
//
//go:noescape
func step(crc uint32, p []byte) uint32

// fold adds p, which is one or more whole blocks.
//
//go:noescape
func fold(crc uint32, p []byte, keys *[2][2]uint64) uint32
