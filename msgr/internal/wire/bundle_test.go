package wire_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

var (
	sampleRequest = wire.Header{
		Seq: 7, Ack: 3, TID: 0x0102, Type: 0x0a0b, Priority: 127, Version: 2, CompatVersion: 1,
		Kind: wire.KindOpen, Level: 6, Window: 4, Timeout: 0x0c0d,
	}
	samplePlain = wire.Header{Seq: 8, Ack: 3, TID: 9, Type: 5, Priority: 127}
)

func record(h wire.Header, front, middle, data []byte) []byte {
	var r [wire.RecordHeaderSize]byte
	wire.PutRecord(&r, &h, &wire.Lens{uint32(len(front)), uint32(len(middle)), uint32(len(data))})
	return slices.Concat(r[:], front, middle, data)
}

func sampleBundle() []byte {
	return slices.Concat(wire.StartBundle(nil, 7, 3), record(sampleRequest, []byte("f"), []byte("mm"), []byte("ddd")), record(samplePlain, nil, nil, nil))
}

func TestABundlesBytes(t *testing.T) {
	requireBytes(t, "0700000000000000 0300000000000000"+
		"0201000000000000 0b0a 0200 0100 7f 05 0100 0200 0300 46 00 0d0c000000000000 666d6d646464"+
		"0900000000000000 0500 0000 0000 7f 00 0000 0000 0000 00 00 0000000000000000", sampleBundle())

	var f wire.Bundle
	var h wire.Header
	require.NoError(t, f.Parse(sampleBundle(), wire.MaxBundled))
	front, middle, data := f.Next(&h)
	assert.Equal(t, sampleRequest, h)
	assert.Equal(t, []string{"f", "mm", "ddd"}, []string{string(front), string(middle), string(data)})
	f.Next(&h)
	assert.Equal(t, samplePlain, h)
	assert.Zero(t, f.Left())
}

func TestBadBundlesAreNamed(t *testing.T) {
	whole := sampleBundle()
	for want, b := range map[string][]byte{
		"holds no message":               whole[:wire.BundleHeaderSize],
		"cannot hold a message of 6":     whole[:wire.BundleHeaderSize+wire.RecordHeaderSize+5],
		"ends within a message's header": whole[:len(whole)-1],
		"cannot hold a message of 1025":  slices.Concat(whole, record(samplePlain, []byte{0}, nil, make([]byte, wire.MaxBundled))),
	} {
		err := new(wire.Bundle).Parse(b, wire.MaxBundled)
		require.ErrorIs(t, err, wire.ErrMalformed)
		assert.ErrorContains(t, err, want)
	}
}

// The messenger walks the records of a parsed bundle with no more checks.
func FuzzBundle(f *testing.F) {
	f.Add(sampleBundle())
	f.Fuzz(func(t *testing.T, b []byte) {
		var bundle wire.Bundle
		if err := bundle.Parse(b, wire.MaxBundled); err != nil {
			require.ErrorIs(t, err, wire.ErrMalformed)
			return
		}
		size := wire.BundleHeaderSize
		for bundle.Left() > 0 {
			var h wire.Header
			front, middle, data := bundle.Next(&h)
			require.LessOrEqual(t, len(front)+len(middle)+len(data), wire.MaxBundled)
			require.GreaterOrEqual(t, h.Timeout.Duration(), time.Duration(0))
			encoded := record(h, front, middle, data)
			size += len(encoded)

			var again wire.Bundle
			var same wire.Header
			require.NoError(t, again.Parse(append(wire.StartBundle(nil, h.Seq, h.Ack), encoded...), wire.MaxBundled))
			again.Next(&same)
			require.Equal(t, h, same)
		}
		require.Len(t, b, size)
	})
}
