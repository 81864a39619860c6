package room

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAClaimIsPassedOnlyByThoseThatAreMuchLighter(t *testing.T) {
	const size = 110_000
	for lighter, want := range map[int]string{100_000: "older", 60_000: "lighter"} {
		budget := NewBudget(weighed(One(size)), &Overdraft{})
		holder, inSlot := &Account{budget: budget}, &Account{budget: budget}
		require.True(t, holder.take(One(size), true, nil))
		require.True(t, inSlot.take(One(size), true, nil))

		var served []string
		wait := func(name string, size int) {
			require.False(t, (&Account{budget: budget}).take(One(size), true, func() { served = append(served, name) }))
		}
		wait("older", size)
		wait("lighter", lighter)
		holder.give(One(size))
		assert.Equal(t, []string{want}, served)
	}
}
