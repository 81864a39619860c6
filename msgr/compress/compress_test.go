package compress_test

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"runtime"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/compress"
)

var (
	compressors = []msgr.Compressor{compress.Snappy{}, compress.Zstd{}}
	fox         = []byte(strings.Repeat("the quick brown fox ", 10))
)

// expand also checks that nothing is written past the end, where a chunk has a neighbour.
func expand(t *testing.T, c msgr.Compressor, src []byte) ([]byte, error) {
	n, err := c.ExpandedLen(src)
	if err != nil || n > 8<<20 {
		return nil, compress.ErrCorrupt
	}
	const guard = 64
	dst := make([]byte, n+guard)
	err = c.Expand(dst[:n], src)
	require.Equal(t, make([]byte, guard), dst[n:])
	return dst[:n], err
}

func TestRoundTrip(t *testing.T) {
	rng := testenv.Rand(t)
	for range 40 {
		src := make([]byte, 1+rng.IntN(1<<rng.IntN(20)))
		alphabet := 1 + rng.IntN(256)
		for i := range src {
			src[i] = byte(rng.IntN(alphabet))
		}
		for _, c := range compressors {
			packed, ok := bytes.CutPrefix(c.Compress([]byte("kept"), src), []byte("kept"))
			require.True(t, ok)
			got, err := expand(t, c, packed)
			require.NoError(t, err)
			require.True(t, bytes.Equal(src, got), "%T, %d bytes", c, len(src))
		}
	}
}

// These are from libsnappy and libzstd, which Ceph uses, with Ceph's size prefix.
func TestExpandsWhatTheReferenceLibrariesWrite(t *testing.T) {
	for c, text := range map[msgr.Compressor]string{
		compress.Snappy{}: "c8014c74686520717569636b2062726f776e20666f7820fe1400fe1400ce1400",
		compress.Zstd{}:   "c8000000" + "28b52ffd20c8dd0000a074686520717569636b2062726f776e20666f7820010062474d26",
	} {
		src, err := hex.DecodeString(text)
		require.NoError(t, err)
		got, err := expand(t, c, src)
		require.NoError(t, err)
		require.Equal(t, fox, got)
	}
}

func TestFalseSizeIsRefusedWithoutExpanding(t *testing.T) {
	const size = 64 << 20
	var unsized bytes.Buffer
	stream, err := zstd.NewWriter(&unsized)
	require.NoError(t, err)
	zeros := make([]byte, size)
	_, err = stream.Write(zeros)
	require.NoError(t, err)
	require.NoError(t, stream.Close())

	claim := binary.LittleEndian.AppendUint32(nil, 100)
	for name, test := range map[string]struct {
		msgr.Compressor
		src []byte
	}{
		"snappy, honest":     {compress.Snappy{}, compress.Snappy{}.Compress(nil, zeros)},
		"snappy":             {compress.Snappy{}, append([]byte{100}, compress.Snappy{}.Compress(nil, zeros)[4:]...)},
		"zstd":               {compress.Zstd{}, append(claim[:4:4], compress.Zstd{}.Compress(nil, zeros)[4:]...)},
		"zstd, with no size": {compress.Zstd{}, append(claim[:4:4], unsized.Bytes()...)},
		"zstd, too short":    {compress.Zstd{}, append(claim[:4:4], compress.Zstd{}.Compress(nil, zeros[:99])[4:]...)},
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		require.ErrorIs(t, test.Expand(make([]byte, 100), test.src), compress.ErrCorrupt, name)
		runtime.ReadMemStats(&after)
		require.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(size/16), name)
	}
}

func TestSteadyStateAllocatesNothing(t *testing.T) {
	if testenv.Race() {
		t.Skip("the race detector empties the libraries' pools")
	}
	src := bytes.Repeat(fox, 500)
	packed, dst := make([]byte, 0, 2*len(src)), make([]byte, len(src))
	for _, c := range compressors {
		require.Zero(t, testing.AllocsPerRun(100, func() { _ = c.Expand(dst, c.Compress(packed, src)) }), "%T", c)
	}
}

func FuzzExpand(f *testing.F) {
	for _, c := range compressors {
		f.Add(c.Compress(nil, fox))
	}
	f.Fuzz(func(t *testing.T, src []byte) {
		for _, c := range compressors {
			if _, err := expand(t, c, src); err != nil {
				require.ErrorIs(t, err, compress.ErrCorrupt)
			}
		}
	})
}
