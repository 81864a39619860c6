// Package compress has the frame compressors snappy and zstd, in the formats that
// Ceph 17 and later use.
//
// List them in a messenger's Config.Compressors, by preference. A socket uses the
// first that both ends have. Snappy costs little; zstd saves more on a slow link.
//
// The size of a compressed frame tells an observer about its contents, even in
// secure mode. Do not compress messages that mix secrets with bytes that an
// outsider chooses.
package compress

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/zstd"

	"github.com/asyncmsgr/asyncmsgr/msgr"
)

// ErrCorrupt means that a peer's bytes do not expand, or not to the size that they claim.
var ErrCorrupt = errors.New("compress: corrupt data")

// Snappy is snappy's block format.
type Snappy struct{}

// Method implements [msgr.Compressor].
func (Snappy) Method() msgr.CompressionMethod { return 1 }

// Compress implements [msgr.Compressor].
func (Snappy) Compress(dst, src []byte) []byte {
	dst = slices.Grow(dst, s2.MaxEncodedLen(len(src)))
	return dst[:len(dst)+len(s2.EncodeSnappy(dst[len(dst):cap(dst)], src))]
}

// ExpandedLen implements [msgr.Compressor].
func (Snappy) ExpandedLen(src []byte) (int, error) {
	n, err := s2.DecodedLen(src)
	if err != nil {
		return 0, fmt.Errorf("%w: snappy: %w", ErrCorrupt, err)
	}
	return n, nil
}

// Expand implements [msgr.Compressor].
func (s Snappy) Expand(dst, src []byte) error {
	if err := checkClaim(s, dst, src); err != nil {
		return err
	}
	if _, err := s2.Decode(dst, src); err != nil {
		return fmt.Errorf("%w: snappy: %w", ErrCorrupt, err)
	}
	return nil
}

// Zstd is the expanded size, as a little-endian uint32, and then a zstd frame.
type Zstd struct{}

const zstdPrefix = 4

// One encoder and one decoder serve the process. Each has state for as many calls
// at once as there are processors, and starts no goroutine.
var (
	zstdEncoder = sync.OnceValue(func() *zstd.Encoder {
		// Frames have a checksum or a tag of their own.
		return must(zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderCRC(false)))
	})
	zstdDecoder = sync.OnceValue(func() *zstd.Decoder {
		return must(zstd.NewReader(nil, zstd.WithDecoderConcurrency(0), zstd.WithDecodeAllCapLimit(true)))
	})
)

// Method implements [msgr.Compressor].
func (Zstd) Method() msgr.CompressionMethod { return 3 }

// Compress implements [msgr.Compressor].
func (Zstd) Compress(dst, src []byte) []byte {
	return zstdEncoder().EncodeAll(src, binary.LittleEndian.AppendUint32(dst, uint32(len(src))))
}

// ExpandedLen implements [msgr.Compressor].
func (Zstd) ExpandedLen(src []byte) (int, error) {
	if len(src) < zstdPrefix {
		return 0, fmt.Errorf("%w: zstd: %d bytes cannot hold a size", ErrCorrupt, len(src))
	}
	return int(binary.LittleEndian.Uint32(src)), nil
}

// Expand implements [msgr.Compressor].
func (z Zstd) Expand(dst, src []byte) error {
	if err := checkClaim(z, dst, src); err != nil {
		return err
	}
	expanded, err := zstdDecoder().DecodeAll(src[zstdPrefix:], dst[:0:len(dst)])
	if err != nil {
		return fmt.Errorf("%w: zstd: %w", ErrCorrupt, err)
	}
	if len(expanded) != len(dst) {
		return fmt.Errorf("%w: zstd: it expands to %d bytes, and claims %d", ErrCorrupt, len(expanded), len(dst))
	}
	if len(dst) > 0 && &expanded[0] != &dst[0] {
		copy(dst, expanded) // The decoder is free to move its output.
	}
	return nil
}

// checkClaim keeps a decoder from allocating what src asks for.
func checkClaim(c msgr.Compressor, dst, src []byte) error {
	n, err := c.ExpandedLen(src)
	if err == nil && n != len(dst) {
		err = fmt.Errorf("%w: it claims %d bytes, not %d", ErrCorrupt, n, len(dst))
	}
	return err
}

// must is for constructors whose options are constant.
func must[T any](v T, err error) T {
	if err != nil {
		panic("compress: " + err.Error())
	}
	return v
}
