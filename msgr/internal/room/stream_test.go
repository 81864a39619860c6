package room_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/room"
)

func TestAStreamsReaderGetsEveryMessageWhateverTheBudget(t *testing.T) {
	r := testenv.Rand(t)
	for range 300 {
		budget := room.NewBudget(room.Load{Bytes: r.IntN(1 << r.IntN(28)), Messages: r.IntN(1 << r.IntN(16))}, &room.Overdraft{})
		w := room.NewStreamWindow(budget)
		var credit room.Credit
		credit.Grant(room.FromWire(w.Open(r.IntN(1 << 22)).Load()))
		var unread []int
		read := func() {
			w.Release(room.One(unread[0]))
			unread = unread[1:]
			credit.Grant(w.Review(false))
		}
		for range 200 {
			size := r.IntN(1 << r.IntN(25))
			if !credit.Fits(size) {
				w.Ask(size)
				credit.Grant(w.Review(false))
			}
			for !credit.Fits(size) && len(unread) > 0 {
				read()
			}
			if !credit.Fits(size) {
				credit.Grant(w.Review(true))
			}
			require.True(t, credit.Fits(size))
			credit.Spend(size)
			require.True(t, w.Arrive(size))
			if unread = append(unread, size); r.IntN(2) == 0 {
				read()
			}
			if r.IntN(20) == 0 {
				w.Tend(false, 0)
				require.True(t, w.Return(credit.Unused(room.LeastStream)))
			}
			require.Equal(t, w.Promised(), credit.Left())
		}
		for len(unread) > 0 {
			read()
		}
		w.Revoke()
		require.Zero(t, budget.Used())
	}
}

func TestAStreamThatNobodyReadsStopsGrowing(t *testing.T) {
	w := room.NewStreamWindow(room.NewBudget(noLimit, &room.Overdraft{}))
	w.Open(0)
	const size = 1000
	for w.Ask(size); w.Arrive(size) || !w.Review(false).IsZero(); w.Ask(size) {
		require.Less(t, w.Held().Bytes, 1<<20)
	}
	assert.Greater(t, w.Held().Bytes, 64<<10)
}
