package wire_test

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// What parses is within the limits, and means the same when it is encoded again.
func FuzzMetadata(f *testing.F) {
	for _, md := range []map[string][]string{
		{},
		{"trace": {"1", ""}, "": {"\x00"}},
		{"k": make([]string, wire.MaxMetadataValues)},
		{"k": make([]string, wire.MaxMetadataValues+1)},
		{"k": {strings.Repeat("v", wire.MaxMetadata)}},
	} {
		f.Add(append(wire.AppendMetadata(nil, md), "front"...))
	}
	f.Add([]byte{0xff, 0xff})
	f.Add([]byte{4, 0, 0xff, 0xff, 0xff, 0xff})
	f.Fuzz(func(t *testing.T, front []byte) {
		md, rest, err := wire.ParseMetadata(front)
		if err != nil {
			require.ErrorIs(t, err, wire.ErrMalformed)
			return
		}
		size, values := wire.MeasureMetadata(md)
		require.LessOrEqual(t, size, wire.MaxMetadata)
		require.LessOrEqual(t, values, wire.MaxMetadataValues)
		require.Equal(t, front[size:], rest)
		require.Equal(t, rest, wire.SkipMetadata(front))

		again, _, err := wire.ParseMetadata(wire.AppendMetadata(nil, md))
		require.NoError(t, err)
		require.True(t, maps.EqualFunc(md, again, slices.Equal))
	})
}

// A stream adds loads up as ints, so none may be near overflow.
func FuzzLoad(f *testing.F) {
	f.Add(wire.Load{Bytes: 1 << 16, Messages: 256}.Append(nil))
	f.Add(wire.Load{Bytes: 1<<64 - 1, Messages: 1 << 63}.Append(nil))
	f.Add([]byte{1})
	f.Fuzz(func(t *testing.T, b []byte) {
		load, err := wire.ParseLoad(b)
		if len(b) < wire.LoadSize {
			require.ErrorIs(t, err, wire.ErrMalformed)
			return
		}
		require.NoError(t, err)
		require.LessOrEqual(t, max(load.Bytes, load.Messages), uint64(1<<62))
		again, err := wire.ParseLoad(load.Append(nil))
		require.NoError(t, err)
		require.Equal(t, load, again)
	})
}

// An error that is cut short must not say that its call did not run.
func FuzzErrorStatus(f *testing.F) {
	f.Add(wire.Status{Code: 5}.Append(nil))
	f.Add(wire.Status{Code: 8, Refusal: wire.RefusedOverloaded}.Append(nil))
	f.Add([]byte{8, 2, 1})
	f.Add([]byte{8})
	f.Fuzz(func(t *testing.T, middle []byte) {
		status := wire.ParseErrorStatus(middle)
		if encoded := status.Append(nil); len(middle) < len(encoded) {
			require.Zero(t, status)
		} else {
			require.Equal(t, middle[:len(encoded)], encoded)
		}
	})
}

func TestAFirstWindowDoublesUpToItsLimit(t *testing.T) {
	for window, want := range map[wire.FirstWindow]wire.Load{
		0: {}, 1: {Bytes: 64 << 10, Messages: 128}, 2: {Bytes: 128 << 10, Messages: 128},
		wire.MaxFirstWindow: {Bytes: 32 << 20, Messages: 2048}, 15: {Bytes: 32 << 20, Messages: 2048},
	} {
		require.Equal(t, want, window.Load())
	}
}

func TestEachDepthAndUrgencyHasALevelOfItsOwn(t *testing.T) {
	var levels []wire.Level
	for _, priority := range []uint8{wire.Urgent - 1, wire.Urgent} {
		for depth := range wire.Depths {
			level := wire.LevelOf(depth, priority)
			require.Equal(t, depth, level.Depth())
			require.Equal(t, priority == wire.Urgent, level.IsUrgent())
			levels = append(levels, level)
		}
	}
	require.Equal(t, []wire.Level{0, 1, 2, 3, 4, 5, 6, 7, 8, 9}, levels)
}
