package chunkpool

import (
	"bytes"
	"context"
	"math"
	"math/rand/v2"
	"sync"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
)

// newPool returns a pool that must be empty when the test ends.
func newPool(t *testing.T, config Config) *Pool {
	t.Helper()
	p, err := New(config)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, p.Close()) })
	return p
}

func get(t *testing.T, p *Pool, n int) Buf {
	t.Helper()
	b, err := p.Get(n)
	require.NoError(t, err)
	return b
}

// exhaust takes chunks of n bytes until there are no more.
func exhaust(t *testing.T, get func(int) (Buf, error), n int) *List {
	t.Helper()
	var held List
	t.Cleanup(held.Reset)
	for {
		b, err := get(n)
		if err != nil {
			require.ErrorIs(t, err, ErrExhausted)
			return &held
		}
		held.Append(b)
	}
}

func TestEachSizeGetsTheSmallestClassThatHoldsIt(t *testing.T) {
	require.Equal(t, class(0), classOf(1))
	require.Equal(t, MaxSize, class(numClasses-1).size())
	for c := range class(numClasses - 1) {
		require.Equal(t, c, classOf(c.size()))
		require.Equal(t, c+1, classOf(c.size()+1))
		if c.size() >= 64<<10 {
			require.LessOrEqual(t, 2*(c+1).size(), 3*c.size(), "a large chunk wastes at most a third")
		}
	}
}

func TestLargeChunksArePageAligned(t *testing.T) {
	p := newPool(t, Config{})
	for _, n := range []int{PageSize, PageSize + 1, 65 << 10, 100 << 10, 4 << 20, 4<<20 + 41} {
		for range 3 {
			b := get(t, p, n)
			defer b.Release()
			require.Len(t, b.Bytes(), n)
			require.Equal(t, n, cap(b.Bytes()), "append must not reach a neighbour")
			require.Zero(t, uintptr(unsafe.Pointer(&b.Bytes()[0]))%PageSize, "%d bytes", n)
		}
	}
}

func TestImpossibleRequestsAreErrors(t *testing.T) {
	for _, maxBytes := range []int{-1, 1, leastMaxBytes - 1, math.MaxInt} {
		_, err := New(Config{MaxBytes: maxBytes})
		require.ErrorContains(t, err, "MaxBytes")
	}
	p := newPool(t, Config{MaxBytes: leastMaxBytes})
	for _, n := range []int{-1, leastMaxBytes, MaxSize + 1} {
		_, err := p.Wait(t.Context(), n)
		require.ErrorIs(t, err, ErrTooLarge)
	}
	require.Zero(t, get(t, p, 0))
}

func TestPoolGrowsOnDemandAndTrimShrinksIt(t *testing.T) {
	p := newPool(t, Config{})
	require.Zero(t, p.Stats().MappedBytes)
	small, large := get(t, p, 64), get(t, p, 4<<20)
	defer small.Release()
	require.Equal(t, Stats{
		MaxBytes: defaultMaxBytes, MappedBytes: regionSize + 4<<20, Regions: 2, InUseBytes: 256 + 4<<20, InUseChunks: 2,
	}, p.Stats())

	retired := 0
	large.Region().OnRetire(func() { retired++ })
	large.Region().OnRetire(func() { t.Error("a cancelled hook ran") })()
	large.Release()
	p.Trim()
	require.Zero(t, retired, "the region was used since the last Trim")
	p.Trim()
	require.Equal(t, 1, retired)
	require.Equal(t, regionSize, p.Stats().MappedBytes)
}

func TestUrgentReserveOutlastsOrdinaryRequests(t *testing.T) {
	const size = 64 << 10
	p := newPool(t, Config{MaxBytes: leastMaxBytes})
	cache := p.NewCache()
	require.Equal(t, leastMaxBytes*7/8, exhaust(t, cache.Get, size).Len())
	require.Equal(t, uint64(1), p.Stats().Exhaustions)
	for range 3 {
		urgent := exhaust(t, cache.GetUrgent, size)
		require.Equal(t, leastMaxBytes/8, urgent.Len())
		urgent.Reset()
		require.Zero(t, exhaust(t, cache.Get, size).Len(), "the reserve came back through the cache")
	}
}

func TestIdleMemoryServesOtherCachesAndClasses(t *testing.T) {
	p := newPool(t, Config{MaxBytes: leastMaxBytes})
	for _, size := range []int{4 << 10, 4 << 10, 64 << 10, 512 << 10, 256} {
		held := exhaust(t, p.NewCache().Get, size)
		require.Equal(t, leastMaxBytes*7/8, held.Len(), "chunks of %d", size)
		held.Reset()
	}
}

func TestWhenAvailableCallsOnceAfterARelease(t *testing.T) {
	p := newPool(t, Config{MaxBytes: leastMaxBytes})
	calls := 0
	p.WhenAvailable(PageSize, func() { calls++ })
	require.Equal(t, 1, calls, "there is room now")

	held := exhaust(t, p.Get, PageSize)
	p.WhenAvailable(PageSize, func() { calls++ })
	require.Equal(t, 1, calls)
	held.Discard(2 * PageSize)
	require.Equal(t, 2, calls)
}

func TestAbandonedWaitsLeaveNothingBehind(t *testing.T) {
	p := newPool(t, Config{MaxBytes: leastMaxBytes})
	exhaust(t, p.Get, PageSize)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	for range 100 {
		_, err := p.Wait(ctx, PageSize)
		require.ErrorIs(t, err, ErrExhausted)
		require.ErrorIs(t, err, context.Canceled)
	}
	require.Len(t, p.waiters, 1)
}

func TestCloseEndsWaitsAndSparesChunksInUse(t *testing.T) {
	testenv.NoLeaks(t)
	p := newPool(t, Config{MaxBytes: leastMaxBytes})
	held := exhaust(t, p.Get, PageSize)
	copy(held.Pieces()[0].Bytes(), "kept")
	waited := make(chan error)
	go func() {
		_, err := p.Wait(t.Context(), PageSize)
		waited <- err
	}()

	require.ErrorIs(t, p.Close(), ErrLeaked)
	require.ErrorIs(t, testenv.Receive(t, waited), ErrClosed)
	require.Equal(t, "kept", string(held.Pieces()[0].Bytes()[:4]))
	held.Reset()
	require.Zero(t, p.Stats().MappedBytes)
}

// Goroutines fight over a pool that cannot hold all that they want. A lost
// wake-up hangs, and a chunk with two owners shows the other's mark.
func TestContendedPoolGivesEachChunkOneOwner(t *testing.T) {
	p := newPool(t, Config{MaxBytes: leastMaxBytes})
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
	defer cancel()
	seeds := testenv.Rand(t)
	var workers sync.WaitGroup
	for mark := range byte(8) {
		rng := rand.New(rand.NewPCG(seeds.Uint64(), 0))
		workers.Go(func() {
			for i := range 300 {
				b, err := p.Wait(ctx, 1+rng.IntN(2<<20>>rng.IntN(8)))
				if !assert.NoError(t, err) {
					return
				}
				b.Bytes()[0], b.Bytes()[b.Len()-1] = mark, mark
				if i%50 == 0 {
					p.Trim()
				}
				assert.LessOrEqual(t, p.Stats().MappedBytes, leastMaxBytes)
				assert.Equal(t, [2]byte{mark, mark}, [2]byte{b.Bytes()[0], b.Bytes()[b.Len()-1]})
				workers.Go(b.Share().Release)
				b.Release()
			}
		})
	}
	workers.Wait()
}

func TestSteadyStateAllocatesNothing(t *testing.T) {
	cache := newPool(t, Config{}).NewCache()
	w := cache.NewWriter(16 << 10)
	defer w.Release()
	var from, to List
	header := make([]byte, 100)
	require.Zero(t, testing.AllocsPerRun(100, func() {
		for _, n := range [...]int{64, 64 << 10, 4 << 20} {
			b, _ := cache.Get(n)
			_ = w.Write(&from, header)
			from.Append(b)
		}
		from.ShareTo(&to, 50, 1000)
		from.MoveTo(&to, from.Len())
		to.Reset()
	}))
}

func TestABufferHoldsNothingOfItsLastUsers(t *testing.T) {
	pool, err := New(Config{})
	require.NoError(t, err)
	cache := pool.NewCache()
	wait := func(n int) (Buf, error) { return pool.Wait(t.Context(), n) }
	for _, get := range []func(int) (Buf, error){pool.Get, wait, cache.Get} {
		for range 2 {
			buf, err := get(5000)
			require.NoError(t, err)
			assert.Equal(t, make([]byte, 5000), buf.Bytes())
			copy(buf.Bytes(), bytes.Repeat([]byte("secret"), 1000))
			buf.Release()
		}
	}
	assert.NoError(t, pool.Close())
}
