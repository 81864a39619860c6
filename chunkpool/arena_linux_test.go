//go:build !asyncmsgr_portable

package chunkpool

import (
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
)

func TestRegionFileShowsTheSameBytesAndIsSealed(t *testing.T) {
	p := newPool(t, Config{})
	defer get(t, p, 64).Release()
	b := get(t, p, 1<<20)
	defer b.Release()
	copy(b.Bytes(), "shared")

	fd, offset, ok := b.Region().File()
	require.True(t, ok)
	seen := make([]byte, 6)
	_, err := unix.Pread(fd, seen, offset)
	require.NoError(t, err)
	require.Equal(t, "shared", string(seen))
	require.ErrorIs(t, unix.Ftruncate(fd, 0), unix.EPERM)
}

func TestArenaNeverOverlapsAndCoalesces(t *testing.T) {
	const size = 32 << 20
	rng := testenv.Rand(t)
	a, err := newArena(size)
	require.NoError(t, err)
	defer a.unmap()

	var carved []extent
	restore := func(i int) {
		a.restore(carved[i].offset, carved[i].size)
		carved = append(carved[:i], carved[i+1:]...)
	}
	for range 2000 {
		n := 1 + rng.IntN(6<<20>>rng.IntN(6))
		if len(carved) > 0 && rng.IntN(5) < 2 {
			restore(rng.IntN(len(carved)))
		} else if offset, ok := a.carve(n); ok {
			require.True(t, n < hugePageSize || offset%hugePageSize == 0)
			require.Zero(t, a.mem[offset], "restored pages went back to the system")
			a.mem[offset] = 1
			for _, other := range carved {
				require.True(t, offset+n <= other.offset || other.end() <= offset)
			}
			carved = append(carved, extent{offset, n})
		}
	}
	for len(carved) > 0 {
		restore(rng.IntN(len(carved)))
	}
	require.Equal(t, gaps{{0, size}}, a.gaps)
	require.Empty(t, a.files)
}

func TestASealedFileGoesWithItsLastRegion(t *testing.T) {
	p := newPool(t, Config{})
	first, second := get(t, p, 64), get(t, p, 1<<20)
	fd, _, _ := first.Region().File()
	_, err := unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, unix.F_SEAL_FUTURE_WRITE)
	require.NoError(t, err)
	for i, b := range []Buf{first, second} {
		b.Bytes()[0] = 1 // The pool's own mapping stays writable.
		b.Release()
		p.Trim()
		p.Trim()
		require.Len(t, p.arena.files, 1-i)
	}
	_, err = unix.FcntlInt(uintptr(fd), unix.F_GET_SEALS, 0)
	require.Error(t, err, "its descriptor is closed")
}

func TestAPoolIsPrivateOrDisclosedForGood(t *testing.T) {
	for _, keep := range []bool{true, false} {
		p := newPool(t, Config{})
		b := get(t, p, 64)
		if keep {
			require.NoError(t, p.KeepPrivate())
		}
		require.Equal(t, !keep, b.Region().Disclose())
		require.Equal(t, keep, p.KeepPrivate() == nil)
		require.Equal(t, keep, p.Private())
		b.Release()
	}
}

func TestHugePagesGrowInWholeHugePages(t *testing.T) {
	p := newPool(t, Config{HugePages: true})
	b := get(t, p, 64)
	region := b.Region().Bytes()
	require.Len(t, region, hugePageSize)
	require.Zero(t, uintptr(unsafe.Pointer(&region[0]))%hugePageSize)
	require.Contains(t, []int{0, hugePageSize}, p.Stats().HugeBytes, "the kernel may refuse")
	b.Release()
	p.Trim()
	p.Trim()
	require.Zero(t, p.Stats().HugeBytes)
}
