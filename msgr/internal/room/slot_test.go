package room

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAnAccountThatLeavesTheSlotLetsTheNextIn(t *testing.T) {
	budget, large := NewBudget(One(100)), One(1000)
	absent, present := NewAccount(budget), NewAccount(budget)
	woken := false
	require.True(t, absent.Claim(large, true, nil))
	require.False(t, present.Claim(large, true, func() { woken = true }))

	absent.LeaveSlot()
	require.True(t, woken)
	require.True(t, present.Claim(large, true, nil))

	absent.Give(large)
	require.False(t, absent.Claim(large, true, func() {}), "the slot is still the other's")
	require.Zero(t, budget.Used())
}
