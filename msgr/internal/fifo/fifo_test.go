package fifo

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
)

func TestQueueAgreesWithASlice(t *testing.T) {
	r := testenv.Rand(t)
	var q Queue[int]
	var model []int
	for i := range 2000 {
		if len(model) == 0 || r.IntN(9) < 5 {
			item := q.Add()
			require.Zero(t, *item)
			*item = i
			model = append(model, i)
			at := r.IntN(len(model))
			require.Equal(t, model[at], *q.At(at))
		} else {
			require.Equal(t, model[0], *q.At(0))
			q.Drop()
			model = model[1:]
		}
		require.Equal(t, len(model), q.Len())
	}
	require.Panics(t, func() { q.At(q.Len()) })
}
