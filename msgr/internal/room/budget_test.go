package room_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/room"
)

var noLimit = room.Load{Bytes: room.MaxBytes, Messages: room.MaxMessages}

// A sender admits one message at a time, and has them refunded in any order.
type sender struct {
	room.Window
	sizes  []int
	wanted int // negative unless it waits
	woken  bool
}

func newSender(budget *room.Budget) *sender {
	return &sender{Window: room.NewWindow(budget, room.Load{}, noLimit), wanted: -1}
}

func (s *sender) send(size int) bool {
	s.woken, s.wanted = false, size
	if s.Admit(size, func() { s.woken = true }) {
		s.sizes, s.wanted = append(s.sizes, size), -1
	}
	return s.wanted < 0
}

func (s *sender) refund(i int) {
	s.Refund(room.One(s.sizes[i]))
	s.sizes = slices.Delete(s.sizes, i, i+1)
	if s.wanted >= 0 {
		s.send(s.wanted)
	}
}

func TestABudgetKeepsItsBoundAndServesEveryClaim(t *testing.T) {
	r := testenv.Rand(t)
	for range 200 {
		limit, largest := room.Load{Bytes: r.IntN(100_000), Messages: r.IntN(20)}, 1+r.IntN(200_000)
		overdraft := &room.Overdraft{Limit: r.IntN(2) * r.IntN(100_000)}
		budget, senders := room.NewBudget(limit, overdraft), make([]*sender, 1+r.IntN(8))
		for i := range senders {
			senders[i] = newSender(budget)
		}
		most := limit.Bytes*3/2 + room.One(largest).Weight()
		if overdraft.Limit > 0 { // The last write-off may take it past its limit.
			most += overdraft.Limit + limit.Bytes/2 + room.One(largest).Weight()
		}
		for range 300 {
			switch s := senders[r.IntN(len(senders))]; {
			case r.IntN(3) == 0:
				s.Tend(s.wanted >= 0, 0)
			case s.woken && s.wanted >= 0:
				s.send(s.wanted)
			case s.wanted >= 0 && r.IntN(10) == 0:
				s.Forget()
				s.wanted = -1
			case s.wanted < 0 && r.IntN(2) == 0:
				s.send(r.IntN(largest))
			case len(s.sizes) > 0:
				s.refund(r.IntN(len(s.sizes)))
			}
			held := 0
			for _, s := range senders {
				held += s.Held().Weight()
			}
			require.LessOrEqual(t, held, most)
		}
		for moved := true; moved; {
			moved = false
			for _, s := range senders {
				moved = moved || s.woken && s.wanted >= 0 || len(s.sizes) > 0 || s.wanted < 0 && s.Leased()
				switch {
				case s.woken && s.wanted >= 0:
					s.send(s.wanted)
				case len(s.sizes) > 0:
					s.refund(0)
				default:
					s.Trim()
				}
			}
			moved = moved || slices.ContainsFunc(senders, func(s *sender) bool { return s.woken && s.wanted >= 0 })
		}
		for _, s := range senders {
			require.Negative(t, s.wanted, "a claim was never served")
		}
		require.Zero(t, budget.Used())
	}
}

// large is too large for a window to take room ahead of need, which its next tick would give back.
const large = 1 << 20

// fillBudget returns senders that hold all of a budget, with one message each, and one that waits.
func fillBudget(t *testing.T) (holders []*sender, waiting *sender) {
	budget := room.NewBudget(room.Load{Bytes: 10 * large, Messages: 1000}, &room.Overdraft{Limit: 40 * large})
	for waiting = newSender(budget); waiting.send(large); waiting = newSender(budget) {
		holders = append(holders, waiting)
		require.Less(t, len(holders), 20)
	}
	return holders, waiting
}

func TestWhatWaitsItsTurnAtAFullLinkIsWrittenOffOnlyOnceItHasStalled(t *testing.T) {
	holders, waiting := fillBudget(t)
	for range room.StallTime / room.Tick {
		require.False(t, waiting.woken, "more were let in, to crowd the link further")
		holders[0].Tend(false, large/2)
		for _, s := range holders[1:] {
			s.Tend(false, 0)
		}
	}
	assert.True(t, waiting.woken)
}

func TestWhatHasStoppedIsWrittenOffForWhatMoves(t *testing.T) {
	frozen, healthy := fillBudget(t)
	for range 2 {
		for _, s := range frozen {
			s.Tend(false, 0)
		}
	}
	require.True(t, healthy.woken)
	assert.True(t, healthy.send(large))
	assert.False(t, frozen[0].send(large), "one that holds a message and has not moved gets no more")
}

func TestAWindowThatHoldsNothingAlwaysTakesOneMessage(t *testing.T) {
	budget := room.NewBudget(room.Load{}, &room.Overdraft{})
	require.True(t, newSender(budget).send(1000), "it has the slot")
	w := newSender(budget)
	require.False(t, w.send(1000))
	assert.True(t, w.AdmitAlone(1000))
	assert.False(t, w.AdmitAlone(1))
	w.Refund(room.One(1000))
	assert.False(t, w.Leased())
}
