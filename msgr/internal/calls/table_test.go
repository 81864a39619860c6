package calls_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/calls"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/fairq"
)

type id uint64

func (i id) CallID() uint64 { return uint64(i) }

func TestATableFindsWhatItHolds(t *testing.T) {
	r := testenv.Rand(t)
	var table calls.Table[id]
	var held []*fairq.Node[id]
	for next := id(1); next < 5000; {
		switch action := r.IntN(5); {
		case action < 2:
			held, next = append(held, &fairq.Node[id]{Item: next}), next+1
			table.Add(held[len(held)-1])
		case action < 4 && len(held) > 0:
			i := r.IntN(len(held))
			table.Remove(held[i])
			held = slices.Delete(held, i, i+1)
			table.Shrink()
		default:
			sought := next - id(r.IntN(int(min(next, 20))))
			_, found := table.FindOldest(uint64(sought))
			require.Equal(t, slices.ContainsFunc(held, func(n *fairq.Node[id]) bool { return n.Item == sought }), found)
		}
		require.Equal(t, len(held), table.Len())
	}
}
