package room_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/room"
)

// A user takes one message's room at a time, and gives it back in any order.
type user struct {
	room.Account
	sizes  []int
	wanted int // negative unless it waits
	woken  bool
}

func (u *user) claim() {
	u.woken = false
	if u.Claim(room.One(u.wanted), len(u.sizes) == 0, func() { u.woken = true }) {
		u.sizes, u.wanted = append(u.sizes, u.wanted), -1
	}
}

func (u *user) giveOne(i int) {
	u.Give(room.One(u.sizes[i]))
	u.sizes = append(u.sizes[:i], u.sizes[i+1:]...)
	if u.wanted >= 0 {
		u.claim()
	}
}

func TestABudgetKeepsItsBoundAndServesEveryClaim(t *testing.T) {
	r := testenv.Rand(t)
	for range 200 {
		limit, largest := room.Load{Bytes: r.IntN(10_000), Messages: r.IntN(20)}, 1+r.IntN(20_000)
		budget, users := room.NewBudget(limit), make([]user, 1+r.IntN(8))
		for i := range users {
			users[i] = user{Account: room.NewAccount(budget), wanted: -1}
		}
		for range 300 {
			switch u := &users[r.IntN(len(users))]; {
			case u.woken && u.wanted >= 0:
				u.claim()
			case u.wanted >= 0 && r.IntN(10) == 0:
				u.Withdraw()
				u.wanted = -1
			case u.wanted < 0 && r.IntN(2) == 0:
				u.wanted = r.IntN(largest)
				u.claim()
			case len(u.sizes) > 0:
				u.giveOne(r.IntN(len(u.sizes)))
			}
			var held room.Load
			for i := range users {
				held = held.Plus(users[i].Held())
			}
			require.True(t, held.Within(limit.Plus(limit.Div(room.HeadroomShare)).Plus(room.One(largest))), "%v of %v", held, limit)
		}
		for moved := true; moved; {
			moved = false
			for i := range users {
				if u := &users[i]; u.woken && u.wanted >= 0 {
					u.claim()
					moved = true
				} else if len(u.sizes) > 0 {
					u.giveOne(0)
					moved = true
				}
			}
		}
		for i := range users {
			require.Negative(t, users[i].wanted, "a claim was never served")
		}
		require.Zero(t, budget.Used())
	}
}

func TestALightAccountPassesHeavyOnes(t *testing.T) {
	budget := room.NewBudget(room.Load{Bytes: 800, Messages: 100})
	heavy, light := room.NewAccount(budget), room.NewAccount(budget)
	for heavy.Claim(room.One(50), false, func() {}) {
		require.LessOrEqual(t, heavy.Held().Bytes, 800)
	}
	require.Equal(t, 800, heavy.Held().Bytes)
	require.True(t, light.Take(room.One(50)))
	require.False(t, light.Take(room.One(50)), "it would hold more than it leaves")
}
