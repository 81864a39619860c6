package chunkpool

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestChunkIsFreedByItsLastReference(t *testing.T) {
	p := newPool(t, Config{})
	b := get(t, p, 100)
	require.True(t, b.unshared())
	part := b.Share().Slice(10, 20)
	require.False(t, b.unshared())
	require.Same(t, &b.Bytes()[10], &part.Bytes()[0])
	b.Release()
	require.Equal(t, 1, p.Stats().InUseChunks)
	part.Release()
	require.Zero(t, p.Stats().InUseChunks)
}

func TestMisusePanics(t *testing.T) {
	p := newPool(t, Config{})
	stale := get(t, p, 100)
	require.Panics(t, func() { stale.Slice(0, 101) })
	require.Panics(t, func() { stale.Region().Lend(0, 1, nil) })
	memory := &stale.Bytes()[0]
	stale.Release()
	require.PanicsWithValue(t, "chunkpool: double release", stale.Release)

	next := get(t, p, 100)
	defer next.Release()
	require.Same(t, memory, &next.Bytes()[0])
	require.Panics(t, stale.Release, "the chunk has a new owner")

	lent := Lend([]byte("x"), nil)
	lent.Release()
	require.Panics(t, func() { lent.Share() })
}

func TestLentMemoryComesBackAfterItsLastUse(t *testing.T) {
	region, forget := Adopt([]byte("the application's own"))
	returned, retired := 0, 0
	region.OnRetire(func() { retired++ })
	b := region.Lend(4, 11, func() { returned++ })
	require.Equal(t, "application", string(b.Bytes()))
	require.Same(t, region, b.Region())
	_, _, shareable := region.File()
	require.False(t, shareable)

	second := b.Share()
	b.Release()
	require.Zero(t, returned)
	second.Release()
	require.Equal(t, 1, returned)
	forget()
	require.Equal(t, 1, retired)
}

func TestDebugPoisonsFreedChunks(t *testing.T) {
	p, err := New(Config{Debug: true})
	require.NoError(t, err)
	defer p.Close()
	b := get(t, p, 100)
	dangling := b.Bytes()
	b.Release()
	require.Equal(t, bytes.Repeat([]byte{poisonByte}, 100), dangling)
	dangling[7] = 0
	require.PanicsWithValue(t, "chunkpool: a chunk was written to after its release", func() { _, _ = p.Get(100) })
}

func TestDebugNamesTheCodeThatLeaked(t *testing.T) {
	p := newPool(t, Config{Debug: true})
	defer get(t, p, 100).Release()
	err := p.Close()
	require.ErrorIs(t, err, ErrLeaked)
	require.ErrorContains(t, err, t.Name())
}
