package chunkpool

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
)

// Two lists must behave as two byte slices do. The pool's debug mode shows a
// reference dropped too early as poison, and one never dropped as a leak.
func TestListMatchesAByteSlice(t *testing.T) {
	rng := testenv.Rand(t)
	p := newPool(t, Config{Debug: true})
	w := p.NewCache().NewWriter(1024)
	defer w.Release()
	var lists [2]List
	var models [2][]byte
	defer lists[0].Reset()
	defer lists[1].Reset()

	for range 5000 {
		i := rng.IntN(2)
		l, model, other, otherModel := &lists[i], &models[i], &lists[1-i], &models[1-i]
		n := rng.IntN(l.Len() + 1)
		fresh := make([]byte, rng.IntN(1500))
		for j := range fresh {
			fresh[j] = byte(rng.Uint32())
		}
		switch rng.IntN(7) {
		case 0:
			b := get(t, p, len(fresh))
			copy(b.Bytes(), fresh)
			l.Append(b)
			*model = append(*model, fresh...)
		case 1:
			require.NoError(t, w.Write(l, fresh))
			*model = append(*model, fresh...)
		case 2:
			l.MoveTo(other, n)
			*otherModel, *model = append(*otherModel, (*model)[:n]...), (*model)[n:]
		case 3:
			off := rng.IntN(l.Len() - n + 1)
			l.ShareTo(other, off, n)
			*otherModel = append(*otherModel, (*model)[off:off+n]...)
		case 4:
			l.Discard(n)
			*model = (*model)[n:]
		case 5:
			n = l.Drain(fresh)
			require.True(t, bytes.Equal((*model)[:min(len(fresh), len(*model))], fresh[:n]))
			*model = (*model)[n:]
		case 6:
			b := l.Pop()
			require.True(t, bytes.HasPrefix(*model, b.Bytes()))
			*model = (*model)[b.Len():]
			b.Release()
		}
		for i := range lists {
			held := make([]byte, lists[i].Len())
			require.Equal(t, len(models[i]), lists[i].Peek(held))
			require.True(t, bytes.Equal(models[i], held))
		}
	}
}

func TestListJoinsNeighboursWithoutCopying(t *testing.T) {
	b := get(t, newPool(t, Config{}), 90)
	defer b.Release()
	var l, moved List
	defer moved.Reset()
	l.AppendShared(b.Slice(0, 30))
	l.AppendShared(b.Slice(30, 60))
	l.AppendShared(b.Slice(60, 90).AsBulk())
	l.MoveTo(&moved, 70)
	l.MoveTo(&moved, 20)

	require.Equal(t, []Buf{b.Slice(0, 60), b.Slice(60, 90).AsBulk()}, moved.Pieces())
	require.True(t, moved.Pieces()[1].IsBulk())
	require.Panics(t, func() { moved.Discard(91) })
	require.Panics(t, func() { moved.ShareTo(&l, 80, 11) })
}

func TestListThatNeverEmptiesStaysSmall(t *testing.T) {
	var l List
	for range 10000 {
		if l.Append(Lend([]byte{1}, nil)); l.Len() > 10 {
			l.Discard(1)
		}
	}
	require.Less(t, cap(l.pieces), 100)
}

func TestWriterPacksWritesAndReusesItsChunk(t *testing.T) {
	w := newPool(t, Config{}).NewCache().NewWriter(1024)
	defer w.Release()
	var l List
	defer l.Reset()
	require.NoError(t, w.Write(&l, []byte("one ")))
	require.NoError(t, w.Write(&l, []byte("two")))
	require.Len(t, l.Pieces(), 1)
	require.Equal(t, "one two", string(l.Pieces()[0].Bytes()))

	start := &l.Pieces()[0].Bytes()[0]
	l.Reset()
	require.NoError(t, w.Write(&l, []byte("three")))
	require.Same(t, start, &l.Pieces()[0].Bytes()[0])
}
