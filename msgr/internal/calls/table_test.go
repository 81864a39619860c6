package calls

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
)

func TestATableIsAMap(t *testing.T) {
	r := testenv.Rand(t)
	var got table[uint64]
	want := map[uint64]call[uint64]{}
	for next := uint64(1); next < 20_000; {
		if r.IntN(3) == 0 {
			want[next] = call[uint64]{tid: next, waiter: r.Uint64()}
			got.add(want[next])
			next++
			continue
		}
		tid := next - min(next, r.Uint64N(1<<r.IntN(10)))
		found, _ := got.find(tid)
		removed, ok := got.remove(tid)
		require.True(t, found == want[tid] && removed == found && ok == (found.tid != 0), "TID %d", tid)
		delete(want, tid)
		got.shrink()
	}
	all := map[uint64]call[uint64]{}
	for k := range got.all {
		all[k.tid] = k
	}
	require.Equal(t, want, all)
	require.Len(t, want, got.n)
}
