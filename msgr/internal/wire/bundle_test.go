package wire_test

import (
	"encoding/hex"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

func sampleBundle() []byte {
	var start [wire.BundleHeaderSize]byte
	var first, second wire.Record
	wire.PutBundleHeader(start[:], 7, 3, wire.LevelOrdinary)
	first.SetIdentity(0x0102, wire.KindRequest, 127, 0x0a0b, 2, 1)
	first.SetLens(1, 2, 3)
	second.SetIdentity(9, wire.KindPlain, 127, 5, 0, 0)
	return slices.Concat(start[:], first[:], []byte("fmmddd"), second[:])
}

func TestABundlesBytes(t *testing.T) {
	require.Equal(t, "0700000000000000"+"0300000000000000"+
		"0201000000000000"+"0b0a"+"0200"+"0100"+"7f"+"01"+"010002000300"+"666d6d646464"+
		"0900000000000000"+"0500"+"0000"+"0000"+"7f"+"00"+"000000000000", hex.EncodeToString(sampleBundle()))

	var f wire.Bundle
	require.NoError(t, f.Parse(sampleBundle()))
	assert.Equal(t, wire.Bundle{Simple: true, First: 7, Ack: 3, Records: f.Records, Load: wire.Load{Bytes: 6, Messages: 2}}, f)
	var h wire.Header
	f.Records.First().Get(&h)
	assert.Equal(t, wire.Header{TID: 0x0102, Type: 0x0a0b, Priority: 127, Version: 2, CompatVersion: 1, Kind: wire.KindRequest}, h)
	assert.Len(t, f.Records.Rest(), wire.RecordHeaderSize)
}

func TestBadBundlesAreNamed(t *testing.T) {
	var large wire.Record
	large.SetLens(1, 0, wire.MaxBundled)
	whole := sampleBundle()
	for want, b := range map[string][]byte{
		"holds no message":               whole[:wire.BundleHeaderSize],
		"cannot hold a message of 6":     whole[:wire.BundleHeaderSize+wire.RecordHeaderSize+5],
		"ends within a message's header": whole[:len(whole)-1],
		"cannot hold a message of 1025":  slices.Concat(whole, large[:], make([]byte, wire.MaxBundled+1)),
	} {
		err := new(wire.Bundle).Parse(b)
		require.ErrorIs(t, err, wire.ErrMalformed)
		assert.ErrorContains(t, err, want)
	}
}

// The messenger walks the records of a parsed bundle with no more checks.
func FuzzBundle(f *testing.F) {
	f.Add(sampleBundle())
	f.Fuzz(func(t *testing.T, b []byte) {
		var bundle wire.Bundle
		if err := bundle.Parse(b); err != nil {
			require.ErrorIs(t, err, wire.ErrMalformed)
			return
		}
		var load wire.Load
		answers := false
		for records := bundle.Records; len(records) > 0; records = records.Rest() {
			load.Messages++
			load.Bytes += uint64(records.First().Size())
			answers = answers || records.First().Kind() > wire.KindRequest
		}
		require.Equal(t, load, bundle.Load)
		require.Equal(t, !answers && len(bundle.Timeouts) == 0, bundle.Simple)
	})
}
