package results

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/bench"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
)

func TestEveryLoadIsValidAndFoundByItsName(t *testing.T) {
	random, cells := testenv.Rand(t), Loads
	for range 100 {
		cells = append(DrawLoads(random.Uint64()), cells...)
	}
	for _, cell := range cells {
		found, err := FindLoad(cell.Load.Name)
		require.NoError(t, err)
		require.Equal(t, cell, found)
		require.NoError(t, cell.Workload(bench.Call).Validate(), cell.Load.Name)
	}
	for _, name := range []string{"", "alone", "drawn-1", "drawn-1-0", "drawn-1-9", "drawn-1-1x", "drawn--1-1"} {
		_, err := FindLoad(name)
		assert.ErrorContains(t, err, "is not a load: one of lone, ", name)
	}
}

func TestASeedAlwaysDrawsTheSameLoads(t *testing.T) {
	want := closedLoop(4, 1, 742, bench.Load{Name: "drawn-1-2", Reply: 166, Compute: 10, Block: 160, BlockEvery: 20})
	assert.Equal(t, want, DrawLoads(1)[1])
	assert.NotEqual(t, DrawLoads(1)[1].Size, DrawLoads(2)[1].Size)
}

func FuzzFindLoad(f *testing.F) {
	f.Add(" Drawn-7-3")
	f.Fuzz(func(t *testing.T, name string) {
		if cell, err := FindLoad(name); err == nil {
			require.NoError(t, cell.Workload(bench.Call).Validate())
		}
	})
}
