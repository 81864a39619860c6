package crc32c

import (
	"hash/crc32"

	"golang.org/x/sys/cpu"
)

const (
	// foldBlock is what one round of folding takes.
	foldBlock = 256
	// maxFold bounds one call, since assembly cannot be preempted.
	maxFold = 1 << 20
)

// A method is a way to add a long input.
type method uint8

const (
	portable method = iota
	avx
	avx2
	avx512
)

var (
	// stepBelow is the length under which Update does the work itself.
	stepBelow, best = choose() //nolint:unused // The assembly uses it.

	// Each pair of keys moves 16 bytes forward: the first by a block, and the
	// second from one register to the next that it is merged with.
	byHalves   = [2][2]uint64{keysFor(foldBlock), keysFor(foldBlock / 2)}
	byQuarters = [2][2]uint64{keysFor(foldBlock), keysFor(foldBlock / 4)}
)

func choose() (stepBelow int, best method) {
	switch x := &cpu.X86; {
	case !x.HasSSE42:
		return 0, portable
	case !x.HasAVX || !x.HasPCLMULQDQ:
		return foldBlock, portable
	case !x.HasAVX2 || !hasVPCLMULQDQ():
		return foldBlock, avx
	case x.HasAVX512F && x.HasAVX512VL:
		return foldBlock, avx512
	}
	return foldBlock, avx2
}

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
//
//go:noescape
func Update(crc uint32, p []byte) uint32

// updateLong is where Update jumps with stepBelow bytes or more.
func updateLong(crc uint32, p []byte) uint32 { return best.update(crc, p) } //nolint:unused // The assembly uses it.

func (m method) update(crc uint32, p []byte) uint32 {
	if m == portable {
		return updatePortably(crc, p)
	}
	for len(p) >= foldBlock {
		n := min(len(p), maxFold) &^ (foldBlock - 1)
		switch m {
		case avx512:
			crc = fold512(crc, p[:n], &byQuarters)
		case avx2:
			crc = fold256(crc, p[:n], &byHalves)
		default:
			crc = fold128(crc, p[:n], &byHalves)
		}
		p = p[n:]
	}
	return Update(crc, p)
}

// Each fold adds p, which is one or more whole blocks.
//
//go:noescape
func fold128(crc uint32, p []byte, keys *[2][2]uint64) uint32

//go:noescape
func fold256(crc uint32, p []byte, keys *[2][2]uint64) uint32

//go:noescape
func fold512(crc uint32, p []byte, keys *[2][2]uint64) uint32

// hasVPCLMULQDQ asks the processor, since package cpu tells only where there is
// AVX-512 too.
func hasVPCLMULQDQ() bool
