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

// Only the very bytes that we write may say that a call did not run.
func FuzzErrorStatus(f *testing.F) {
	f.Add(wire.Status{Code: 5}.Append(nil))
	f.Add(wire.Status{Code: 8, NotRun: true}.Append(nil))
	f.Add([]byte{8, 2, 1})
	f.Add([]byte{8})
	f.Fuzz(func(t *testing.T, middle []byte) {
		status, ok := wire.ParseErrorStatus(middle)
		encoded := status.Append(nil)
		require.Equal(t, len(middle) >= len(encoded), ok)
		switch {
		case !ok:
			require.Zero(t, status)
		case status.NotRun:
			require.Equal(t, encoded, middle[:len(encoded)])
		default:
			require.Equal(t, middle[0], status.Code)
		}
	})
}

// A timed bundle parses only if it has one timeout for each record, and then yields them.
func FuzzTimedBundle(f *testing.F) {
	record := make([]byte, wire.RecordHeaderSize)
	two := slices.Concat(record, record)
	f.Add(two, wire.Timeout(1<<47).Append(wire.Timeout(1).Append(nil)), uint16(2))
	f.Add(two, wire.Timeout(1).Append(nil), uint16(1))
	f.Add(two, []byte{}, uint16(0))
	f.Add(record, []byte{}, uint16(0xffff))
	f.Fuzz(func(t *testing.T, records, timeouts []byte, count uint16) {
		b := make([]byte, wire.BundleHeaderSize)
		wire.PutBundleHeader(b, 1, 0, wire.LevelNested1)
		b = wire.EndTimeouts(slices.Concat(b, records, timeouts), int(count))
		var bundle wire.Bundle
		if err := bundle.Parse(b); err != nil {
			require.ErrorIs(t, err, wire.ErrMalformed)
			return
		}
		require.Equal(t, wire.LevelNested1, bundle.Level)
		require.False(t, bundle.Simple)
		require.EqualValues(t, count, bundle.Load.Messages)

		again := slices.Clone([]byte(bundle.Records))
		for rest := bundle.Records; len(rest) > 0; rest = rest.Rest() {
			timeout := bundle.Timeouts.Pop()
			require.GreaterOrEqual(t, timeout.Duration().Nanoseconds(), int64(0))
			again = timeout.Append(again)
		}
		require.Equal(t, slices.Concat(records, timeouts), again)
	})
}
